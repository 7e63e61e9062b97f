//go:build e2e

package remedies

import (
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func upgradeWithin(limit time.Duration) harness.Edit {
	return func(hr *helmv2.HelmRelease) { hr.Spec.Upgrade.Timeout = &metav1.Duration{Duration: limit} }
}

// awaitStatus repeats the command until it says all the parts, since the kubelet may be slower than Flux's timeout.
func awaitStatus(f *fixture.Fixture, parts ...string) {
	f.T.Helper()
	f.WaitUntil("the cause", func(g Gomega) { g.Expect(f.CLI("", "status", f.Name)).To(fixture.ExitsWith(0, parts...)) })
}

func TestCausesOfAStatefulSet(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	set := charts.Workload("StatefulSet", "db")
	f.Install(harness.Templates(set))

	f.Publish(harness.Templates(charts.Edited(set, harness.BusyboxImage, fixture.AbsentImage)), upgradeWithin(3*time.Second))
	f.WaitStalled()
	awaitStatus(f, "/db-0 cannot get its image", fixture.AbsentImage)
	f.Expect(f.Remediations()).To(BeEmpty())

	f.Publish(harness.Templates(set))
	f.WaitStalled()
	plan := f.Await(v1alpha1.PhaseAwaitingApproval)
	awaitStatus(f, "has left behind", "delete-stuck-pod", plan.Status.PlanID)

	// Whoever deletes the pod by hand is left with the retry.
	f.Kubectl("delete", "pod", "db-0")
	f.WaitUntil("the other plan", func(g Gomega) {
		g.Expect(f.CLI("", "plan", f.Name)).To(fixture.ExitsWith(0, "has passed, but Flux has given up", "retry-release"))
	})
}
