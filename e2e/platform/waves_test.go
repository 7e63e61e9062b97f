//go:build e2e

package platform

import (
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func TestFleetIsApprovedInWaves(t *testing.T) {
	t.Parallel()
	// Their names set their order.
	base := harness.NewNamespace(t)
	var fleet []*fixture.Fixture
	for _, site := range []string{"a", "b", "c", "d"} {
		f := fixture.New(t, harness.Helm3, harness.Options{Namespace: base + "-" + site})
		f.Publish(harness.Templates(charts.Service("fleet")), harness.Label("unit", base))
		fleet = append(fleet, f)
	}
	for _, f := range fleet {
		f.WaitReady()
		f.Publish(harness.Templates(charts.Service("fleet", charts.Headless)))
	}
	for _, f := range fleet {
		f.Await(v1alpha1.PhaseAwaitingApproval)
	}
	first, last := fleet[0], fleet[3]
	group := regexp.MustCompile(`\(4 namespaces\) +app +4 × (g\w+) +AwaitingApproval`).FindStringSubmatch(first.CLI("", "status", "-A").Out)
	first.Expect(group).NotTo(BeNil())
	first.Expect(first.CLI("", "approve", "-A", "-l", "unit="+base)).To(fixture.ExitsWith(1, "4 equal plans", last.Namespace, "Pass --yes"))

	fleet[1].Webhook("services", func(object string) bool { return strings.Contains(object, `"clusterIP":"None"`) })
	first.Expect(first.CLI("", "approve", "-A", "-l", "unit="+base, "--wave-size=1", "--yes", fixture.CLITimeout())).To(
		fixture.ExitsWith(5, "✔ "+first.Namespace, "✗ "+fleet[1].Namespace, "Stopped in wave 2 of 4"))
	first.Expect(first.CLI("", "approve", "-A", "--group", group[1], "--yes")).To(fixture.ExitsWith(5, "an equal plan has failed", "0 plans to approve"))
	for _, f := range fleet[2:] {
		f.Expect(f.Get().Annotations).NotTo(HaveKey(v1alpha1.ApproveAnnotation))
	}

	first.Expect(first.CLI("", "approve", "-A", "--group", group[1], "--yes", "--past-failures", fixture.CLITimeout())).To(
		fixture.ExitsWith(5, "Left out", "2 plans to approve", "Every plan that was approved has succeeded"))
	last.Repaired()
}
