//go:build e2e

package e2e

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
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// The steps before which a plan is held.
const (
	beforeFence = "Fence"
	whenFenced  = "Start the final copy"
	whenCutOver = "Bind"
)

// midway is a plan that replaces a Service and migrates a claim under load, held at a point.
type midway struct {
	*fixture
	before *baseline
	// serviceIP is that of the Service before the plan.
	serviceIP string
	rem       *v1alpha1.Remediation
}

func midwayChart(changed bool) harness.Chart {
	if changed {
		return dataChart(provisioner.Shared, rwx, serviceYAML("peers", headless))
	}
	return dataChart(provisioner.Shared, rwo, serviceYAML("peers"))
}

func interfere(t *testing.T, step string, meanwhile func(*midway)) *midway {
	m := &midway{fixture: underOneHelm(t, harness.Options{})}
	at := m.controllerHeldAt(step)
	m.Install(midwayChart(false), m.ownShard(), allow("recreate-service, migrate-pvc"))
	m.before, m.serviceIP = m.baseline().hammer("web", "data"), m.service("peers").Spec.ClusterIP
	m.Publish(midwayChart(true))
	at(func() {
		m.rem = m.await(v1alpha1.PhaseRunning)
		meanwhile(m)
	})
	return m
}

func (m *midway) expectPutBack() {
	m.t.Helper()
	m.before.intact()
	m.Expect(m.claim("data").Spec.VolumeName).To(Equal(m.before.volumes["data"].Name))
	m.Expect(m.service("peers").Spec.ClusterIP).To(Equal(m.serviceIP))
}

// expectNoSecondAttempt lets Flux fail again, and sees that we leave the release alone.
func (f *fixture) expectNoSecondAttempt() {
	f.t.Helper()
	f.WaitFor("at rest", func(hr *helmv2.HelmRelease) bool {
		return hr.Status.ObservedGeneration == hr.Generation && !conditions.IsReconciling(hr)
	})
	generation := f.Get().Generation
	harness.Consistently(f.t, time.Second, "no further suspension", func(g Gomega) {
		g.Expect(f.Get().Generation).To(Equal(generation))
		g.Expect(f.remediations()).NotTo(ContainElement(HaveField("Status.Phase", v1alpha1.PhaseRunning)))
	})
}

func (m *midway) abort() {
	harness.Kubectl(m.t, "-n", m.Namespace, "patch", "remediation", m.rem.Name, "--type=merge", "-p", `{"spec":{"abort":true}}`)
}

func TestInterruptedWhileFenced(t *testing.T) {
	for name, c := range map[string]struct {
		do    func(*midway)
		cause string
	}{
		"resumed":   {func(m *midway) { m.Update(harness.Suspend(false)) }, "somebody resumed the release"},
		"changed":   {func(m *midway) { m.Update(harness.Values("{other: 1}")) }, "somebody changed the release"},
		"reverted":  {func(m *midway) { m.Publish(midwayChart(false), harness.Values("{}")) }, "somebody changed the release"},
		"withdrawn": {func(m *midway) { m.Update(allow("recreate-service")) }, "consent was withdrawn"},
		"aborted":   {(*midway).abort, "spec.abort was set"},
	} {
		t.Run(name, func(t *testing.T) {
			m := interfere(t, whenFenced, c.do)
			m.Expect(m.await(v1alpha1.PhaseAborted).Status.Message).To(containing(c.cause, "Everything was put back"))
			m.expectPutBack()
			m.expectNoSecondAttempt()
			m.awaitEvent(v1alpha1.ReasonPuttingBack, c.cause)
			if name == "reverted" {
				m.WaitReady()
			}
		})
	}
}

func TestReleaseDeletedWhileFenced(t *testing.T) {
	m := interfere(t, whenFenced, func(m *midway) { m.Expect(harness.Client.Delete(m.t.Context(), m.Get())).To(Succeed()) })
	m.Expect(m.await(v1alpha1.PhaseAborted).Status.Message).To(ContainSubstring("the HelmRelease was deleted"))
	m.eventually("the HelmRelease to go", func(g Gomega) {
		g.Expect(harness.Client.Get(t.Context(), m.Key(), &helmv2.HelmRelease{})).To(MatchError(apierrors.IsNotFound, "not found"))
	})
	m.expectPutBack()
}

func TestRemediationDeletedWhileFenced(t *testing.T) {
	m := interfere(t, whenFenced, func(m *midway) {
		m.Expect(harness.Client.Delete(m.t.Context(), m.rem, client.PropagationPolicy(metav1.DeletePropagationForeground))).To(Succeed())
	})
	m.awaitEvent(v1alpha1.ReasonPlanWaiting, "a running Remediation was deleted")
	m.expectPutBack()
	m.expectNoSecondAttempt()

	m.Annotate(v1alpha1.AbortedAnnotation, "")
	m.repaired()
	m.before.intact()
}

// Whoever resumes and suspends again means the suspension.
func TestSuspensionThatIsNotOurs(t *testing.T) {
	m := interfere(t, whenFenced, func(m *midway) {
		m.Update(harness.Suspend(false))
		m.Update(harness.Suspend(true))
	})
	m.await(v1alpha1.PhaseAborted)
	m.Expect(m.Get().Spec.Suspend).To(BeTrue())
	m.Update(harness.Suspend(false))
	m.expectPutBack()
}

func TestAbortAfterCutOver(t *testing.T) {
	m := interfere(t, whenCutOver, func(m *midway) {
		m.abort()
		m.Update(allow(""))
	})
	m.awaitEvent(v1alpha1.ReasonGoingForward, "past its point of no return")
	m.repaired()
	m.before.intact()
	m.Expect(m.claim("data").Spec.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
}

// The pod gets in between our last look and the fence, and writes.
func TestScaledUpBeforeTheFence(t *testing.T) {
	m := interfere(t, beforeFence, func(m *midway) {
		m.Kubectl("scale", "deployment/web", "--replicas=2")
		for load := range m.before.loads {
			load.WaitMore(5)
		}
	})
	m.repaired()
	m.before.intact()
}

func TestNewPodsWhileFenced(t *testing.T) {
	m := interfere(t, whenFenced, func(m *midway) {
		m.Kubectl("scale", "deployment/web", "--replicas=2")
		m.Apply(podYAML("newcomer", shellPodSpec("Never", "echo hello >/data/newcomer", "data")))
		m.eventually("the fence to keep the pods out", func(g Gomega) {
			g.Expect(m.Pods(nil)).To(ContainElement(And(HaveField("Name", "newcomer"),
				HaveField("Status.Conditions", ContainElement(HaveField("Reason", corev1.PodReasonUnschedulable))))))
		})
	})
	m.repaired()
	m.before.intact()
	m.eventually("the new pod to write to the new volume", func(g Gomega) {
		g.Expect(m.filesIn(m.ClaimDir("data"))).To(ContainElement("newcomer"))
	})
	m.Expect(m.filesIn(m.before.volumes["data"].Spec.Local.Path)).NotTo(ContainElement("newcomer"))
}

func TestCreateRefusedAfterDelete(t *testing.T) {
	for _, resource := range []string{"services", "statefulsets", "persistentvolumeclaims"} {
		t.Run(resource, func(t *testing.T) {
			f := underOneHelm(t, harness.Options{})
			chart := func(changed bool) harness.Chart {
				switch db := statefulSetYAML("db", 1); {
				case resource == "persistentvolumeclaims":
					return midwayChart(changed)
				case changed:
					return harness.Templates(serviceYAML("peers", headless), withLabel(db, "db", "tier: db"))
				default:
					return harness.Templates(serviceYAML("peers"), db)
				}
			}
			f.Install(chart(false), allowAll)
			before, ip, pods := f.baseline(), f.service("peers").Spec.ClusterIP, f.podUIDs("db")
			if resource == "persistentvolumeclaims" {
				before.hammer("web", "data")
			}
			f.webhook(resource, func(object string) bool {
				return strings.Contains(object, `"`+v1alpha1.PlanAnnotation+`"`) && !strings.Contains(object, v1alpha1.RoleLabel)
			})

			f.Publish(chart(true))
			failed := f.await(v1alpha1.PhaseFailed)
			f.Expect(failed.Status.Message).To(containing("not today", "Everything was put back"))
			before.intact()
			f.Expect(f.service("peers").Spec.ClusterIP).To(Equal(ip))
			f.Expect(f.podUIDs("db")).To(Equal(pods))
			f.Expect(f.Pods(map[string]string{"tier": "db"})).To(BeEmpty())
			for name, volume := range before.volumes {
				f.Expect(f.claim(name).Spec.VolumeName).To(Equal(volume.Name))
			}
			f.expectNoSecondAttempt()
		})
	}
}

func TestRetryFailsForAnotherReason(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		chart := func(value, hook string) harness.Chart {
			return harness.Templates(configMapYAML("settings", value), edited(jobYAML("check", hook),
				"{name: check}", "{name: check, annotations: {helm.sh/hook: post-upgrade}}", "spec:\n", "spec:\n  backoffLimit: 0\n"))
		}
		f.Install(chart("a", "true"), allow("recreate-object"), harness.Retries(1))
		f.Publish(chart("b", "false"))
		failed := f.await(v1alpha1.PhaseFailed)
		f.Expect(failed.Status.Message).To(containing("Flux's retry failed", "post-upgrade"))
		f.awaitEvent(v1alpha1.ReasonRollbackRefused, "ConfigMap settings", "never repair towards a rollback")
		f.expectLetGo()
		f.Expect(harness.Object[corev1.ConfigMap](f.Release, "settings").Data).To(HaveKeyWithValue("key", "b"))

		// Standing consent starts nothing more, until the record of the failure is deleted.
		f.Publish(chart("c", "true"), harness.Retries(0))
		f.awaitEvent(v1alpha1.ReasonPlanWaiting, failed.Name, "has not been Ready since")
		f.expectNoSecondAttempt()
		f.Expect(harness.Client.Delete(f.t.Context(), failed)).To(Succeed())
		f.repaired(failed)
	})
}

func TestWaitsForDependency(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	root := harness.NewRelease(t, harness.Helm3, harness.Options{Name: "root", Namespace: f.Namespace})
	root.Install(harness.Templates(serviceYAML("root")))
	at := f.controllerHeldAt("Recreate")
	f.Install(harness.Templates(serviceYAML("peers")), f.ownShard(), allow("recreate-service"), func(hr *helmv2.HelmRelease) {
		hr.Spec.DependsOn = []helmv2.DependencyReference{{Name: "root"}}
	})
	f.Publish(harness.Templates(serviceYAML("peers", headless)))
	at(func() {
		root.Publish(harness.Templates("kind: [unclosed"))
		root.WaitFailed()
	})
	f.awaitEvent(v1alpha1.ReasonWaitingForFlux, "a dependency", "root")
	f.Expect(f.await(v1alpha1.PhaseRunning).Status.Message).To(ContainSubstring("a dependency"))
	root.Install(harness.Templates(serviceYAML("root")))
	f.Update(harness.ForceRetry)
	f.repaired()
}

func TestOldRemediationsArePruned(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	shard := f.ownController(func(o *controller.Options) { o.Retention = time.Second })
	f.Install(harness.Templates(sharedClaim("data", rwo)), shard, allow("migrate-pvc"))
	f.Publish(harness.Templates(sharedClaim("data", rwx)))
	done := f.repaired()
	harness.Consistently(t, 3*time.Second, "the backup to keep its record", func(g Gomega) { g.Expect(f.remediations()).To(HaveLen(1)) })
	f.Kubectl("delete", "pvc", done.Status.Backups[0].Name)
	f.eventually("the record and its Secrets to go", func(g Gomega) {
		var secrets corev1.SecretList
		f.list(&secrets, client.HasLabels{v1alpha1.ReleaseLabel})
		g.Expect(f.remediations()).To(BeEmpty())
		g.Expect(secrets.Items).To(BeEmpty())
	})
}
