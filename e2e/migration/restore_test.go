//go:build e2e

package migration

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

func TestBackupIsRestored(t *testing.T) {
	t.Parallel()
	set := func(class string) harness.Chart {
		return harness.Templates(charts.StatefulSet("web", 1, "data "+class+" "+charts.RWO+" 1Gi"))
	}
	for name, c := range map[string]struct {
		claim    string
		from, to harness.Chart
	}{
		"deployment":  {"data", charts.Data(provisioner.Shared, charts.RWO), charts.Data(provisioner.Shared, charts.RWX)},
		"statefulset": {"data-web-0", set(provisioner.Standard), set(provisioner.Shared)},
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture.UnderOneHelm(t, harness.Options{SeparateTarget: true, Restricted: name == "deployment"})
			f.Install(c.from, fixture.AllowAll, fixture.MigrateClaims)
			write := func(text string) {
				path := filepath.Join(f.ClaimDir(c.claim), "state")
				f.Expect(os.WriteFile(path, []byte(text), 0o600)).To(Succeed())
				f.Expect(os.Chown(path, 10000, 10000)).To(Succeed())
			}
			read := func(claim string) ([]byte, error) { return os.ReadFile(filepath.Join(f.ClaimDir(claim), "state")) }
			write("before")
			f.Publish(c.to)
			migration := f.Repaired()
			backup, revisions, spec := migration.Status.Backups[0].Name, f.Revisions(), f.Claim(c.claim).Spec
			write("spoilt")

			f.Expect(f.CLI("", "backup", "restore", backup)).To(fixture.ExitsWith(1, "goes back to its data of", "Pass --yes"))
			f.Expect(f.Get().Annotations).NotTo(HaveKey(v1alpha1.RestoreAnnotation))
			declined := f.Await(v1alpha1.PhaseSuperseded, migration)
			f.Expect(declined.Status.Run).To(BeNil(), "no standing consent covers it")

			load := harness.Hammer(t, f.ServiceAddress("web"))
			written := load.Report()
			f.Expect(f.CLI("", "backup", "restore", backup, "--yes", "--wait", fixture.CLITimeout())).To(fixture.ExitsWith(0, "is restored"))
			load.Stop()
			kept := f.Repaired(migration).Status.Backups[0].Name
			f.Expect(read(c.claim)).To(BeEquivalentTo("before"))
			f.Expect(read(backup)).To(BeEquivalentTo("before"))
			f.Expect(read(kept)).To(BeEquivalentTo("spoilt"))
			f.Expect(written.Verify(f.ClaimDir(kept))).To(Succeed())
			f.Expect(f.Claim(c.claim).Spec).To(And(HaveField("AccessModes", spec.AccessModes), HaveField("StorageClassName", spec.StorageClassName)))
			f.Expect(f.Get().Annotations).NotTo(HaveKey(v1alpha1.RestoreAnnotation))
			f.Expect(f.Revisions()).To(Equal(revisions), "no upgrade runs hooks on the old data")
			f.ExpectNoLeftovers()

			// Helm still owns the claim.
			f.Install(c.to)
			f.Expect(read(c.claim)).To(BeEquivalentTo("before"))
		})
	}
}

func TestStopWaitsForTheWindow(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	window := func(from time.Time) string {
		return from.UTC().Format("15:04-") + from.UTC().Add(time.Hour).Format("15:04 UTC")
	}
	f.Install(charts.Data(provisioner.Shared, charts.RWO), fixture.Allow("migrate-pvc"), harness.Annotation(v1alpha1.WindowAnnotation, window(time.Now().Add(5*time.Hour))))
	before := f.Baseline().Hammer("web", "data")
	f.Publish(charts.Data(provisioner.Shared, charts.RWX))
	f.AwaitEvent(v1alpha1.ReasonPlanWaiting, "the maintenance window opens on")
	f.Expect(f.Story()).To(And(ContainElement(ContainSubstring("Copied and verified data")), Not(ContainElement(HavePrefix(v1alpha1.ReasonConsumerStopped)))))
	f.Expect(f.CLI("", "status", "app")).To(fixture.ExitsWith(0, "Window:", "Waiting: the maintenance window opens on"))
	for load := range before.Loads {
		load.WaitMore(50)
		f.Expect(load.Report().Failed).To(BeZero())
	}
	f.Annotate(v1alpha1.WindowAnnotation, window(time.Now()))
	f.Repaired()
	before.Intact()
}
