package controller

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// errorRefresh paces the writes of an error whose words differ each time, since each write causes another pass.
const errorRefresh = 10 * time.Second

// showError puts the error that has ended a pass into the status of the plan that it holds up.
func (p *pass) showError(ctx context.Context, cause error) {
	if errors.Is(cause, errConnecting) {
		cause = p.memo.connection.failure()
	}
	current := p.Current()
	if cause == nil || apierrors.IsConflict(cause) || ctx.Err() != nil || current == nil || !p.inCharge || p.Clock.Since(p.memo.errorShownAt) < errorRefresh {
		return
	}
	if current.Status.Phase != v1alpha1.PhaseRunning && (p.Release == nil || policy.ConsentTo(p.Release, &current.Status.Plan) == "") {
		// It is a person that this plan waits for.
		return
	}
	// The status in memory may have changes that were not saved, and must not be.
	rem := &v1alpha1.Remediation{}
	found, err := kube.Find(ctx, p.client, p.key.Namespace, current.Name, rem)
	text := kube.Shorten(cause.Error(), 600)
	if status := &rem.Status; found && rem.ResourceVersion == current.ResourceVersion && status.Phase != "" && !status.Phase.Finished() && status.Error != text {
		j := p.journalOf(rem)
		if step.IsFinal(cause) {
			j.Event(ctx, "error/"+text, corev1.EventTypeWarning, v1alpha1.ReasonPlanWaiting, "Plan "+status.PlanID+" is held up, and keeps trying: "+text)
		}
		status.Message, status.Error = status.Message+heldUp+text, text
		p.memo.errorShownAt, err = p.Clock.Now(), j.Save(ctx)
	}
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot put an error into the plan's status")
	}
}

// heldUp joins a plan's message and the error that holds it up.
const heldUp = ". An error holds the plan up: "

// clearError leaves it to showError to bring back an error that lasts.
func clearError(status *v1alpha1.RemediationStatus) {
	if status.Error != "" {
		status.Message, _, _ = strings.Cut(status.Message, heldUp)
		status.Error = ""
	}
}

// failure says why the cluster has not answered, if it has not.
func (c *connection) failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		return nil
	}
	return fmt.Errorf("the release's cluster does not answer: %w", c.err)
}
