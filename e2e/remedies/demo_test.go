//go:build e2e

package remedies

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// TestDemo is `make demo`: the Harbor case, told as it happens.
func TestDemo(t *testing.T) {
	if os.Getenv("E2E_DEMO") == "" {
		t.Skip("run make demo")
	}
	f := fixture.New(t, harness.Helm3, harness.Options{Name: "harbor", Namespace: "sylva-system", Target: "harbor", Restricted: true})
	say := func(text string) { fmt.Printf("\n# %s\n", text) }
	run := func(program string, args ...string) {
		args = append(args, "-n", f.Namespace)
		fmt.Printf("$ %s %s\n", filepath.Base(program), strings.Join(args, " "))
		command := exec.CommandContext(t.Context(), program, args...)
		command.Stdout, command.Stderr = os.Stdout, os.Stderr
		f.Expect(command.Run()).To(Succeed())
	}
	remediator := filepath.Join(harness.ProjectDir, "bin", "helm-remediator")

	say("Installing Harbor on ReadWriteOnce claims, with 100 MiB in the registry and a client writing to each")
	f.Install(harborChart(), harborValues(charts.RWO, ""), harness.Retries(3))
	blobs := filepath.Join(f.ClaimDir("harbor-registry"), "blobs")
	f.Expect(os.Mkdir(blobs, 0o755)).To(Succeed())
	random, content := rand.NewChaCha8([32]byte{}), make([]byte, 1<<20)
	for i := range 100 {
		_, _ = random.Read(content)
		path := filepath.Join(blobs, fmt.Sprintf("layer-%03d", i))
		f.Expect(errors.Join(os.WriteFile(path, content, 0o644), os.Chown(path, 10000, 10000))).To(Succeed())
	}
	f.Expect(os.Chown(blobs, 10000, 10000)).To(Succeed())
	sumBefore, before := checksum(f, blobs), f.Baseline()
	for _, name := range harborClaims {
		before.Hammer(name, name)
	}

	say("The new chart wants ReadWriteMany. Flux tries four times")
	f.Publish(harborChart(), harborValues(charts.RWX, ""))
	fmt.Println("Stalled:", conditions.GetMessage(f.WaitStalled(), meta.StalledCondition))
	f.Await(v1alpha1.PhaseAwaitingApproval)

	say("The plan. Nothing has been touched")
	run(remediator, "plan", "harbor")
	say("Approving it")
	run(remediator, "approve", "harbor", "--yes", "--wait")
	done := f.Repaired()
	before.Intact()

	say("The events")
	run("kubectl", "events", "--for", "helmrelease/harbor")

	say("Checksums of the registry's files")
	i := slices.IndexFunc(done.Status.Backups, func(b v1alpha1.Backup) bool { return b.Claim == "harbor-registry" })
	fmt.Println(sumBefore, " before")
	for _, claim := range []string{"harbor-registry", done.Status.Backups[i].Name} {
		sum := checksum(f, filepath.Join(f.ClaimDir(claim), "blobs"))
		fmt.Println(sum, "", claim, f.Claim(claim).Spec.AccessModes)
		f.Expect(sum).To(Equal(sumBefore))
	}

	say("What the two clients saw")
	for _, report := range before.Reports {
		fmt.Printf("%d records acknowledged, all on the new volume. Downtime: %s\n",
			len(report.Acknowledged), report.LongestGap.Round(100*time.Millisecond))
	}
}

// checksum covers the names and contents of a directory's files.
func checksum(f *fixture.Fixture, dir string) string {
	sum := sha256.New()
	for _, name := range f.FilesIn(dir) {
		content, err := os.ReadFile(filepath.Join(dir, name))
		f.Expect(err).NotTo(HaveOccurred())
		sum.Write(append([]byte(name), content...))
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}
