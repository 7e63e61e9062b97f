//go:build e2e

package platform

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// controllerImages returns the IDs of the images that the controller's pods run. Each version has the same tag.
func controllerImages(t *testing.T) []string {
	images := strings.Fields(harness.Kubectl(t, "-n", harness.ControllerNamespace, "get", "pods", "-o", "jsonpath={..containerStatuses[*].imageID}"))
	NewWithT(t).Expect(images).NotTo(BeEmpty())
	return images
}

// TestUpgradeInMidMigration replaces the whole installation, CRD included, and so runs beside no other test.
func TestUpgradeInMidMigration(t *testing.T) {
	old := os.Getenv("E2E_RELEASED")
	if old == "" {
		t.Skip("run make test-upgrade")
	}
	g := NewWithT(t)
	g.Expect(harness.Deploy(filepath.Join(old, "config", "default"), filepath.Join(old, "image.tar"))).To(Succeed())
	upgrade := func() { g.Expect(harness.Redeploy()).To(Succeed()) }
	t.Cleanup(upgrade)

	// One plan has its warm copy, and cannot begin its stop. The other has deleted its claim, and cannot make the new one.
	waiting, cut := fixture.New(t, harness.Helm3, harness.Options{}), fixture.New(t, harness.Helm4, harness.Options{})
	before := map[*fixture.Fixture]*fixture.Baseline{}
	for _, f := range []*fixture.Fixture{waiting, cut} {
		f.Install(charts.Data(provisioner.Shared, charts.RWO), fixture.Allow("migrate-pvc"))
	}
	beforeStop := waiting.RefuseStep("Stop ")
	var relented, refused atomic.Bool
	cut.Webhook("persistentvolumeclaims", func(claim string) bool {
		if !relented.Load() && strings.Contains(claim, `"name":"data"`) {
			refused.Store(true)
			// A webhook that is down is tried again. A refusal would end the plan.
			panic(http.ErrAbortHandler)
		}
		return false
	})
	for _, f := range []*fixture.Fixture{waiting, cut} {
		before[f] = f.Baseline().Hammer("web", "data")
		f.Publish(charts.Data(provisioner.Shared, charts.RWX))
	}
	cut.WaitUntil("the claim to be missing", func(g Gomega) { g.Expect(refused.Load()).To(BeTrue()) })
	released := controllerImages(t)

	plans := map[*fixture.Fixture]*v1alpha1.Remediation{waiting: waiting.Await(v1alpha1.PhaseRunning), cut: cut.Await(v1alpha1.PhaseRunning)}
	var standsBy bool
	beforeStop(func() {
		// Format 1, whose steps have no IDs, had no standby mover.
		standsBy = waiting.MoversStandBy() && waiting.Await(v1alpha1.PhaseRunning).Status.Steps[0].ID != ""
		if standsBy {
			g.Expect(waiting.Pods(map[string]string{v1alpha1.RoleLabel: v1alpha1.RoleMover})).To(ConsistOf(HaveField("Status.Phase", corev1.PodRunning)))
		}
		upgrade()
		g.Eventually(func() []string { return controllerImages(t) }, harness.Timeout).ShouldNot(ContainElement(BeElementOf(released)))
	})
	relented.Store(true)
	for f, plan := range plans {
		g.Expect(f.Repaired()).To(And(HaveField("UID", plan.UID), HaveField("Status.Backups", HaveLen(1))))
		before[f].Intact()
	}
	if standsBy {
		g.Expect(waiting.Events()).NotTo(ContainElement(HaveField("Message", ContainSubstring("No mover stands by"))),
			"the released version's mover has made the last pass")
	}
}
