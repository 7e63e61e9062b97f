//go:build e2e

package remedies

import (
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

func threeBlockers(changed bool) harness.Chart {
	if changed {
		return charts.Data(provisioner.Shared, charts.RWX, charts.Service("peers", charts.Headless), charts.StatefulSet("db", 1, charts.LargeData))
	}
	return charts.Data(provisioner.Shared, charts.RWO, charts.Service("peers"), charts.StatefulSet("db", 1, charts.SmallData))
}

// The release has no retries, so it is left half upgraded.
func TestThreeBlockersOnePlan(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{SeparateTarget: true}, func(f *fixture.Fixture) {
		f.Install(threeBlockers(false), fixture.Allow("Recreate-Service,\n orphan-statefulset = d*, migrate-pcv"))
		f.AwaitEvent(v1alpha1.ReasonInvalidAnnotation, `"migrate-pcv"`, `nearest is "migrate-pvc"`)
		before := f.Baseline().Hammer("web", "data").Hammer("db", "data-db-0")

		changes := f.Changes()
		f.Publish(threeBlockers(true))
		f.AwaitEvent(v1alpha1.ReasonPlanWaiting, "does not cover migrate-pvc=data")
		f.Expect(f.Await(v1alpha1.PhaseAwaitingApproval).Status.Blockers).To(HaveLen(3))
		f.ExpectSteady("nothing to be touched", func(g Gomega) { g.Expect(changes()).To(BeEmpty()) })

		f.Update(fixture.Allow("recreate-service, orphan-statefulset, migrate-pvc"))
		done := f.Repaired()
		before.Intact()
		f.Expect(done.Status.Approval.Annotation).To(Equal(v1alpha1.AllowAnnotation))
		f.Expect(f.Remediations()).To(HaveLen(1))
		f.Expect(f.Revisions()).To(Equal(3), "the install, the failure and one retry")

		harness.Kubectl(f.T, "-n", f.Namespace, "wait", "--for=condition=Ready", "--timeout=5s", "remediation/"+done.Name)
		f.Expect(harness.Kubectl(f.T, "-n", f.Namespace, "get", "remediations")).To(
			MatchRegexp(`RELEASE +PLAN +PHASE +REMEDIES +AGE +STATUS\n\S+ +app +%s +Succeeded +\S*migrate-pvc`, done.Status.PlanID))
	})
}

func TestLookAlikesChangeNothing(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		claim := func(size string) string { return harness.Claim("data", provisioner.Standard, charts.RWO, size) }
		f.Install(harness.Templates(claim("1Gi"), charts.Service("web")), fixture.Allow("migrate-pvc, recreate-service, orphan-workload"))
		requests := harness.Audit(f.T, f.Namespace)
		twoPorts := charts.Edited(charts.Service("web"), "[{port: 80}]", "[{name: a, port: 80}, {name: a, port: 81}]")
		neverReady := charts.Edited(charts.Workload("Deployment", "slow"), harness.BusyboxImage, "test.local/absent:1")
		for _, lookAlike := range []struct {
			says      string
			templates []string
		}{
			{"quantities must match", []string{claim("lots"), charts.Service("web")}},
			{"(?i)yaml", []string{claim("1Gi"), charts.Service("web"), "kind: [unclosed"}},
			{"Duplicate value", []string{claim("1Gi"), twoPorts}},
			{"(?i)deadline|time(d )?out|not ready", []string{claim("1Gi"), charts.Service("web"), neverReady}},
		} {
			f.Publish(harness.Templates(lookAlike.templates...), func(hr *helmv2.HelmRelease) {
				hr.Spec.Timeout = &metav1.Duration{Duration: 3 * time.Second}
			})
			f.Expect(conditions.GetMessage(f.WaitFailed(), helmv2.ReleasedCondition)).To(MatchRegexp(lookAlike.says))
			f.ExpectSteady("no plan", func(g Gomega) { g.Expect(f.Remediations()).To(BeEmpty()) })
		}
		f.Expect(requests()).NotTo(BeEmpty(), "the controller has looked")
		f.Expect(requests()).To(HaveEach(Or(HaveField("Writes()", false), HaveField("ObjectRef.Resource", "events"))))
		f.Expect(f.Story()).To(HaveEach(HavePrefix(v1alpha1.ReasonCauseFound + ": ")))
	})
}

func TestRetriesForEver(t *testing.T) {
	t.Parallel()
	for name, retries := range map[string]harness.Edit{"rollback": harness.Retries(-1), "in-place": harness.RetryOnFailure(time.Second)} {
		t.Run(name, func(t *testing.T) {
			fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
				f.Install(harness.Templates(charts.Service("peers")), retries)
				f.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
				plan := f.Await(v1alpha1.PhaseAwaitingApproval)

				requests, failures := harness.Audit(f.T, f.Namespace), f.Get().Status.Failures
				f.WaitFor("failing again and again", func(hr *helmv2.HelmRelease) bool { return hr.Status.Failures >= failures+2 })
				f.Expect(requests()).To(HaveEach(HaveField("Verb", BeElementOf("get", "list"))), "no dry run, event or write")

				f.Approve(plan)
				f.Expect(f.Repaired().UID).To(Equal(plan.UID))
			})
		})
	}
}

// With no retries the Service has its new selector, and the Deployment that would match it is refused.
func TestOutageIsReported(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.Install(harness.Templates(harness.Writer("web")))
	f.Publish(harness.Templates(charts.Edited(harness.Writer("web"), "{app: web}", "{app: web, tier: front}")))
	plan := f.Await(v1alpha1.PhaseAwaitingApproval)
	f.Expect(plan.Status.Outages).To(ConsistOf(fixture.Containing("Service", "/web has no endpoints")))
	f.AwaitEvent(v1alpha1.ReasonOutage, "tier=front")
	f.Approve(plan)
	f.Repaired()
	harness.Hammer(t, f.ServiceAddress("web")).Stop()
}

// A revert in Git is repaired like any change, and each round needs an approval of its own.
func TestRevertAndRepeat(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		chart := func(value string) harness.Chart { return harness.Templates(charts.ConfigMap("settings", value)) }
		f.Install(chart("a"))
		f.Publish(chart("b"))
		f.Approve(f.Await(v1alpha1.PhaseAwaitingApproval))
		first := f.Repaired()

		f.Publish(chart("a"), fixture.Allow("recreate-object"))
		reverted := f.Repaired(first)
		f.Expect(harness.Object[corev1.ConfigMap](f.Release, "settings").Data).To(HaveKeyWithValue("key", "a"))

		// Only the marks on the object can tell the rounds apart once the records are gone.
		f.Update(fixture.Allow(""))
		f.Expect(harness.Client.Delete(f.T.Context(), first)).To(Succeed())
		changes := f.Changes()
		f.Publish(chart("b"))
		again := f.Await(v1alpha1.PhaseAwaitingApproval, first, reverted)
		f.Expect(f.Get().Annotations).To(HaveKeyWithValue(v1alpha1.ApproveAnnotation, first.Status.PlanID))
		f.Expect(again.Status.PlanID).NotTo(Equal(first.Status.PlanID))
		f.ExpectSteady("the old approval to allow nothing", func(g Gomega) { g.Expect(changes()).To(BeEmpty()) })

		f.Install(chart("a"))
		f.Expect(f.Await(v1alpha1.PhaseSuperseded, first, reverted).UID).To(Equal(again.UID))
	})
}

func TestInstallAdoptsObjects(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		f.Apply(charts.Service("peers"))
		f.Publish(harness.Templates(charts.Service("peers", charts.Headless)), fixture.Allow("recreate-service"))
		f.Expect(conditions.GetReason(f.WaitFailed(), helmv2.ReleasedCondition)).To(Equal(helmv2.InstallFailedReason))
		advice := f.Await(v1alpha1.PhaseBlocked).Status.Blockers[0].Advice
		_, command, found := strings.Cut(advice, "kubectl ")
		f.Expect(found).To(BeTrue(), advice)
		harness.Kubectl(f.T, strings.Fields(command)...)
		f.Repaired()
		f.Expect(f.Service("peers").Spec.ClusterIP).To(Equal("None"))
	})
}
