//go:build e2e

package storage

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/csi/driver"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// thin is a class of a driver that refuses a second mount, and that has snapshots.
func (s site) thin(name string, snapshots driver.SnapshotParameters) csi.Class {
	s.NewSnapshotClass(s.T, csi.SnapshotClass{Driver: name, SnapshotParameters: snapshots})
	return csi.Class{Driver: name, Parameters: driver.Parameters{Thin: true, SecondMount: driver.Refused}}
}

func TestDiskIsCopiedFromASnapshot(t *testing.T) {
	const readsAll = "has to read every file"
	for name, c := range map[string]struct {
		driver    string
		snapshots driver.SnapshotParameters
		story     OmegaMatcher
	}{
		"cut at once": {"topolvm.io", driver.SnapshotParameters{}, Not(ContainElement(Or(ContainSubstring(readsAll), ContainSubstring("Compared every file"))))},
		// The flush still counts. Whether the clone's inodes match it depends on whether the application writes before the cut.
		"cut too late": {"zfs.csi.openebs.io", driver.SnapshotParameters{Lag: 8 * time.Second}, Not(ContainElement(And(
			ContainSubstring(readsAll), Not(ContainSubstring("the snapshot's inodes are not those")))))},
		"other inodes": {"local.csi.openebs.io", driver.SnapshotParameters{Clone: driver.CopiesFiles}, ContainElement(ContainSubstring(readsAll))},
	} {
		t.Run(name, func(t *testing.T) {
			s := inParallel(t)
			a := s.run(writer(on(s.Node2)), s.thin(c.driver, c.snapshots), migrates, s.OwnShard())
			meanwhile := s.ControllerHeldAt("Copy and verify the snapshot")
			a.change(a.old.Spec.StorageClassName, charts.RWO, "128Mi")
			meanwhile(func() { a.load.WaitMore(20) })
			s.Expect(a.expectMoved().Status.Blockers[0].Impact).To(HavePrefix("Stops Deployment web twice"))
			s.Expect(s.Story()).To(And(c.story, ContainElement(HavePrefix(v1alpha1.ReasonSnapshotTaken))))
			s.ExpectNoSnapshots(t, s.Target)
		})
	}
}

func TestRawBlockVolumeGetsOnlyItsChangesInTheStop(t *testing.T) {
	s := inParallel(t)
	class := s.NewClass(t, s.thin("lvm.driver.harvesterhci.io", driver.SnapshotParameters{}))
	s.Install(s.onDevice(class, size), migrates, s.OwnShard())
	s.shell("deployment/db", scribble)
	meanwhile := s.ControllerHeldAt("Remove the snapshot")
	s.Publish(s.onDevice(class, "128Mi"))
	var before string
	meanwhile(func() {
		before = s.shell("deployment/db", "dd if=/dev/urandom of=/dev/raw bs=1M count=1 seek=7 conv=fsync 2>/dev/null; "+sumOfDevice)
	})
	s.Repaired()
	s.Expect(s.shell("deployment/db", sumOfDevice)).To(Equal(before))
	s.Expect(s.Story()).To(ContainElement(fixture.Containing("Written since the stop: 1.0 MiB")))
	s.ExpectNoLeftovers()
	s.ExpectNoSnapshots(t, s.Target)
}

func TestStatefulSetIsCopiedFromASnapshot(t *testing.T) {
	s := inParallel(t)
	thin := s.thin("topolvm.cybozu.com", driver.SnapshotParameters{})
	set := func() harness.Chart {
		return harness.Templates(charts.StatefulSet("db", 1, "data "+s.NewClass(t, thin)+" "+charts.RWO+" "+size))
	}
	s.Install(set(), fixture.MigrateClaims, fixture.Allow("orphan-statefulset, migrate-pvc"))
	before := s.Baseline().Hammer("db", "data-db-0")
	s.Publish(set())
	s.Expect(s.Repaired().Status.Blockers).To(ContainElement(HaveField("Impact", HavePrefix("Stops pod db-0 twice"))))
	before.Intact()
	s.ExpectNoSnapshots(t, s.Target)
}
