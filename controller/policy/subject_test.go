package policy

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

func TestSamePlanAfterRecoveryIsNew(t *testing.T) {
	g := NewWithT(t)
	failed := &v1alpha1.Remediation{Status: v1alpha1.RemediationStatus{Phase: v1alpha1.PhaseFailed, Plan: v1alpha1.Plan{PlanID: "abc"}}}
	past := Subject{Remediations: []*v1alpha1.Remediation{failed}}
	g.Expect(past.FreshID("abc")).To(Equal("abc"))
	failed.Status.ReleaseRecovered = true
	g.Expect(past.FreshID("abc")).To(And(Not(Equal("abc")), MatchRegexp("^[a-f][0-9a-f]{11}$")))
}
