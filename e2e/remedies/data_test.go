//go:build e2e

package remedies

import (
	"os"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// The stall is all that keeps the old claim from Helm.
func TestRenamedClaimIsNotErased(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		f.Install(harness.Templates(charts.SharedClaim("app-data", charts.RWO), charts.Workload("Deployment", "web", "app-data")), fixture.Allow("orphan-workload"))
		file := f.ClaimDir("app-data") + "/file"
		f.Expect(os.WriteFile(file, []byte("kept"), 0o644)).To(Succeed())

		blocked := f.ExpectBlocked(harness.Templates(charts.SharedClaim("app", charts.RWO),
			charts.WithLabel(charts.Workload("Deployment", "web", "app"), "web", "tier: front")))
		f.Expect(blocked.Status.Deletions).To(ConsistOf(fixture.Containing(f.Target+"/app-data", v1alpha1.AcceptDeletionAnnotation)))
		f.Expect(f.CLI("", "plan", "app")).To(fixture.ExitsWith(4, f.Target+"/app-data"))

		f.Kubectl("annotate", "pvc", "app-data", "helm.sh/resource-policy=keep")
		empty := f.Await(v1alpha1.PhaseAwaitingApproval)
		f.AwaitEvent(v1alpha1.ReasonPlanWaiting, "would start empty")
		f.Approve(empty)
		f.Repaired()
		f.Expect(os.ReadFile(file)).To(BeEquivalentTo("kept"))
	})
}

func TestServiceReturnsIfTheRetryFailsAtAHook(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		port := charts.NodePort()
		// The hook passes once, and fails from then on.
		chart := func(service string) harness.Chart {
			return harness.Templates(charts.Exposed(service, port), charts.SharedClaim("data", charts.RWX), charts.Hook("once", "mkdir /data/ran", "data"))
		}
		f.Install(chart("old"), harness.NoWait, fixture.Allow("make-way"))
		before := f.Service("old").Spec
		f.Publish(chart("new"))
		f.Expect(f.Await(v1alpha1.PhaseFailed).Status.Message).To(fixture.Containing("retry failed", "is put back"))
		f.Expect(f.Service("old").Spec).To(Equal(before))
	})
}
