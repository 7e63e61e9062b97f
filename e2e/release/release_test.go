//go:build e2e

package release

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// As given to make release.
var (
	version      = os.Getenv("VERSION")
	registryPath = os.Getenv("REGISTRY")
	dist         = filepath.Join(harness.ProjectDir, os.Getenv("DIST"))
)

const (
	namespace = harness.ControllerNamespace
	crd       = "crd/remediations.helm-remediator.dev"
)

func TestRelease(t *testing.T) {
	address, _, _ := strings.Cut(registryPath, "/")
	NewWithT(t).Expect(address).To(HavePrefix("127.0.0.1:"), "run make test-release")
	pulls := serveRegistry(t, address)
	run(t, harness.ProjectDir, "release/release.sh", "publish")
	cli := unpackCommandLine(t)

	expectWorking := func(t *testing.T) {
		g := NewWithT(t)
		deployment := "deployment/" + harness.ControllerDeployment
		harness.Kubectl(t, "-n", namespace, "rollout", "status", deployment, "--timeout=90s")
		g.Expect(pulls.Swap(0)).To(BeNumerically(">", 0), "the node pulls the image")
		g.Expect(harness.Kubectl(t, "-n", namespace, "exec", deployment, "--", "helm-remediator", "version")).To(ContainSubstring(version))
		playHarbor(t, cli)
		g.Expect(nodeImages(t, "name~=helm-remediator")).To(HaveEach(HavePrefix(registryPath)), "movers have no other image to run")
	}

	harness.Kubectl(t, "delete", crd) // the test cluster starts with it
	t.Run("chart", func(t *testing.T) {
		chart := []string{"oci://" + registryPath + "/charts/helm-remediator", "--version", version, "--plain-http"}
		NewWithT(t).Expect(run(t, dist, "helm3", append([]string{"show", "chart"}, chart...)...)).To(ContainSubstring("appVersion: " + version))
		run(t, dist, "helm4", append([]string{"install", "-n", namespace, "--create-namespace", "helm-remediator"}, chart...)...)
		expectWorking(t)
	})
	if t.Failed() {
		return
	}

	// The node may keep unpacked layers, but must ask the registry for the image again.
	run(t, dist, "helm4", "uninstall", "-n", namespace, "helm-remediator")
	harness.Kubectl(t, "delete", "namespace/"+namespace, crd)
	forgetImage(t)

	t.Run("manifest", func(t *testing.T) {
		harness.Kubectl(t, "apply", "-f", filepath.Join(dist, "install.yaml"))
		expectWorking(t)
	})
}

// playHarbor takes Harbor's claims from ReadWriteOnce to ReadWriteMany under writes, approved with the released command line.
func playHarbor(t *testing.T, cli string) {
	f := fixture.New(t, harness.Helm4, harness.Options{Name: "harbor", SeparateTarget: true, Restricted: true})
	chart := harness.ChartDir(filepath.Join(harness.ProjectDir, "e2e", "remedies", "testdata", "harbor"))
	values := func(mode string) harness.Edit {
		return harness.Values(fmt.Sprintf("{storageClass: %s, accessMode: %s}", provisioner.Shared, mode))
	}
	claims := []string{"harbor-registry", "harbor-jobservice"}
	f.Install(chart, values(charts.RWO))
	before := f.Baseline()
	for _, name := range claims {
		before.Hammer(name, name)
	}

	f.Publish(chart, values(charts.RWX))
	f.WaitStalled()
	plan := f.Await(v1alpha1.PhaseAwaitingApproval)
	run(t, dist, cli, "approve", "remediation/"+plan.Name, "-n", f.Namespace, "--yes")
	f.Expect(f.Repaired().Status.Backups).To(HaveLen(len(claims)))
	before.Intact()
	for _, name := range claims {
		f.Expect(f.Claim(name).Status.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
		f.Expect(f.Claim(name).Spec.VolumeName).NotTo(Equal(before.Volumes[name].Name), "a mover has copied it")
	}
}

// unpackCommandLine does as a user would, and returns the program's path.
func unpackCommandLine(t *testing.T) string {
	g, dir := NewWithT(t), t.TempDir()
	name := fmt.Sprintf("helm-remediator_%s_linux_%s", version, runtime.GOARCH)
	g.Expect(run(t, dist, "sha256sum", "--check", "checksums.txt")).To(fixture.Containing(name+".tar.gz: OK", "install.yaml: OK"))
	g.Expect(os.ReadFile(filepath.Join(dist, name+".spdx.json"))).To(fixture.Containing("pkg:deb/debian/rsync@", "pkg:golang/helm.sh/helm/v4@"))
	run(t, dir, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
	cli := filepath.Join(dir, "helm-remediator")
	g.Expect(run(t, dir, cli, "version")).To(ContainSubstring(version))
	return cli
}

// nodeImages returns the names of the node's images that pass one of containerd's filters.
func nodeImages(t *testing.T, filter string) []string {
	return strings.Fields(run(t, dist, "ctr", "-n", "k8s.io", "images", "list", "--quiet", filter))
}

// forgetImage removes each name that the pull has made: the tag, the digest and the ID.
func forgetImage(t *testing.T) {
	names := nodeImages(t, "name~=helm-remediator")
	digest := regexp.MustCompile(`sha256:\w+`).FindString(strings.Join(names, " "))
	NewWithT(t).Expect(digest).NotTo(BeEmpty())
	run(t, dist, "ctr", append([]string{"-n", "k8s.io", "images", "remove", "--sync"}, nodeImages(t, `target.digest=="`+digest+`"`)...)...)
}

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", cmd, err, out)
	}
	return string(out)
}
