//go:build e2e

package platform

import (
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// units is Sylva's shape: a parent writes a Kustomization for each unit, one of which writes the release "app".
// The parent also writes a release that depends on that one.
type units struct {
	*fixture.Fixture
	parent, dependent *fixture.Fixture
	repo, later       *harness.Repository
}

func timeout(d time.Duration) harness.Edit {
	return func(hr *helmv2.HelmRelease) { hr.Spec.Timeout = &metav1.Duration{Duration: d} }
}

func newUnits(t *testing.T) *units {
	t.Parallel()
	u := &units{Fixture: fixture.New(t, harness.Helm3, harness.Options{})}
	u.parent = fixture.New(t, harness.Helm4, harness.Options{Name: "units", Namespace: u.Namespace})
	u.dependent = fixture.New(t, harness.Helm3, harness.Options{Name: "dependent", Namespace: u.Namespace})
	u.repo, u.later = harness.NewRepository(t, u.Namespace, "app"), harness.NewRepository(t, u.Namespace, "later")
	u.Offer(harness.Templates(charts.Service("peers", "{{ .Values.line }}")))
	u.dependent.Offer(harness.Templates(charts.ConfigMap("dependent", "")))
	u.later.Commit(charts.ConfigMap("later", ""))
	u.repo.Commit(u.Manifest(""))
	u.parent.Install(u.chart("1s", "one"))
	return u
}

// chart has every unit reconcile anew for each upgrade, as Sylva's does.
func (u *units) chart(retry, upgrade string, more ...string) harness.Chart {
	spec := "interval: 1h, timeout: 30s, wait: true, retryInterval: " + retry + ", commonMetadata: {labels: {upgrade: " + upgrade + "}}"
	return harness.Templates(append(more, u.repo.Kustomization(spec), u.later.Kustomization(spec+", dependsOn: [{name: app}]"),
		u.dependent.Manifest("dependsOn: [{name: app}]", harness.Values("upgrade: "+upgrade)))...)
}

func (u *units) stall(more ...string) *v1alpha1.Remediation {
	u.repo.Commit(u.Manifest("", harness.Values("line: '"+charts.Headless+"'")))
	plan := u.Await(v1alpha1.PhaseAwaitingApproval)
	// Only a reconcile that we ask for gets the Kustomization out of its failure in time.
	u.parent.Publish(u.chart("1h", "two", more...), timeout(8*time.Second))
	u.parent.WaitStalled()
	return plan
}

func TestParentIsRetriedOnceItsChildIsRepaired(t *testing.T) {
	u := newUnits(t)
	plan := u.stall()
	in := " " + u.Namespace + "/"
	waiting := []string{"Kustomization" + in + "app", "HelmRelease" + in + "dependent", "Kustomization" + in + "later", "HelmRelease" + in + "units"}
	u.Expect(u.CLI("", "status", "app")).To(fixture.ExitsWith(0, waiting...))
	u.Expect(u.CLI("", "status")).To(fixture.ExitsWith(0, u.Namespace+"/app holds up"))
	for _, waiter := range []string{"units", "dependent"} {
		u.Expect(u.CLI("", "status", waiter)).To(fixture.ExitsWith(0, "approve app --plan "+plan.Status.PlanID))
	}

	u.Approve(plan)
	u.Repaired()
	u.AwaitEvent(v1alpha1.ReasonParentRetried, u.Namespace+"/units")
	u.parent.WaitReady()
	u.parent.AwaitEvent(v1alpha1.ReasonRetryRequested, u.Namespace+"/app")
	u.Expect(u.parent.Revisions()).To(Equal(3))
	u.Expect(u.Await(v1alpha1.PhaseSucceeded).Status.Parent).To(BeEmpty())
}

func TestParentWithAnotherFailureIsLeftAlone(t *testing.T) {
	u := newUnits(t)
	u.Approve(u.stall(charts.Edited(charts.Workload("Deployment", "broken"), harness.BusyboxImage, "test.local/absent:1")))
	u.Repaired()
	u.WaitUntil("the parent to be seen to", func(g Gomega) { g.Expect(u.Await(v1alpha1.PhaseSucceeded).Status.Parent).To(BeEmpty()) })
	u.Expect(u.parent.Get()).To(And(
		Satisfy(func(hr *helmv2.HelmRelease) bool { return conditions.IsStalled(hr) }), HaveField("Annotations", Not(HaveKey(helmv2.ResetRequestAnnotation)))))
}

// Only a real helm-controller corrects drift.
func TestParentDoesNotLiftTheHold(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	parent := fixture.New(t, harness.Helm3, harness.Options{Name: "units", Namespace: f.Namespace})
	f.Offer(charts.Data(provisioner.Shared, charts.RWO))
	parent.Install(harness.Templates(f.Manifest(resumedInGit, fixture.Allow("migrate-pvc"))), func(hr *helmv2.HelmRelease) {
		hr.Spec.Interval.Duration, hr.Spec.DriftDetection = 500*time.Millisecond, &helmv2.DriftDetection{Mode: helmv2.DriftDetectionEnabled}
	})
	f.WaitReady()
	before := f.Baseline().Hammer("web", "data")
	f.Publish(charts.Data(provisioner.Shared, charts.RWX))
	f.WaitFor("hidden", func(hr *helmv2.HelmRelease) bool { return hr.Annotations[helmv2.DriftDetectionMetadataKey] != "" })
	f.Repaired()
	before.Intact()
	f.Expect(f.Get().Annotations).NotTo(HaveKey(helmv2.DriftDetectionMetadataKey))
}
