//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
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
			f := underOneHelm(t, harness.Options{})
			ctx, reached := context.WithCancel(t.Context())
			defer reached()
			config := interceptWrites(harness.ControllerConfig(t, v1alpha1.Component), func(_ context.Context, w *apiWrite, send sendFunc) (*http.Response, error) {
				if w.method == http.MethodPost && regexp.MustCompile(c.object).MatchString(fmt.Sprint(w.body["kind"], w.body["metadata"])) {
					reached()
				}
				if ctx.Err() != nil {
					return nil, ctx.Err()
				}
				return send()
			})
			stop := startController(t, config, f.ownOptions())
			before := f.startOwnMigration(provisioner.Shared, "1Gi", nil)
			f.Eventually(ctx.Done(), harness.Timeout).Should(BeClosed())
			stop()

			scripts := f.shellBlocks("safety.md")
			const ours = `RELEASE=app RELEASE_NS=$1 NS=$1 PLAN=$2 CLAIM=data WORKLOAD=deployment/web OBJECT="PersistentVolumeClaim $1/data"` + "\n"
			for _, section := range c.sections {
				f.Expect(scripts).To(HaveKey(section))
				out, err := exec.CommandContext(t.Context(), "sh", "-euc", scripts["Recovery by hand"]+ours+scripts[section],
					"sh", f.Namespace, f.remediations()[0].Status.PlanID).CombinedOutput()
				f.Expect(err).NotTo(HaveOccurred(), "%s:\n%s", section, out)
			}
			for load := range before.loads {
				f.Expect(load.Stop().Verify(f.ClaimDir("data"))).To(Succeed())
			}
			f.expectOldVolumes(before)
			f.expectLetGo()
		})
	}
}
