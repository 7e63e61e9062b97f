package plans

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// NothingToRetry is the reason for which a plan that has neither ended badly nor is Blocked is not tried again.
const NothingToRetry Reason = "NothingToRetry"

// ChooseForRetry makes the plan that is to be tried again the chosen one. Without an ID, that is the last failure
// for the goal of the release's current plan, or else that plan.
func (s *Subject) ChooseForRetry(planID string) error {
	if err := s.Choose(planID); err != nil {
		return err
	}
	var failures []*v1alpha1.Remediation
	if rem := s.Chosen(); rem != nil {
		failures = s.Failures(rem.Status.Goal())
		if len(failures) == 0 && s.Named == nil && !policy.IsBackground(&rem.Status.Plan) && rem.Status.Phase != v1alpha1.PhaseBlocked {
			// A failed restore holds back the repair of an upgrade, and the other way round.
			failures = append(s.Failures(v1alpha1.GoalUpgrade), s.Failures(v1alpha1.GoalRestore)...)
		}
	}
	if s.Named == nil && len(failures) > 0 {
		s.Named = failures[len(failures)-1]
	}
	return whyNotRetry(s, failures)
}

func whyNotRetry(of *Subject, failures []*v1alpha1.Remediation) error {
	switch rem, running := of.Chosen(), of.Running(); {
	case of.Release == nil:
		return of.Refuse(ReleaseGone, "HelmRelease %s has been deleted", of.Key)
	case running != nil:
		return of.Refuse(NothingToRetry, "there is nothing to retry: plan %s is still running", running.Status.PlanID)
	case rem == nil:
		return of.Refuse(NoPlan, "HelmRelease %s has no plan to retry", of.Key)
	case rem.Status.Installation != nil && rem.Status.Installation.DiagnoseOnly:
		return of.Refuse(DiagnoseOnly, "plan %s is not retried, because its controller has --diagnose-only", rem.Status.PlanID)
	case len(failures) > 0 && of.BlocksStandingConsent(rem) && failures[len(failures)-1].Name != rem.Name:
		return of.Refuse(OtherPlan, "plan %s is not retried, because plan %s has gone wrong since", rem.Status.PlanID, failures[len(failures)-1].Status.PlanID)
	case of.BlocksStandingConsent(rem), rem.Status.Phase == v1alpha1.PhaseBlocked,
		policy.IsAwaitingApproval(rem) && policy.HasAbortMarkFor(of.Release, &rem.Status.Plan):
		return nil
	case policy.IsAwaitingApproval(rem):
		return of.Refuse(NothingToRetry, "there is nothing to retry: plan %s is AwaitingApproval. %s", rem.Status.PlanID, rem.Status.Message)
	case rem.Status.Retried:
		return of.Refuse(NothingToRetry, "plan %s has been retried already", rem.Status.PlanID)
	default:
		return of.Refuse(NothingToRetry, "there is nothing to retry: plan %s is %s", rem.Status.PlanID, rem.Status.Phase)
	}
}

// Retry asks the controller to try the chosen plan again, and returns the release once the controller has looked at it.
func (c *Client) Retry(ctx context.Context, of *Subject) (now *Subject, _ error) {
	planID := of.Chosen().Status.PlanID
	annotations := map[string]any{v1alpha1.RetryAnnotation: planID}
	if policy.HasAbortMarkFor(of.Release, &of.Chosen().Status.Plan) {
		annotations[v1alpha1.AbortedAnnotation] = nil
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": annotations}})
	if err != nil {
		return nil, err
	}
	if err := c.Kube.Patch(ctx, of.Release, client.RawPatch(types.MergePatchType, patch), client.FieldOwner(policy.ApprovalManager)); err != nil {
		return nil, err
	}
	err = c.Await(ctx, of.Key, c.Patience, func(read *Subject) (bool, error) {
		now = read
		return policy.RetryRequest(now.Release) != planID, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, of.Refuse(Changed, "the controller has made no new plan in %s, and the request stays on the HelmRelease. "+
			"Flux may be in the middle of an attempt, or the controller may be down or older than this program", c.Patience)
	} else if err != nil {
		return nil, fmt.Errorf("another attempt is permitted, but its plan cannot be read: %w", err)
	}
	// A plan that takes the name of a Superseded one is written a moment later.
	_ = c.Await(ctx, of.Key, c.Patience/8, func(read *Subject) (bool, error) {
		now = read
		return now.AttemptAfter(of) != nil || !now.IsFailing(), nil
	})
	return now, nil
}

// AttemptAfter returns the plan that the release has now, unless that had ended when the release was read before.
func (s *Subject) AttemptAfter(before *Subject) *v1alpha1.Remediation {
	var found *v1alpha1.Remediation
	for _, rem := range s.Remediations {
		old := before.WithPlan(rem.Status.PlanID)
		known := old != nil && old.UID == rem.UID && policy.HasEnded(old)
		if !known && rem.Status.Phase != "" && (rem.Status.Phase != v1alpha1.PhaseSuperseded || policy.IsSetAside(rem)) {
			found = rem
		}
	}
	return found
}
