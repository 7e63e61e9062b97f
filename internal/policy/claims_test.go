package policy

import (
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

func TestOnlyAReasonHasClaimsLookedAt(t *testing.T) {
	g := NewWithT(t)
	for hr, want := range map[*helmv2.HelmRelease]bool{
		{}: false,
		annotated(v1alpha1.AllowAnnotation, "orphan-statefulset, migrate-pvc"):  false,
		annotated(v1alpha1.AllowAnnotation, "expand-pvc=data-*"):                true,
		annotated(v1alpha1.StatefulSetClaimsAnnotation, v1alpha1.ClaimsExpand):  true,
		annotated(v1alpha1.StatefulSetClaimsAnnotation, v1alpha1.ClaimsMigrate): true,
		annotated(v1alpha1.StatefulSetClaimsAnnotation, v1alpha1.ClaimsKeep):    false,
		annotated(v1alpha1.StatefulSetClaimsAnnotation, "expanded"):             false,
	} {
		g.Expect(Subject{Release: hr}.MayLag()).To(Equal(want), "%v", hr.Annotations)
	}
}

// setRepaired returns the record of a StatefulSet's repair.
func setRepaired(round int) *v1alpha1.Remediation {
	rem := &v1alpha1.Remediation{}
	rem.Status.Phase, rem.Status.Remedies, rem.Status.Run = v1alpha1.PhaseSucceeded, string(v1alpha1.OrphanStatefulSet), &v1alpha1.Run{Round: round}
	return rem
}

func TestEarlierConsentStartsNoMigrationOfAReadyRelease(t *testing.T) {
	g, hr, plan := NewWithT(t), allowedRelease(), migration("new", "a", "b").Status.Plan
	plan.LaggingClaims = true
	reason := func(earlier ...*v1alpha1.Remediation) Reason {
		return Subject{Release: hr, Remediations: earlier}.WouldStart(plan, time.Now()).Reason
	}
	g.Expect([]Reason{reason(), reason(setRepaired(0)), reason(setRepaired(1))}).To(Equal([]Reason{Reversal, Reversal, None}))
	hr.Annotations[v1alpha1.ApproveAnnotation] = plan.PlanID
	g.Expect(reason()).To(Equal(None))
}

func TestStandingConsentRepeatsNoClaimsChange(t *testing.T) {
	g, hr := NewWithT(t), allowedRelease()
	earlier, again := migration("earlier", "a", "b"), migration("again", "c", "b")
	earlier.Status.ReleaseRecovered, again.Status.LaggingClaims = true, true
	for phase, want := range map[v1alpha1.Phase]Reason{
		v1alpha1.PhaseSucceeded: Reversal, v1alpha1.PhaseFailed: Reversal, v1alpha1.PhaseAborted: Reversal, v1alpha1.PhaseSuperseded: None,
	} {
		earlier.Status.Phase = phase
		verdict := Subject{Release: hr, Remediations: []*v1alpha1.Remediation{setRepaired(1), earlier}}.WouldStart(again.Status.Plan, time.Now())
		g.Expect(verdict.Reason).To(Equal(want), "after a plan that is %s", phase)
	}
	earlier.Status.Phase, earlier.Status.Retried = v1alpha1.PhaseFailed, true
	g.Expect(Subject{Release: hr, Remediations: []*v1alpha1.Remediation{setRepaired(1), earlier}}.WouldStart(again.Status.Plan, time.Now()).Reason).To(Equal(None))
}

func TestAbortMarkOfLaggingClaimsHoldsUpNoRepair(t *testing.T) {
	g, hr := NewWithT(t), allowedRelease()
	repair := migration("new", "a", "b").Status.Plan
	lagging := repair
	lagging.LaggingClaims = true
	hr.Annotations[v1alpha1.AbortedAnnotation] = AbortMarkFor(&lagging)
	g.Expect(Subject{Release: hr}.WouldStart(lagging, time.Now()).Reason).To(Equal(AbortMark))
	g.Expect(Subject{Release: hr}.WouldStart(repair, time.Now()).Reason).To(Equal(None))
}
