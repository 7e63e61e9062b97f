package step

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
)

// key returns an event key that is unique to this run of a step.
func (r *Runner) key(i int) string {
	return fmt.Sprintf("%s/%s/%d", r.record(i).State, r.steps[i].ID, r.status.Run.Retreats)
}

// report writes the event of a step that has ended.
func (r *Runner) report(ctx context.Context, i int, back bool) {
	record := r.record(i)
	e := event.Normal(r.steps[i].Report.Reason, "%s", record.Message).For(r.key(i))
	switch {
	case record.Message == "":
		return
	case record.Left:
		e.Type, e.Reason = corev1.EventTypeWarning, v1alpha1.ReasonLeftAlone
	case back:
		e.Reason = v1alpha1.ReasonPutBack
	case !r.steps[i].Report.Visibility.inEvents():
		r.Env.Emit(ctx, e.AsDetail())
		r.summarise(ctx, i)
		return
	}
	r.Env.Emit(ctx, e)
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
	r.Env.Emit(ctx, event.Normal(r.steps[i].Report.Reason, format, strings.Join(names, ", ")).For("tally/"+r.key(i)))
}

func (r *Runner) reportGoingBack(ctx context.Context) {
	run := r.status.Run
	if run.Stop != nil {
		// A plan that only waits for its window has nothing to put back but its locks.
		if run.Stop.Phase != v1alpha1.PhaseAwaitingApproval {
			r.Env.Emit(ctx, event.Normal(v1alpha1.ReasonPuttingBack, "Putting things back: %s", run.Stop.Cause).WarnIf(run.Stop.Phase != v1alpha1.PhaseSuperseded).For("back"))
		}
		return
	}
	r.Env.Emit(ctx, event.Warning(v1alpha1.ReasonPostponed,
		"Going back some steps, to try again later: %s", run.Retreat.Cause).For(fmt.Sprint("retreat/", run.Retreats)))
}
