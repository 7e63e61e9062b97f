package policy

import (
	"fmt"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate"
)

func TestSamePlanAfterRecoveryIsNew(t *testing.T) {
	g := NewWithT(t)
	failed := &v1alpha1.Remediation{Status: v1alpha1.RemediationStatus{Phase: v1alpha1.PhaseFailed, Plan: v1alpha1.Plan{PlanID: "abc"}}}
	past := Subject{Remediations: []*v1alpha1.Remediation{failed}}
	g.Expect(past.freshID("abc")).To(Equal("abc"))
	failed.Status.ReleaseRecovered = true
	g.Expect(past.freshID("abc")).To(And(Not(Equal("abc")), MatchRegexp("^[a-f][0-9a-f]{11}$")))
}

func TestSpentApprovalsAreBoundedAndKeepTheOneInGit(t *testing.T) {
	g, hr := NewWithT(t), &helmv2.HelmRelease{}
	first := remediate.NewID("0")
	hr.Annotations = map[string]string{v1alpha1.ApproveAnnotation: first}
	for i := range 2 * maxSpent {
		rem := &v1alpha1.Remediation{Status: v1alpha1.RemediationStatus{
			Phase: v1alpha1.PhaseSucceeded, Plan: v1alpha1.Plan{PlanID: remediate.NewID(fmt.Sprint(i))},
			Approval: &v1alpha1.Approval{Annotation: v1alpha1.ApproveByHandAnnotation},
		}}
		Spend(hr, []*v1alpha1.Remediation{rem})
	}
	g.Expect(spentIDs(hr)).To(HaveLen(maxSpent + 1))
	g.Expect(Subject{Release: hr}.freshID(first)).NotTo(Equal(first))
	g.Expect(AnnotationFaults(hr)).To(BeEmpty())
}
