package controller

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// inputsRecheck is how often a plan that is allowed looks again at what Flux would attempt, which no watch shows.
const inputsRecheck = 5 * time.Second

// allowedBut begins the message of a plan that waits for something other than consent.
const allowedBut = "Allowed, but waiting: "

// diagnosesOnly is said of every plan that could run, where the controller runs none.
const diagnosesOnly = "The controller has --diagnose-only, so no approval starts it."

// DiagnosesOnly reports whether a plan is of such a controller.
func DiagnosesOnly(rem *v1alpha1.Remediation) bool {
	return strings.HasPrefix(rem.Status.Message, diagnosesOnly)
}

// startIfAllowed starts the plan, or says what it waits for.
func (j *journal) startIfAllowed(ctx context.Context) error {
	status := &j.rem.Status
	status.Phase = v1alpha1.PhaseAwaitingApproval
	if j.DiagnoseOnly {
		status.Message = diagnosesOnly
		return j.Save(ctx)
	}
	if err := j.secureConsent(ctx); err != nil {
		return err
	}
	verdict := j.MayStart(j.rem, j.Clock.Now())
	if verdict.Reason == policy.NoConsent {
		switch {
		case strings.HasPrefix(status.Message, allowedBut):
			j.Event(ctx, "withdrawn/"+j.Release.ResourceVersion, corev1.EventTypeWarning, v1alpha1.ReasonPlanWaiting,
				"Plan "+status.PlanID+" waits for an approval again: its consent was withdrawn")
		case j.Release.Annotations[v1alpha1.AllowAnnotation] != "" && status.Restore == "":
			j.tellWaiting(ctx, true, "Plan %s waits, and nothing is touched: %s", verdict.Message)
		}
		status.Message = "Approve with: " + policy.ApproveCommand(j.Release, status.PlanID)
		return j.Save(ctx)
	}

	why, needsPerson := verdict.Message, verdict.NeedsApproval() || j.Release.Spec.Suspend
	if verdict.Reason == policy.None {
		var err error
		if why, needsPerson, err = j.obstacle(ctx); err != nil {
			return err
		}
		// A pause may have been forgotten.
		j.scheduled = why != "" && !needsPerson && !j.Paused
	}
	if why != "" {
		status.Message = allowedBut + why
		j.tellWaiting(ctx, needsPerson, "Plan %s is allowed, but waits: %s", why)
		return j.Save(ctx)
	}

	shield, err := flux.ShieldFor(ctx, j.client, j.Release)
	if errors.Is(err, flux.ErrApplying) {
		status.Message = allowedBut + err.Error()
		j.lookAgain(time.Second)
		return j.Save(ctx)
	} else if err != nil {
		return err
	}
	if changed, err := j.flagsHaveChanged(ctx); changed || err != nil {
		// The next pass plans under the new ones.
		status.Message = allowedBut + "helm-controller's flags are read again"
		j.lookAgain(0)
		return errors.Join(err, j.Save(ctx))
	}
	approval := policy.ApprovalBy(j.Release, verdict.Consent, j.Clock.Now())
	if approval.User, err = j.approver(ctx); err != nil {
		return err
	}
	pinned := j.rem.DeepCopy()
	if err := kube.Patch(ctx, j.client, pinned, func() { controllerutil.AddFinalizer(pinned, v1alpha1.Finalizer) }); err != nil {
		return err
	}
	j.rem.ObjectMeta = pinned.ObjectMeta
	status.Phase, status.Message = v1alpha1.PhaseRunning, "Suspending the release"
	status.Approval = approval
	status.Run = &v1alpha1.Run{Stage: v1alpha1.StageHolding, HoldGeneration: j.Release.Generation + 1, HoldDigest: flux.Digest(j.Release), Shield: shield}
	if err := j.Save(ctx); err != nil {
		return err
	}
	return j.advance(ctx, j.rem)
}

// obstacle says what keeps a plan from starting that the release alone does not show, or "".
func (j *journal) obstacle(ctx context.Context) (why string, needsPerson bool, err error) {
	if j.Paused {
		return "the controller has --paused, and starts no plan", false, nil
	}
	// A copy can be made ahead of the window. Other plans would only hold the release for nothing.
	if closed := policy.ClosedAt(j.Release, j.Clock.Now()); closed.Why != "" && (closed.Until.IsZero() || !movesData(&j.rem.Status)) {
		j.lookAgain(j.untilOpen(closed))
		return closed.Why, closed.Until.IsZero(), nil
	}
	switch outdated, err := flux.Outdated(ctx, j.client, j.Release); {
	case ctx.Err() != nil:
		return "", false, ctx.Err()
	case err != nil:
		j.lookAgain(inputsRecheck)
		return "it cannot be told whether the change is still wanted: " + kube.Shorten(err.Error(), 300), true, nil
	case outdated != "":
		j.lookAgain(inputsRecheck)
		return fmt.Sprintf("%s. If Flux does not try again by itself: flux reconcile helmrelease %s -n %s", outdated, j.key.Name, j.key.Namespace), true, nil
	}
	why, err = j.takeSlot(ctx)
	return why, false, err
}
