//go:build e2e

package migration

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// followBackupsPage returns what runs one section in a directory. The page's example names give way to the test's.
func followBackupsPage(f *fixture.Fixture, dir, backup string) func(heading string) string {
	scripts := f.ShellBlocks("backups.md")
	f.Expect(scripts).To(HaveLen(4), "the commands, the variables, and two sections that the test runs")
	names := scripts["Set the names"] + f.PageNames() + "BACKUP=" + backup + " SHELL_IMAGE=" + harness.BusyboxImage + "\n" +
		f.ShellBlocks("recovery.md")["Name the clusters"]
	return func(heading string) string {
		f.T.Helper()
		f.Expect(scripts).To(HaveKey(heading))
		return f.Shell(dir, names+scripts[heading])
	}
}

func TestBackupsPage(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{Restricted: true, SeparateTarget: true})
	f.Install(charts.Data(provisioner.Shared, charts.RWO))
	write := func(dir, name, text string) {
		path := filepath.Join(dir, name)
		f.Expect(os.WriteFile(path, []byte(text), 0o600)).To(Succeed())
		f.Expect(os.Chown(path, 10000, 10000)).To(Succeed())
	}
	old := f.ClaimDir("data")
	write(old, "changed", "before")
	write(old, "removed", "before")
	f.Publish(charts.Data(provisioner.Shared, charts.RWX))
	f.Await(v1alpha1.PhaseAwaitingApproval)
	f.Expect(f.CLI("", "approve", "app", "--yes", "--wait", fixture.CLITimeout())).To(fixture.ExitsWith(0, "✔ Cut over data", "✔ Succeeded"))
	backup := f.Repaired().Status.Backups[0].Name
	f.Expect(f.CLI("", "status", "app").Out).To(MatchRegexp(`local +%s +%s +data +%s/app +1Gi +\w+ +Bound`, f.Target, backup, f.Namespace))

	// One change keeps the file's size and time, which rsync's quick check would miss.
	current := f.ClaimDir("data")
	original, err := os.Stat(filepath.Join(old, "changed"))
	f.Expect(err).NotTo(HaveOccurred())
	write(current, "changed", "later!")
	f.Expect(os.Chtimes(filepath.Join(current, "changed"), original.ModTime(), original.ModTime())).To(Succeed())
	write(current, "added", "later")
	f.Expect(os.Remove(filepath.Join(current, "removed"))).To(Succeed())

	dir := t.TempDir()
	follow := followBackupsPage(f, dir, backup)
	f.Expect(follow("Read a backup")).To(fixture.Containing("changed", "removed"))
	f.Expect(exec.Command("tar", "-xOf", filepath.Join(dir, backup+".tar"), "./changed").Output()).To(BeEquivalentTo("before"))

	follow("Copy a backup by hand")
	for _, volume := range []string{current, old} {
		f.Expect(os.ReadFile(filepath.Join(volume, "changed"))).To(BeEquivalentTo("before"))
		f.Expect(os.ReadFile(filepath.Join(volume, "removed"))).To(BeEquivalentTo("before"))
		f.Expect(filepath.Join(volume, "added")).NotTo(BeAnExistingFile())
		f.Expect(os.Stat(filepath.Join(volume, "changed"))).To(HaveField("Mode()", original.Mode()))
	}
	f.Expect(f.Claim("data").Spec.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
	f.WaitReady()
	f.ExpectLetGo()
	harness.Hammer(t, f.ServiceAddress("web")).Stop()

	f.Expect(f.CLI("", "backup", "delete", backup, "--yes")).To(fixture.ExitsWith(0, "will be erased", "Deleted backup claim"))
	f.AwaitEvent(v1alpha1.ReasonBackupDeleted, "admin has deleted", backup)
	f.WaitUntil("the claim to go", func(g Gomega) { g.Expect(f.Kubectl("get", "pvc", "-o", "name")).NotTo(ContainSubstring(backup)) })
	f.Expect(f.CLI("", "status", "app")).To(And(fixture.ExitsWith(0, "Succeeded"), HaveField("Out", Not(ContainSubstring("Backup claims")))))
	f.WaitUntil("the old volume to be erased", func(g Gomega) { g.Expect(old).NotTo(BeADirectory()) })
	f.Expect(filepath.Join(current, "changed")).To(BeAnExistingFile())
}
