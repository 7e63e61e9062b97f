//go:build e2e

package migration

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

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
			f.Expect(f.Remediations()).To(HaveLen(1), "a question writes nothing")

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

// The second control plane has no node, so the kubeconfig leads back to this cluster. The controller's own connection
// is cut off from the release's namespace and from the volumes, as on a management cluster.
func TestDestroyedVolumeIsRestoredOnAnotherCluster(t *testing.T) {
	t.Parallel()
	for name, deleted := range map[string]bool{"lost": false, "gone": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, harness.Helm4, harness.Options{SeparateTarget: true})
			harness.Kubectl(t, "-n", f.Namespace, "create", "secret", "generic", "workload", "--from-file=value="+os.Getenv("KUBECONFIG"))
			home := harness.ControllerConfig(t, v1alpha1.Component)
			home.Wrap(func(next http.RoundTripper) http.RoundTripper { return cutOff{next, f} })
			fixture.StartController(t, home, f.OwnOptions())
			f.Install(charts.Data(provisioner.Shared, charts.RWO), f.OwnShard(), fixture.Allow("migrate-pvc"), func(hr *helmv2.HelmRelease) {
				hr.Spec.KubeConfig = &meta.KubeConfigReference{SecretRef: &meta.SecretKeyReference{Name: "workload"}}
			})
			state := func() string { return filepath.Join(f.ClaimDir("data"), "state") }
			f.Expect(os.WriteFile(state(), []byte("before"), 0o644)).To(Succeed())
			f.Publish(charts.Data(provisioner.Shared, charts.RWX))
			migration := f.Repaired()
			backup, volume := migration.Status.Backups[0].Name, f.Claim("data").Spec.VolumeName

			f.Expect(os.Remove(state())).To(Succeed())
			if deleted {
				f.Kubectl("delete", "pvc", "data", "--wait=false")
			} else {
				harness.Kubectl(t, "delete", "pv", volume, "--wait=false")
				harness.Kubectl(t, "patch", "pv", volume, "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
				f.WaitUntil("the claim to be Lost", func(g Gomega) { g.Expect(f.Claim("data").Status.Phase).To(Equal(corev1.ClaimLost)) })
			}
			f.Kubectl("delete", "pod", "--all")
			if deleted {
				f.Kubectl("delete", "pvc", "data", "--ignore-not-found")
			}
			f.Expect(f.CLI("", "backup", "delete", backup, "--yes")).To(fixture.ExitsWith(1, "may be the last copy"))

			f.Expect(f.CLI("", "backup", "restore", backup, "--yes", "--wait", fixture.CLITimeout())).To(fixture.ExitsWith(0, "is gone.", "is restored"))
			f.Expect(f.Repaired(migration).Status.Backups).To(BeEmpty())
			f.Kubectl("rollout", "status", "deployment/web")
			f.ExpectNoLeftovers()
			// Helm owns the claim again.
			f.Install(charts.Data(provisioner.Shared, charts.RWX))
			f.Expect(os.ReadFile(state())).To(BeEquivalentTo("before"))
			f.Expect(f.CLI("", "backup", "delete", backup, "--yes")).To(fixture.ExitsWith(0, "Deleted"))
		})
	}
}

type cutOff struct {
	next http.RoundTripper
	f    *fixture.Fixture
}

func (c cutOff) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.Contains(r.URL.Path, "/namespaces/"+c.f.Target+"/") || strings.Contains(r.URL.Path, "/persistentvolumes") {
		c.f.T.Errorf("%s %s went to the management cluster", r.Method, r.URL.Path)
		return nil, context.Canceled
	}
	return c.next.RoundTrip(r)
}

// Under reconcileStrategy: Revision, each commit publishes the same chart with a new version.
func TestStopWaitsForTheWindow(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.Install(charts.Data(provisioner.Shared, charts.RWO), fixture.Allow("migrate-pvc"), fixture.WindowIn(5*time.Hour))
	before := f.Baseline().Hammer("web", "data")
	f.Publish(charts.Data(provisioner.Shared, charts.RWX))
	staging := f.Claim("data-staging-" + f.AwaitAside().Status.PlanID)
	f.AwaitEvent(v1alpha1.ReasonPlanWaiting, "the maintenance window opens on")
	f.Expect(f.Story()).To(And(ContainElement(ContainSubstring("Copied and verified data")), Not(ContainElement(HavePrefix(v1alpha1.ReasonConsumerStopped)))))

	f.Publish(charts.Data(provisioner.Shared, charts.RWX, charts.Service("fix")))
	f.WaitStalled()
	f.Expect(f.Service("fix").Spec.Ports).NotTo(BeEmpty(), "what Helm can apply of a commit reaches the release")
	f.Expect(f.CLI("", "status", "app")).To(fixture.ExitsWith(0, "Window:", "waiting: the maintenance window opens on"))
	for load := range before.Loads {
		load.WaitMore(50)
		f.Expect(load.Report().Failed).To(BeZero())
	}
	f.Update(fixture.WindowIn(0))
	f.Repaired()
	before.Intact()
	f.Expect(f.Claim("data").Spec.VolumeName).To(Equal(staging.Spec.VolumeName))
	f.Expect(f.Remediations()).To(HaveLen(1))
}
