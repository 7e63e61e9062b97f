package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/client-go/util/retry"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// Restore asks the controller to restore one backup claim. The request is an annotation on the HelmRelease that names the plan
// which the user was shown. The controller either runs that plan, or records its own as a proposal and drops the request.
type Restore struct {
	*plans.Subject
	Plans *plans.Client
	// Backup is the backup claim's namespace/name.
	Backup string
}

// IsProposal reports whether the controller has only recorded its plan, and has dropped the request.
func IsProposal(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase == v1alpha1.PhaseSuperseded && rem.Status.Run == nil
}

// IsRequested reports whether somebody has asked for this restore already, and its plan waits.
func (r *Restore) IsRequested() bool {
	rem := r.Current()
	return r.Release != nil && policy.RestoreRequest(r.Release) == r.Backup && r.IsOpen(rem) && rem.Status.Restore == r.Backup && r.Running() == nil
}

// Plan returns the controller's proposal with that ID if there is one. Otherwise it plans with the user's own rights.
func (r *Restore) Plan(ctx context.Context, planID string) (*v1alpha1.Plan, error) {
	if rem := r.WithPlan(planID); rem != nil && rem.Status.Restore == r.Backup && IsProposal(rem) && !rem.Status.Blocked() {
		return &rem.Status.Plan, nil
	}
	own, err := r.Plans.Inspector.Restore(ctx, r.Release, r.Backup)
	if err != nil {
		return nil, err
	}
	return &own.Summary, nil
}

// Request asks for a plan and approves it in one write, so that nothing is left half done whenever this program ends.
// Without a plan, it asks only for the controller's proposal. It returns the controller's Remediation.
func (r *Restore) Request(ctx context.Context, plan *v1alpha1.Plan) (*v1alpha1.Remediation, error) {
	request := policy.PinnedRestoreRequest(r.Backup, plan)
	if err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		// The release may have changed while the user was reading.
		if r.Subject, err = r.Plans.Read(ctx, r.Key); err != nil {
			return err
		}
		if err := WhyNotRestore(r.Subject); err != nil {
			return err
		}
		return r.Plans.Annotate(ctx, r.Release, cmp.Or(plan, &v1alpha1.Plan{}).PlanID, request)
	}); err != nil {
		return nil, err
	}
	rem, err := r.awaitAnswer(ctx, request)
	if err == nil && policy.DiagnosesOnly(rem) {
		err = plans.WhyNotApprove(plans.Approval{Subject: r.About(rem)})
	}
	if err != nil || plan == nil || IsProposal(rem) {
		return rem, errors.Join(err, r.takeBack(ctx, request))
	}
	return rem, nil
}

func (r *Restore) awaitAnswer(ctx context.Context, request string) (rem *v1alpha1.Remediation, err error) {
	isNew := func(rem *v1alpha1.Remediation) bool {
		return rem.Status.Restore == r.Backup && rem.Status.Phase != "" && !slices.ContainsFunc(r.Remediations, func(old *v1alpha1.Remediation) bool {
			return old.UID == rem.UID && (old.Status.Phase.Finished() || old.ResourceVersion == rem.ResourceVersion)
		})
	}
	// No answer is missed, because the controller writes its plan before it drops a request, and Await reads the release first.
	err = r.Plans.Await(ctx, r.Key, r.Plans.Patience, func(now *plans.Subject) (bool, error) {
		if i := slices.IndexFunc(now.Remediations, isNew); i >= 0 {
			rem = now.Remediations[i]
		} else if now.Release == nil || now.Release.Annotations[v1alpha1.RestoreAnnotation] != request {
			return false, now.Refuse(RequestDropped, "the request to restore was dropped, and nothing has started")
		}
		return rem != nil, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the controller has made no plan in %s. Check that it is running, and that it is not older than this program", r.Plans.Patience)
	}
	return rem, err
}

// takeBack removes this command's request, unless somebody has replaced it or its plan has started.
func (r *Restore) takeBack(ctx context.Context, request string) (started error) {
	if err := r.Plans.Edit(ctx, r.Key, func(now *plans.Subject) {
		switch running := now.Running(); {
		case now.Release.Annotations[v1alpha1.RestoreAnnotation] != request:
		case running != nil && running.Status.Restore == r.Backup:
			started = fmt.Errorf("plan %s has started after all, and goes on", running.Status.PlanID)
		default:
			policy.Restore{}.DropRequest(now.Release)
		}
	}); err != nil {
		return fmt.Errorf("the request to restore may still be on the HelmRelease: %w", err)
	}
	return started
}
