//go:build e2e

package remedies

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// demoHere is a run of `make demo-here`.
type demoHere struct {
	*WithT
	t   *testing.T
	cmd *exec.Cmd
	out *gbytes.Buffer
}

func startDemoHere(t *testing.T, settings ...string) demoHere {
	d := demoHere{NewWithT(t), t, exec.CommandContext(t.Context(), filepath.Join(harness.ProjectDir, "demo", "demo.sh")), gbytes.NewBuffer()}
	d.cmd.Env = append(os.Environ(), "HELM_REMEDIATOR="+filepath.Join(harness.ProjectDir, "bin", "helm-remediator"),
		"BUSYBOX_IMAGE="+harness.BusyboxImage, "STORAGE_CLASS="+provisioner.Late, "DEMO_CONTEXT=test", "WAIT=120")
	d.cmd.Env = append(d.cmd.Env, settings...)
	d.cmd.Stdout, d.cmd.Stderr = d.out, d.out
	d.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	d.Expect(d.cmd.Start()).To(Succeed())
	return d
}

func (d demoHere) wait() fixture.CLIResult {
	_ = d.cmd.Wait()
	d.t.Logf("%s", d.out.Contents())
	return fixture.CLIResult{Code: d.cmd.ProcessState.ExitCode(), Out: string(d.out.Contents())}
}

// supply gives the demo its chart, and returns its namespace.
func (d demoHere) supply() (namespace string) {
	harness.FetchChart(d.t, map[string]string{"app": "helm-remediator-demo"})
	harness.Eventually(d.t, "the demo's namespace", func(g Gomega) {
		namespace = string(regexp.MustCompile(`helm-remediator-demo-\w+`).Find(d.out.Contents()))
		g.Expect(namespace).NotTo(BeEmpty())
	})
	return namespace
}

func (d demoHere) expectNothingLeft(namespace string) {
	d.Expect(harness.TryKubectl("get", "namespace", namespace)).Error().To(MatchError(ContainSubstring("NotFound")))
	harness.Eventually(d.t, "the demo's volumes to go", func(g Gomega) {
		g.Expect(harness.TryKubectl("get", "pv")).NotTo(ContainSubstring(namespace))
	})
}

func TestDemoHere(t *testing.T) {
	t.Parallel()
	t.Run("whole", func(t *testing.T) {
		d := startDemoHere(t)
		namespace := d.supply()
		d.Expect(d.wait()).To(fixture.ExitsWith(0, "migrate-pvc", "CutOver", "RemediationSucceeded", "before and on the new volume", "all on the new volume"))
		d.expectNothingLeft(namespace)
	})
	t.Run("interrupted", func(t *testing.T) {
		d := startDemoHere(t)
		namespace := d.supply()
		harness.Eventually(t, "the copy", func(g Gomega) {
			g.Expect(harness.TryKubectl("events", "-n", namespace)).To(ContainSubstring("VolumeRetained"))
		})
		// The test cluster's processes inherit an ignored SIGINT.
		d.Expect(syscall.Kill(-d.cmd.Process.Pid, syscall.SIGTERM)).To(Succeed())
		d.Expect(d.wait()).To(fixture.ExitsWith(130, "Removing the namespace"))
		d.expectNothingLeft(namespace)
	})
	t.Run("refused", func(t *testing.T) {
		for setting, cause := range map[string]string{
			"DEMO_CONTEXT=":         "set DEMO_CONTEXT=test",
			"STORAGE_CLASS=unknown": `"unknown" not found`,
			`STORAGE_CLASS=a", b`:   "not a storage class's name",
			"ACCESS_MODE=RWX":       "ACCESS_MODE must be",
			"HELM_REMEDIATOR=none":  "none is missing",
		} {
			d := startDemoHere(t, setting)
			d.Expect(d.wait()).To(And(fixture.ExitsWith(1, cause), HaveField("Out", Not(ContainSubstring("helm-remediator-demo-")))))
		}
	})
}
