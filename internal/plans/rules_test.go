package plans

import (
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

func withPlan(phase v1alpha1.Phase) *Subject {
	rem := &v1alpha1.Remediation{Status: v1alpha1.RemediationStatus{Phase: phase, Plan: v1alpha1.Plan{PlanID: "a1"}}}
	return &Subject{Subject: policy.Subject{Release: &helmv2.HelmRelease{}, Remediations: []*v1alpha1.Remediation{rem}}}
}

func TestWhyNotApprove(t *testing.T) {
	const waiting = v1alpha1.PhaseAwaitingApproval
	asIs := func(*Approval) {}
	for name, c := range map[string]struct {
		phase  v1alpha1.Phase
		change func(*Approval)
		want   Reason
	}{
		"waiting":                  {waiting, asIs, ""},
		"a repair, unseen":         {waiting, func(a *Approval) { a.Unseen = true }, ""},
		"a restore, seen":          {waiting, func(a *Approval) { a.Plan().Restore = "apps/old" }, ""},
		"a restore, named":         {waiting, func(a *Approval) { a.Plan().Restore, a.Unseen, a.Named = "apps/old", true, a.Current() }, ""},
		"a restore, unseen":        {waiting, func(a *Approval) { a.Plan().Restore, a.Unseen = "apps/old", true }, UnexpectedRestore},
		"a successor":              {waiting, func(a *Approval) { a.Successor = &v1alpha1.Plan{} }, ""},
		"a named plan's successor": {waiting, func(a *Approval) { a.Successor, a.Named = &v1alpha1.Plan{}, a.Current() }, Replaced},
		"no release":               {waiting, func(a *Approval) { a.Release = nil }, ReleaseGone},
		"no Remediation":           {waiting, func(a *Approval) { a.Remediations = nil }, NoPlan},
		"being aborted":            {waiting, func(a *Approval) { a.Current().Spec.Abort = true }, BeingAborted},
		"not written yet":          {"", asIs, StillPlanning},
		"blocked":                  {v1alpha1.PhaseBlocked, func(a *Approval) { a.Plan().Problems = []string{"no room"} }, PlanBlocked},
		"failed":                   {v1alpha1.PhaseFailed, asIs, EndedBadly},
		"superseded":               {v1alpha1.PhaseSuperseded, asIs, NoPlan},
		"superseded and named":     {v1alpha1.PhaseSuperseded, func(a *Approval) { a.Named = a.Current() }, Closed},
	} {
		a := Approval{Subject: withPlan(c.phase)}
		c.change(&a)
		NewWithT(t).Expect(ReasonOf(WhyNotApprove(a))).To(Equal(c.want), name)
	}
}

func TestWhyNotAbort(t *testing.T) {
	for of, want := range map[*Subject]Reason{
		{}: NoPlan, withPlan(v1alpha1.PhaseRunning): "", withPlan(v1alpha1.PhaseBlocked): "", withPlan(v1alpha1.PhaseFailed): Closed,
	} {
		NewWithT(t).Expect(ReasonOf(WhyNotAbort(of))).To(Equal(want))
	}
}
