//go:build e2e

package reports

import (
	"fmt"
	"path"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func TestReports(t *testing.T) {
	if !wanted {
		t.Skip("set HELM_CONTROLLER_BIN and E2E_REPORTS=1")
	}
	results := make([]result, len(reports))
	t.Cleanup(func() { t.Log(tally(results)) })
	for i, r := range reports {
		t.Run(path.Base(r.ref), func(t *testing.T) {
			t.Parallel()
			result := &results[i]
			result.ref, result.verdict = r.ref, notRebuilt
			f := fixture.New(t, harness.Helm4, harness.Options{})
			r.rebuild(f)
			// CLI logs the whole output. The namespace is named after the report, and must not count as an answer.
			status := f.CLI("", "status", f.Name)
			result.verdict, result.reason = r.judge(strings.ReplaceAll(status.Out+status.Err, f.Namespace, "NAMESPACE"))
			if result.verdict == wrong || result.verdict == missing {
				t.Errorf("the answer is %s: %s\nThe right one is %+v", result.verdict, result.reason, r.answer)
			}
		})
	}
}

// rebuild returns once Flux has failed, and the cluster shows the report's symptom.
func (r report) rebuild(f *fixture.Fixture) {
	if r.install != nil {
		r.install(f)
	}
	r.then(f)
	f.WaitUntil("Flux to fail as in the report", func(g Gomega) {
		hr := f.Get()
		seen := conditions.GetMessage(hr, meta.ReadyCondition)
		g.Expect(hasFailed(hr)).To(BeTrue(), "Flux says: %s", seen)
		var events corev1.EventList
		f.List(&events)
		for _, event := range events.Items {
			seen += "\n" + event.Message
		}
		g.Expect(seen).To(ContainSubstring(r.shows))
	})
	if r.settle != nil {
		r.settle(f)
	}
}

// hasFailed reports whether Flux has given up, or has failed before Helm stored a revision, which it retries for ever.
func hasFailed(hr *helmv2.HelmRelease) bool {
	if !conditions.IsFalse(hr, meta.ReadyCondition) || conditions.Get(hr, meta.ReadyCondition).ObservedGeneration != hr.Generation {
		return false
	}
	if conditions.IsStalled(hr) {
		return hr.Status.ObservedGeneration == hr.Generation
	}
	return conditions.GetReason(hr, meta.ReadyCondition) == "ValuesError" ||
		hr.Status.Failures > 0 && hr.Status.InstallFailures+hr.Status.UpgradeFailures == 0
}

type result struct {
	ref, reason string
	verdict     verdict
}

func tally(results []result) string {
	text, count := "Verdicts, against model-labelled answers:\n", map[verdict]int{}
	for _, r := range results {
		if r.ref != "" { // The others were not chosen to run.
			count[r.verdict]++
			text += fmt.Sprintf("%-11s  %-46s  %s\n", r.verdict, r.ref, r.reason)
		}
	}
	var totals []string
	for _, v := range []verdict{right, unknown, wrong, missing, notRebuilt} {
		totals = append(totals, fmt.Sprintf("%d %s", count[v], v))
	}
	return text + "Tally: " + strings.Join(totals, ", ")
}
