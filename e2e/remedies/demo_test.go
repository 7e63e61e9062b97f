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

	"github.com/charmbracelet/x/ansi"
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
	fmt.Println("# Harbor runs on ReadWriteOnce claims, with 100 MiB in the registry and a client writing to each")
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

	f.Publish(harborChart(), harborValues(charts.RWX, ""))
	fmt.Println("# The new chart wants ReadWriteMany. Flux says:", conditions.GetMessage(f.WaitStalled(), meta.StalledCondition))
	f.Await(v1alpha1.PhaseAwaitingApproval)
	show(f, filepath.Join(harness.ProjectDir, "bin", "helm-remediator"), "status")

	fmt.Println("\n$ helm-remediator approve harbor --yes -n", f.Namespace)
	f.Expect(f.CLI("", "approve", "harbor", "--yes")).To(fixture.ExitsWith(0))
	done := f.Repaired()
	before.Intact()
	show(f, "kubectl", "get", "events", "--field-selector=source=helm-remediator,involvedObject.kind=HelmRelease", "--sort-by=.eventTime",
		"--no-headers", "-o=custom-columns=:.reason,:.message")

	i := slices.IndexFunc(done.Status.Backups, func(b v1alpha1.Backup) bool { return b.Claim == "harbor-registry" })
	for _, claim := range []string{"harbor-registry", done.Status.Backups[i].Name} {
		f.Expect(checksum(f, filepath.Join(f.ClaimDir(claim), "blobs"))).To(Equal(sumBefore))
	}
	fmt.Printf("\n# The registry's files have the checksum %.12s: before, on the new volume, and in the backup\n", sumBefore)
	for _, report := range before.Reports {
		fmt.Printf("# A client had %d records acknowledged, all on the new volume. It saw %s of downtime\n",
			len(report.Acknowledged), report.LongestGap.Round(100*time.Millisecond))
	}
}

// show prints a command with its output. Each line but the last is cut to fit a screen.
func show(f *fixture.Fixture, program string, args ...string) {
	const width = 130
	args = append(args, "-n", f.Namespace)
	out, err := exec.CommandContext(f.T.Context(), program, args...).Output()
	f.Expect(err).NotTo(HaveOccurred())
	fmt.Printf("\n$ %s %s\n", filepath.Base(program), strings.Join(args, " "))
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	for _, line := range lines[:len(lines)-1] {
		fmt.Println(ansi.Truncate(line, width, "…"))
	}
	fmt.Println(ansi.Wordwrap(lines[len(lines)-1], width, ""))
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
