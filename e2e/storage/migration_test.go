//go:build e2e

package storage

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/csi/driver"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// migrate moves a disk under a busy writer on node2 to another class, and checks that no write is lost.
func (s site) migrate(to csi.Class, accessMode string) {
	s.T.Helper()
	web, from, class := writer(on(s.Node2)), s.NewClass(s.T, csi.Class{}), s.NewClass(s.T, to)
	s.Install(harness.Templates(web, harness.Claim("data", from, charts.RWO, size)), fixture.Allow("migrate-pvc"))
	old := s.volume("data")
	s.Expect(s.attachments("data")).To(Equal(map[string]bool{"node2": true}))
	load := harness.Hammer(s.T, s.ServiceAddress("web"))
	load.WaitMore(20)
	early := load.Report()

	s.Publish(harness.Templates(web, harness.Claim("data", class, accessMode, size)))
	s.Repaired()
	report := load.Stop()
	s.T.Logf("%d writes acknowledged, and none for %s", len(report.Acknowledged), report.LongestGap)

	volume := s.volume("data")
	s.Expect(volume.Spec.StorageClassName).To(Equal(class))
	s.Expect(volume.Spec.AccessModes).To(ConsistOf(corev1.PersistentVolumeAccessMode(accessMode)))
	s.Expect(report.Verify(s.Files(s.T, volume.Name))).To(Succeed(), "the new volume")
	s.Expect(early.Verify(s.Files(s.T, old.Name))).To(Succeed(), "the backup")
	s.Expect(report.Verify(s.Files(s.T, old.Name))).NotTo(Succeed(), "the last writes are only on the new volume")
	s.ExpectNoLeftovers()
}

func TestDiskMigratesToSharedVolume(t *testing.T) {
	inParallel(t).migrate(csi.Class{Parameters: driver.Parameters{Shared: true}}, charts.RWX)
}

func TestDiskMigratesToDiskInItsZone(t *testing.T) {
	s := inParallel(t)
	s.migrate(csi.Class{Parameters: driver.Parameters{Zonal: true}, Late: true}, charts.RWO)
	s.Expect(s.zones("data")).To(ConsistOf(csi.ZoneA))
}
