package step

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// key returns an event key that is unique to this run of a step.
func (r *Runner) key(i int) string {
	return fmt.Sprintf("%s/%s/%d", r.record(i).State, r.steps[i].ID, r.status.Run.Retreats)
}

// report writes the event of a step that has ended.
func (r *Runner) report(ctx context.Context, i int, back bool) {
	record := r.record(i)
	eventType, reason := corev1.EventTypeNormal, r.steps[i].Report.Reason
	switch {
	case record.Message == "":
		return
	case record.Left:
		eventType, reason = corev1.EventTypeWarning, v1alpha1.ReasonLeftAlone
	case back:
		reason = v1alpha1.ReasonPutBack
	case !r.steps[i].Report.Visibility.inEvents():
		r.Env.Detail(ctx, r.key(i), reason, record.Message)
		r.summarise(ctx, i)
		return
	}
	r.Env.Event(ctx, r.key(i), eventType, reason, record.Message)
}

// summarise writes a Summary's event, once the last of the steps that share it has ended.
func (r *Runner) summarise(ctx context.Context, i int) {
	format := r.steps[i].Report.Summary.Format
	if format == "" {
		return
	}
	var names []string
	for k, s := range r.steps {
		switch record := r.record(k); {
		case s.Report.Summary.Format != format, record.Left:
		case record.State == v1alpha1.StepDone:
			names = append(names, s.Report.Summary.Name)
		case r.status.Run.Stop == nil || r.committed(s.Unit):
			return
		}
	}
	r.Env.Event(ctx, "tally/"+r.key(i), corev1.EventTypeNormal, r.steps[i].Report.Reason, fmt.Sprintf(format, strings.Join(names, ", ")))
}

func (r *Runner) reportGoingBack(ctx context.Context) {
	run := r.status.Run
	if run.Stop != nil {
		r.Env.Event(ctx, "back", corev1.EventTypeWarning, v1alpha1.ReasonPuttingBack, "Putting things back: "+run.Stop.Cause)
		return
	}
	r.Env.Event(ctx, fmt.Sprint("retreat/", run.Retreats), corev1.EventTypeWarning, v1alpha1.ReasonPostponed,
		"Going back some steps, to try again later: "+run.Retreat.Cause)
}
