package controller

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// windowRecheck is how often a plan that waits for its window looks whether it is still wanted.
const windowRecheck = time.Minute

// gate lets a running plan disrupt its application. While it waits for its window, it leaves its slot to others.
func (j *journal) gate(ctx context.Context) (why string, again time.Duration, err error) {
	run := j.rem.Status.Run
	if closed := policy.ClosedAt(j.Release, j.Clock.Now()); closed.Why != "" {
		run.AwaitsWindow = true
		j.freeSlot()
		j.tellWaiting(ctx, closed.Until.IsZero(), "Plan %s waits with the application running: %s", closed.Why)
		return closed.Why, j.untilOpen(closed), nil
	}
	if run.AwaitsWindow {
		if why, err := j.takeSlot(ctx); why != "" || err != nil {
			return why, slotRecheck, err
		}
	}
	if run.AwaitsWindow = false; movesData(&j.rem.Status) {
		j.lull.begin(j.key, j.Clock.Now())
	}
	return "", 0, nil
}

func (j *journal) untilOpen(closed policy.Closed) time.Duration {
	if closed.Until.IsZero() {
		return windowRecheck
	}
	return min(j.until(closed.Until), windowRecheck)
}

// tellWaiting takes a format for the plan's ID and for why it waits.
func (j *journal) tellWaiting(ctx context.Context, needsPerson bool, format, why string) {
	message := fmt.Sprintf(format, j.rem.Status.PlanID, why)
	j.Event(ctx, message, typeFor(needsPerson), v1alpha1.ReasonPlanWaiting, message)
}

func typeFor(needsPerson bool) string {
	if needsPerson {
		return corev1.EventTypeWarning
	}
	return corev1.EventTypeNormal
}
