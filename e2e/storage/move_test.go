//go:build e2e

package storage

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func TestDiskFollowsItsClaim(t *testing.T) {
	s := inParallel(t)
	a := s.run(writer(on(s.Node3)), csi.Class{}, fixture.Allow("move-claim, orphan-workload"))
	web := func(claim string) string {
		return charts.Edited(a.web, "claimName: data", "claimName: "+claim)
	}

	// Nothing stalls this upgrade, and the disk fits.
	a.Update(fixture.Moving("data=app"))
	armed := a.Repaired()
	a.Publish(harness.Templates(web("app"), harness.Claim("app", a.old.Spec.StorageClassName, charts.RWO, size)))
	a.WaitReady()
	a.AwaitMovesOver()
	a.Expect(a.volume("app")).To(And(HaveField("Name", a.old.Name), HaveField("Spec.PersistentVolumeReclaimPolicy", a.old.Spec.PersistentVolumeReclaimPolicy)))
	a.load.WaitMore(20)

	// This one stalls, and asks for a larger disk.
	a.Publish(harness.Templates(charts.WithLabel(web("large"), "web", "tier: front"), harness.Claim("large", a.old.Spec.StorageClassName, charts.RWO, "96Mi")))
	a.WaitStalled()
	a.Update(fixture.Moving("app=large"))
	backups := a.Repaired(armed).Status.Backups
	a.AwaitMovesOver()
	a.load.WaitMore(20)
	a.Expect(a.load.Stop().Verify(a.Files(t, a.volume("large").Name))).To(Succeed())
	a.Expect(backups).To(HaveLen(1))
	a.Expect(a.volume(backups[0].Name).Name).To(Equal(a.old.Name))
	a.ExpectNoLeftovers()
}
