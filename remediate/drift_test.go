package remediate

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/internal/release"
)

func TestAdviceBlamesOnlyWhatTheChartHasChanged(t *testing.T) {
	g := NewWithT(t)
	all, err := release.Parse(`{apiVersion: a.example/v1, kind: Widget, spec: {size: 1, zone: a}}
---
{apiVersion: a.example/v1, kind: Widget, spec: {size: 2, zone: a}}
---
{apiVersion: a.example/v1, kind: Widget, metadata: {managedFields: [{manager: kubectl-edit, fieldsV1: {"f:spec": {"f:zone": {}}}}]}}`, "a")
	g.Expect(err).NotTo(HaveOccurred())
	p := &planner{}
	p.Target = &release.Target{}
	for refused, want := range map[string]string{
		"spec.size": `^Revert\.$`,
		"spec":      `^Revert\. The chart has changed spec\.size\.$`,
		"spec.zone": `^The chart has nothing to revert\. On the live object, kubectl-edit has set spec\.zone\. Put the live value`,
	} {
		g.Expect(p.withAuthors("Revert.", release.Object{Base: all[0], Want: all[1]}, all[2], []string{refused})).To(MatchRegexp(want))
	}
	g.Expect(p.withAuthors("Revert.", release.Object{Base: all[0], Want: all[0]}, nil, []string{"spec"})).To(HavePrefix("The chart has nothing to revert."))
}
