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

const absentImage = "test.local/absent:1"

func upgradeWithin(limit time.Duration) harness.Edit {
	return func(hr *helmv2.HelmRelease) { hr.Spec.Upgrade.Timeout = &metav1.Duration{Duration: limit} }
}

// awaitStatus repeats the command until it says all the parts, since the kubelet may be slower than Flux's timeout.
func awaitStatus(f *fixture.Fixture, parts ...string) {
	f.T.Helper()
	f.WaitUntil("the cause", func(g Gomega) { g.Expect(f.CLI("", "status", f.Name)).To(fixture.ExitsWith(0, parts...)) })
}

// The advice that status gives at each turn is followed, and must lead to a Ready release.
func TestCausesOfAStatefulSet(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	set := charts.Workload("StatefulSet", "db")
	f.Install(harness.Templates(set))

	f.Publish(harness.Templates(charts.Edited(set, harness.BusyboxImage, absentImage)), upgradeWithin(3*time.Second))
	f.WaitStalled()
	awaitStatus(f, "/db-0 cannot get its image", absentImage)

	f.Publish(harness.Templates(set))
	f.WaitStalled()
	remove := "kubectl delete pod db-0 -n " + f.Target
	awaitStatus(f, "has left behind", remove, "--reset --force")
	f.AwaitEvent(v1alpha1.ReasonCauseFound, remove)

	f.Kubectl("delete", "pod", "db-0")
	awaitStatus(f, "has passed, but Flux has given up", "flux reconcile helmrelease app --reset --force")
	f.Update(harness.ForceRetry, upgradeWithin(time.Minute))
	f.WaitReady()
	f.Expect(f.Remediations()).To(BeEmpty())
}
