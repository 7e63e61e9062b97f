package record

import (
	"context"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// ErrorRefresh paces the writes of an error whose words differ each time, since each write causes another pass.
const ErrorRefresh = 10 * time.Second

// HeldUp joins a plan's message and the error that holds it up.
const HeldUp = ". An error holds the plan up: "

// ShowError puts the error that has ended a pass into the status of the plan that it holds up.
func (s *Store) ShowError(ctx context.Context, cause error) {
	p := s.pass
	current := p.Current()
	if cause == nil || apierrors.IsConflict(cause) || ctx.Err() != nil || current == nil || p.Clock.Since(s.memory.errorShownAt) < ErrorRefresh {
		return
	}
	if current.Status.Phase != v1alpha1.PhaseRunning && (p.Release == nil || policy.ConsentTo(p.Release, &current.Status.Plan) == "") {
		// This plan waits for a person, and not for the error to pass.
		return
	}
	// The status in memory may have changes that must not be saved, so it is read again.
	rem := &v1alpha1.Remediation{}
	found, err := kube.Find(ctx, p.Client, p.Key.Namespace, current.Name, rem)
	text := kube.Shorten(cause.Error(), 600)
	if status := &rem.Status; found && rem.ResourceVersion == current.ResourceVersion && status.Phase != "" && !status.Phase.Finished() && status.Error != text {
		r := s.Open(rem)
		if step.IsFinal(cause) {
			r.Emit(ctx, event.Warning(v1alpha1.ReasonPlanWaiting, "Plan %s is held up, and keeps trying: %s", status.PlanID, text).For("error/"+text))
		}
		status.Message, status.Error = status.Message+HeldUp+text, text
		s.memory.errorShownAt = p.Clock.Now()
		err = r.Save(ctx)
	}
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot put an error into the plan's status")
	}
}

// clearError takes the error out of a status. ShowError brings back one that lasts.
func clearError(status *v1alpha1.RemediationStatus) {
	if status.Error != "" {
		status.Message, _, _ = strings.Cut(status.Message, HeldUp)
		status.Error = ""
	}
}
