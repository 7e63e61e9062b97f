//go:build e2e

package storage

import (
	"os"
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

// restore gives a claim the data of the backup that a plan has left.
func (s site) restore(migration *v1alpha1.Remediation) *v1alpha1.Remediation {
	s.T.Helper()
	s.Expect(s.CLI("", "backup", "restore", migration.Status.Backups[0].Name, "--yes", "--wait", fixture.CLITimeout())).To(fixture.ExitsWith(0, "is restored"))
	rem := s.Repaired(migration)
	s.ExpectNoLeftovers()
	return rem
}

// The backup has to be attached again, so the mover that copies it is Pending for some seconds.
func TestDiskIsRestored(t *testing.T) {
	s := inParallel(t)
	chart := func(class string) harness.Chart {
		return harness.Templates(harness.Claim("data", class, charts.RWO, size),
			charts.Edited(charts.Workload("Deployment", "db", "data"), "{restartPolicy:", "{"+on(s.Node2)+", restartPolicy:"))
	}
	s.Install(chart(s.NewClass(t, csi.Class{Parameters: driver.Parameters{AttachDelay: 5 * time.Second}})), migrates)
	s.shell("deployment/db", "echo before >/data/state; sync")
	s.Publish(chart(s.NewClass(t, csi.Class{})))
	migration := s.Repaired()
	backup := migration.Status.Backups[0].Name
	s.shell("deployment/db", "echo spoilt >/data/state; sync")
	s.WaitUntil("the backup to be detached", func(g Gomega) { g.Expect(s.attachments(backup)).To(BeEmpty()) })

	kept := s.restore(migration).Status.Backups[0].Name
	s.Expect(s.shell("deployment/db", "cat /data/state")).To(Equal("before\n"))
	s.Expect(os.ReadFile(s.Files(t, s.volume(kept).Name) + "/state")).To(BeEquivalentTo("spoilt\n"))
	for _, name := range []string{kept, backup} {
		s.Expect(s.CLI("", "backup", "delete", name, "--yes")).To(fixture.ExitsWith(0, "Deleted"), "neither is the last copy")
	}
}

func TestRawBlockVolumeIsRestored(t *testing.T) {
	s := inParallel(t)
	class := s.NewClass(t, csi.Class{})
	s.Install(s.onDevice(class, size), migrates)
	before := s.shell("deployment/db", scribble+sumOfDevice)
	s.Publish(s.onDevice(class, "128Mi"))
	migration := s.Repaired()
	s.Expect(s.shell("deployment/db", scribble+sumOfDevice)).NotTo(Equal(before))
	s.restore(migration)
	s.Expect(s.shell("deployment/db", "blockdev --getsize64 /dev/raw; "+sumOfDevice)).To(Equal("134217728\n" + before))
}
