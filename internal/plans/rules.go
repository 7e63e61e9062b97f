package plans

import (
	"cmp"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// These are the reasons for which a plan is not approved or not aborted.
const (
	ReleaseGone       Reason = "ReleaseGone"
	NoPlan            Reason = "NoPlan"
	FailsWithoutPlan  Reason = "FailsWithoutPlan"
	OtherPlan         Reason = "OtherPlan"
	StillPlanning     Reason = "StillPlanning"
	Closed            Reason = "Closed"
	DiagnoseOnly      Reason = "DiagnoseOnly"
	EndedBadly        Reason = "EndedBadly"
	BeingAborted      Reason = "BeingAborted"
	PlanBlocked       Reason = "PlanBlocked"
	Replaced          Reason = "Replaced"
	UnexpectedRestore Reason = "UnexpectedRestore"
	Changed           Reason = "Changed"
)

// Approval is a user's wish to approve the chosen plan of a release.
type Approval struct {
	*Subject
	// Successor is the plan that the controller will put in the place of the stored one, if the cluster has changed.
	Successor *v1alpha1.Plan
	// Unseen is set if the user has said yes in advance, without giving a plan's ID or asking for a restore.
	Unseen bool
}

// Plan returns the plan that would be approved. The release must have a Remediation.
func (a Approval) Plan() *v1alpha1.Plan { return cmp.Or(a.Successor, &a.Chosen().Status.Plan) }

// WhyNotApprove returns the first Refusal of an approval, or nil.
func WhyNotApprove(a Approval) error {
	switch rem := a.Chosen(); {
	case a.Release == nil:
		return a.Refuse(ReleaseGone, "HelmRelease %s has been deleted", a.Key)
	case rem != nil && rem.Status.Phase == "":
		return a.Refuse(StillPlanning, "the controller is still writing Remediation %s: try again in a moment", rem.Name)
	case !a.IsOpen(rem) && a.Named != nil:
		return a.Refuse(Closed, "plan %s is %s, and can no longer be approved", rem.Status.PlanID, rem.Status.Phase)
	case !a.IsOpen(rem) && a.IsFailing():
		return a.Refuse(FailsWithoutPlan, "HelmRelease %s has no plan. Either no object blocks it, or the controller has not looked at it yet", a.Key)
	case !a.IsOpen(rem):
		return a.Refuse(NoPlan, "HelmRelease %s has no plan to approve, and no failed install or upgrade", a.Key)
	case policy.DiagnosesOnly(rem):
		return a.Refuse(DiagnoseOnly, "plan %s is not approved. %s", rem.Status.PlanID, rem.Status.Message)
	case policy.HasEnded(rem):
		return a.Refuse(EndedBadly, "plan %s ended as %s: %s", rem.Status.PlanID, rem.Status.Phase, rem.Status.Message)
	case rem.Status.Phase != v1alpha1.PhaseRunning && (rem.Spec.Abort || rem.DeletionTimestamp != nil):
		return a.Refuse(BeingAborted, "plan %s is being aborted", rem.Status.PlanID)
	case a.Plan().Blocked():
		return a.Refuse(PlanBlocked, "plan %s is blocked", a.Plan().PlanID)
	case a.Successor != nil && a.Named != nil:
		return a.Refuse(Replaced, "plan %s replaces plan %s", a.Successor.PlanID, rem.Status.PlanID)
	case a.Plan().Goal() == v1alpha1.GoalRestore && a.Unseen && a.Named == nil:
		// A user who says yes in advance expects a repair, and may not know that somebody has asked for a restore.
		return a.Refuse(UnexpectedRestore, "not approved: plan %s is not a repair. It puts back the old data of backup claim %s", a.Plan().PlanID, a.Plan().Restore)
	}
	return nil
}

// WhyNotAbort returns a Refusal if the release has no plan that could still be stopped.
func WhyNotAbort(of *Subject) error {
	switch rem := of.Chosen(); {
	case rem == nil:
		return of.Refuse(NoPlan, "HelmRelease %s has no plan to abort", of.Key)
	case policy.HasEnded(rem):
		return of.Refuse(Closed, "there is nothing to abort: plan %s has ended as %s", rem.Status.PlanID, rem.Status.Phase)
	}
	return nil
}

// Choose makes the plan with that ID the chosen one, or refuses if the release has no such plan. It does nothing for "".
func (s *Subject) Choose(planID string) error {
	switch rem, current := s.WithPlan(planID), s.Current(); {
	case planID == "":
	case s.Named != nil && s.Named.Status.PlanID != planID:
		return s.Refuse(OtherPlan, "%s is the Remediation of plan %s, not of plan %s", s.Named.Name, s.Named.Status.PlanID, planID)
	case rem != nil:
		s.Named = rem
	case s.IsOpen(current) && current.Status.Phase == v1alpha1.PhaseBlocked:
		return s.Refuse(OtherPlan, "HelmRelease %s has no plan %s, and nothing was changed. Its plan is %s, which is Blocked. "+
			"If you have removed the cause, the controller will notice within 5 minutes, or at once if you run: %s",
			s.Key, planID, current.Status.PlanID, policy.RetryCommand(current))
	case s.IsOpen(current) && current.Status.PlanID != "":
		return s.Refuse(OtherPlan, "HelmRelease %s has no plan %s, and nothing was changed. Its plan is %s", s.Key, planID, current.Status.PlanID)
	default:
		return s.Refuse(NoPlan, "HelmRelease %s has no plan %s, and nothing was changed. If the controller has yet to make it, try again", s.Key, planID)
	}
	return nil
}

// NeedsApproval tells a plan that waits for a person from one that is allowed and waits for something else.
func (s *Subject) NeedsApproval(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase == v1alpha1.PhaseAwaitingApproval && !policy.DiagnosesOnly(rem) && s.MayStart(rem, time.Now()).NeedsApproval()
}

// RunsAlready reports whether the chosen plan runs and needs no approval. A stuck plan may be waiting for one that somebody has removed.
func (s *Subject) RunsAlready() bool {
	rem := s.Chosen()
	return rem != nil && rem.Status.Phase == v1alpha1.PhaseRunning && (!policy.IsStuck(rem) || policy.Approves(s.Release, rem.Status.PlanID))
}

// HasEnded reports whether there is nothing more to wait for. A Blocked plan counts, unless it is about to be aborted.
func HasEnded(rem *v1alpha1.Remediation) bool {
	return policy.HasEnded(rem) || rem.Status.Phase == v1alpha1.PhaseBlocked && !rem.Spec.Abort
}

// Outcome is the error for a plan that has not ended as the user wanted.
type Outcome string

// These are the outcomes. TooLate is that of an abort which has not put everything back.
const (
	Blocked    Outcome = "blocked"
	Failed     Outcome = "failed"
	Aborted    Outcome = "aborted"
	Superseded Outcome = "superseded"
	TooLate    Outcome = "past its point of no return"
)

func (o Outcome) Error() string { return "the plan is " + string(o) }

// OutcomeOf returns nil for a plan that has succeeded. A plan that has not ended, such as a stuck one, counts as Failed.
func OutcomeOf(rem *v1alpha1.Remediation) error {
	switch rem.Status.Phase {
	case v1alpha1.PhaseSucceeded:
		return nil
	case v1alpha1.PhaseBlocked:
		return Blocked
	case v1alpha1.PhaseAborted:
		return Aborted
	case v1alpha1.PhaseSuperseded:
		return Superseded
	}
	return Failed
}

// OutcomeOfAbort returns nil only if the plan was aborted and none of its changes remains.
func OutcomeOfAbort(rem *v1alpha1.Remediation) error {
	switch phase := rem.Status.Phase; {
	case phase == v1alpha1.PhaseSucceeded, phase == v1alpha1.PhaseAborted && policy.HasChangedSomething(&rem.Status):
		return TooLate
	case phase == v1alpha1.PhaseAborted:
		return nil
	}
	return OutcomeOf(rem)
}
