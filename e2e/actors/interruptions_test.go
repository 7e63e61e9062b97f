//go:build e2e

package actors

import (
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// The steps before which a plan is held.
const (
	beforeFence = "Fence"
	whenFenced  = "Start the final copy"
	whenCutOver = "Bind"
)

// midway is a plan that replaces a Service and migrates a claim under load, held at a point.
type midway struct {
	*fixture.Fixture
	before *fixture.Baseline
	// serviceIP and outcome are how the Service and the plan's message should end, if the plan goes back.
	serviceIP, outcome string
	rem                *v1alpha1.Remediation
}

func interfere(t *testing.T, step string, meanwhile func(*midway)) *midway {
	m := &midway{Fixture: fixture.UnderOneHelm(t, harness.Options{}), outcome: "Everything was put back"}
	at := m.ControllerHeldAt(step)
	m.Install(charts.Midway(false), m.OwnShard(), fixture.Allow("recreate-service, migrate-pvc"))
	m.before, m.serviceIP = m.Baseline().Hammer("web", "data"), m.Service("peers").Spec.ClusterIP
	m.Publish(charts.Midway(true))
	at(func() {
		m.rem = m.Await(v1alpha1.PhaseRunning)
		meanwhile(m)
	})
	return m
}

func (m *midway) expectPutBack() {
	m.T.Helper()
	m.before.Intact()
	m.Expect(m.Claim("data").Spec.VolumeName).To(Equal(m.before.Volumes["data"].Name))
	m.Expect(m.Service("peers").Spec.ClusterIP).To(Equal(m.serviceIP))
}

// resume lets Flux fail again. That revision takes the new Service, which is then no longer ours to put back.
func (m *midway) resume() {
	m.T.Helper()
	m.Update(harness.Suspend(false))
	m.WaitUntil("Flux to try again", func(g Gomega) { g.Expect(m.Revisions()).To(Equal(3)) })
	m.WaitStalled()
	m.serviceIP, m.outcome = corev1.ClusterIPNone, "peers as it is: Helm has applied revision 3 since"
}

// expectNoSecondAttempt lets Flux fail again, and sees that we leave the release alone.
func expectNoSecondAttempt(f *fixture.Fixture) {
	f.T.Helper()
	f.WaitFor("at rest", func(hr *helmv2.HelmRelease) bool {
		return hr.Status.ObservedGeneration == hr.Generation && !conditions.IsReconciling(hr)
	})
	generation := f.Get().Generation
	f.ExpectSteady("no further suspension", func(g Gomega) {
		g.Expect(f.Get().Generation).To(Equal(generation))
		g.Expect(f.Remediations()).NotTo(ContainElement(HaveField("Status.Phase", v1alpha1.PhaseRunning)))
	})
}

func (m *midway) abort() {
	harness.Kubectl(m.T, "-n", m.Namespace, "patch", "remediation", m.rem.Name, "--type=merge", "-p", `{"spec":{"abort":true}}`)
}

func TestInterruptedWhileFenced(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		do    func(*midway)
		cause string
	}{
		"resumed":   {(*midway).resume, "somebody resumed the release"},
		"withdrawn": {func(m *midway) { m.Update(fixture.Allow("recreate-service")) }, "consent was withdrawn"},
		"aborted":   {(*midway).abort, "spec.abort was set"},
	} {
		t.Run(name, func(t *testing.T) {
			m := interfere(t, whenFenced, c.do)
			m.Expect(m.Await(v1alpha1.PhaseAborted).Status.Message).To(fixture.Containing(c.cause, m.outcome))
			m.expectPutBack()
			m.AwaitEvent(v1alpha1.ReasonPuttingBack, c.cause)
			expectNoSecondAttempt(m.Fixture)
		})
	}
}

func TestChangedWhileFenced(t *testing.T) {
	m := interfere(t, whenFenced, func(m *midway) { m.Update(harness.Values("{other: 1}")) })
	m.Expect(m.Repaired().UID).To(Equal(m.rem.UID))
	m.AwaitEvent(v1alpha1.ReasonSuperseded, "somebody changed the release", "was put back")
	m.before.Intact()
}

func TestRevertedWhileFenced(t *testing.T) {
	m := interfere(t, whenFenced, func(m *midway) { m.Publish(charts.Midway(false), harness.Values("{}")) })
	m.AwaitEvent(v1alpha1.ReasonSuperseded, "somebody changed the release", "was put back")
	m.WaitReady()
	awaitSupersededForGood(m.Fixture)
	m.expectPutBack()
}

func TestReleaseDeletedWhileFenced(t *testing.T) {
	m := interfere(t, whenFenced, func(m *midway) { m.Expect(harness.Client.Delete(m.T.Context(), m.Get())).To(Succeed()) })
	m.Expect(m.Await(v1alpha1.PhaseAborted).Status.Message).To(ContainSubstring("the HelmRelease was deleted"))
	m.WaitUntil("the HelmRelease to go", func(g Gomega) {
		g.Expect(harness.Client.Get(t.Context(), m.Key(), &helmv2.HelmRelease{})).To(MatchError(apierrors.IsNotFound, "not found"))
	})
	m.expectPutBack()
}

func TestRemediationDeletedWhileFenced(t *testing.T) {
	m := interfere(t, whenFenced, func(m *midway) {
		m.Expect(harness.Client.Delete(m.T.Context(), m.rem, client.PropagationPolicy(metav1.DeletePropagationForeground))).To(Succeed())
	})
	m.AwaitEvent(v1alpha1.ReasonPlanWaiting, "a running Remediation was deleted")
	m.expectPutBack()
	expectNoSecondAttempt(m.Fixture)

	m.Annotate(v1alpha1.AbortedAnnotation, "")
	m.Repaired()
	m.before.Intact()
}

// Whoever resumes and suspends again means the suspension.
func TestSuspensionThatIsNotOurs(t *testing.T) {
	m := interfere(t, whenFenced, func(m *midway) {
		m.resume()
		m.Update(harness.Suspend(true))
	})
	m.Await(v1alpha1.PhaseAborted)
	m.Expect(m.Get().Spec.Suspend).To(BeTrue())
	m.Update(harness.Suspend(false))
	m.expectPutBack()
}

func TestAbortAfterCutOver(t *testing.T) {
	m := interfere(t, whenCutOver, func(m *midway) {
		m.abort()
		m.Update(fixture.Allow(""))
	})
	m.AwaitEvent(v1alpha1.ReasonGoingForward, "past its point of no return")
	m.Repaired()
	m.before.Intact()
	m.Expect(m.Claim("data").Spec.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
}

// The pod gets in between our last look and the fence, and writes.
func TestScaledUpBeforeTheFence(t *testing.T) {
	m := interfere(t, beforeFence, func(m *midway) {
		m.Kubectl("scale", "deployment/web", "--replicas=2")
		for load := range m.before.Loads {
			load.WaitMore(5)
		}
	})
	m.Repaired()
	m.before.Resized("Deployment web", 2).Intact()
}

func TestNewPodsWhileFenced(t *testing.T) {
	m := interfere(t, whenFenced, func(m *midway) {
		m.Kubectl("scale", "deployment/web", "--replicas=2")
		m.Apply(charts.Pod("newcomer", charts.ShellPodSpec("Never", "echo hello >/data/newcomer", "data")))
		m.WaitUntil("the fence to keep the pods out", func(g Gomega) {
			g.Expect(m.Pods(nil)).To(ContainElement(And(HaveField("Name", "newcomer"),
				HaveField("Status.Conditions", ContainElement(HaveField("Reason", corev1.PodReasonUnschedulable))))))
		})
	})
	m.Repaired()
	m.before.Resized("Deployment web", 2).Intact()
	m.WaitUntil("the new pod to write to the new volume", func(g Gomega) {
		g.Expect(m.FilesIn(m.ClaimDir("data"))).To(ContainElement("newcomer"))
	})
	m.Expect(m.FilesIn(m.before.Volumes["data"].Spec.Local.Path)).NotTo(ContainElement("newcomer"))
}

func TestCreateRefusedAfterDelete(t *testing.T) {
	t.Parallel()
	for _, resource := range []string{"services", "statefulsets", "persistentvolumeclaims"} {
		t.Run(resource, func(t *testing.T) {
			f := fixture.UnderOneHelm(t, harness.Options{})
			chart := func(changed bool) harness.Chart {
				switch db := charts.StatefulSet("db", 1); {
				case resource == "persistentvolumeclaims":
					return charts.Midway(changed)
				case changed:
					return harness.Templates(charts.Service("peers", charts.Headless), charts.WithLabel(db, "db", "tier: db"))
				default:
					return harness.Templates(charts.Service("peers"), db)
				}
			}
			f.Install(chart(false), fixture.AllowAll)
			before, ip, pods := f.Baseline(), f.Service("peers").Spec.ClusterIP, f.PodUIDs("db")
			if resource == "persistentvolumeclaims" {
				before.Hammer("web", "data")
			}
			f.Webhook(resource, func(object string) bool {
				return strings.Contains(object, `"`+v1alpha1.PlanAnnotation+`"`) && !strings.Contains(object, v1alpha1.RoleLabel)
			})

			f.Publish(chart(true))
			failed := f.Await(v1alpha1.PhaseFailed)
			f.Expect(failed.Status.Message).To(fixture.Containing("not today", "Everything was put back"))
			before.Intact()
			f.Expect(f.Service("peers").Spec.ClusterIP).To(Equal(ip))
			f.Expect(f.PodUIDs("db")).To(Equal(pods))
			f.Expect(f.Pods(map[string]string{"tier": "db"})).To(BeEmpty())
			for name, volume := range before.Volumes {
				f.Expect(f.Claim(name).Spec.VolumeName).To(Equal(volume.Name))
			}
			expectNoSecondAttempt(f)
		})
	}
}

func TestRetryFailsForAnotherReason(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		chart := func(value, hook string) harness.Chart {
			return harness.Templates(charts.ConfigMap("settings", value), charts.Edited(charts.Job("check", hook),
				"{name: check}", "{name: check, annotations: {helm.sh/hook: post-upgrade}}", "spec:\n", "spec:\n  backoffLimit: 0\n"))
		}
		f.Install(chart("a", "true"), fixture.Allow("recreate-object"), harness.Retries(1))
		f.Publish(chart("b", "false"))
		failed := f.Await(v1alpha1.PhaseFailed)
		f.Expect(failed.Status.Message).To(fixture.Containing("Flux's retry failed", "post-upgrade"))
		f.AwaitEvent(v1alpha1.ReasonRollbackRefused, "ConfigMap settings", "never repair towards a rollback")
		f.ExpectLetGo()
		f.Expect(harness.Object[corev1.ConfigMap](f.Release, "settings").Data).To(HaveKeyWithValue("key", "b"))

		// Standing consent starts nothing more, until the record of the failure is deleted.
		f.Publish(chart("c", "true"), harness.Retries(0))
		f.AwaitEvent(v1alpha1.ReasonPlanWaiting, failed.Name, "has not been Ready since")
		expectNoSecondAttempt(f)
		f.Expect(harness.Client.Delete(f.T.Context(), failed)).To(Succeed())
		f.Repaired(failed)
	})
}

func TestWaitsForDependency(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	root := harness.NewRelease(t, harness.Helm3, harness.Options{Name: "root", Namespace: f.Namespace})
	root.Install(harness.Templates(charts.Service("root")))
	at := f.ControllerHeldAt("Recreate")
	f.Install(harness.Templates(charts.Service("peers")), f.OwnShard(), fixture.Allow("recreate-service"), func(hr *helmv2.HelmRelease) {
		hr.Spec.DependsOn = []helmv2.DependencyReference{{Name: "root"}}
	})
	f.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	at(func() {
		root.Publish(harness.Templates("kind: [unclosed"))
		root.WaitFailed()
	})
	f.AwaitEvent(v1alpha1.ReasonWaitingForFlux, "a dependency", "root")
	// The event is written first.
	f.WaitUntil("the status to say so too", func(g Gomega) {
		g.Expect(f.Await(v1alpha1.PhaseRunning).Status.Message).To(ContainSubstring("a dependency"))
	})
	root.Install(harness.Templates(charts.Service("root")))
	f.Update(harness.ForceRetry)
	f.Repaired()
}

func TestOldRemediationsArePruned(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	const retention = time.Second
	shard := f.OwnController(func(o *controller.Options) { o.Retention = retention })
	f.Install(harness.Templates(charts.SharedClaim("data", charts.RWO)), shard, fixture.Allow("migrate-pvc"))
	f.Publish(harness.Templates(charts.SharedClaim("data", charts.RWX)))
	done := f.Repaired()
	f.ExpectSteadyBeyond(retention, "the backup to keep its record", func(g Gomega) { g.Expect(f.Remediations()).To(HaveLen(1)) })
	f.Kubectl("delete", "pvc", done.Status.Backups[0].Name)
	f.WaitUntil("the record and its Secrets to go", func(g Gomega) {
		var secrets corev1.SecretList
		f.List(&secrets, client.HasLabels{v1alpha1.ReleaseLabel})
		g.Expect(f.Remediations()).To(BeEmpty())
		g.Expect(secrets.Items).To(BeEmpty())
	})
}
