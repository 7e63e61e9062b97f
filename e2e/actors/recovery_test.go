//go:build e2e

package actors

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// The controller ends for good, and the commands in docs/safety.md are run as they stand.
func TestRecoveryByHand(t *testing.T) {
	for name, c := range map[string]struct {
		// The controller ends just before it creates this.
		object   string
		sections []string
	}{
		"fenced":        {"^Job.*-final-", []string{"Settle a claim", "Let go"}},
		"claim-missing": {"^PersistentVolumeClaim.*name:data ", []string{"Restore a missing object", "Settle a claim", "Let go"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture.UnderOneHelm(t, harness.Options{})
			ctx, reached := context.WithCancel(t.Context())
			defer reached()
			config := fixture.InterceptWrites(harness.ControllerConfig(t, v1alpha1.Component), func(_ context.Context, w *fixture.Write, send fixture.SendFunc) (*http.Response, error) {
				if w.Method == http.MethodPost && regexp.MustCompile(c.object).MatchString(fmt.Sprint(w.Body["kind"], w.Body["metadata"])) {
					reached()
				}
				if ctx.Err() != nil {
					return nil, ctx.Err()
				}
				return send()
			})
			stop := fixture.StartController(t, config, f.OwnOptions())
			before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
			f.Eventually(ctx.Done(), harness.Timeout).Should(BeClosed())
			stop()

			scripts := f.ShellBlocks("safety.md")
			const ours = `RELEASE=app RELEASE_NS=$1 NS=$1 PLAN=$2 CLAIM=data WORKLOAD=deployment/web OBJECT="PersistentVolumeClaim $1/data"` + "\n"
			for _, section := range c.sections {
				f.Expect(scripts).To(HaveKey(section))
				out, err := exec.CommandContext(t.Context(), "sh", "-euc", scripts["Recovery by hand"]+ours+scripts[section],
					"sh", f.Namespace, f.Remediations()[0].Status.PlanID).CombinedOutput()
				f.Expect(err).NotTo(HaveOccurred(), "%s:\n%s", section, out)
			}
			for load := range before.Loads {
				f.Expect(load.Stop().Verify(f.ClaimDir("data"))).To(Succeed())
			}
			f.ExpectOldVolumes(before)
			f.ExpectLetGo()
		})
	}
}
