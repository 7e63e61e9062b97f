package replace

import (
	"context"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Recreate returns the step that deletes the object and creates its repaired copy.
func (r Replacement) Recreate(notes *step.Notes) step.Step {
	s := step.Step{
		ID: "recreate/" + r.ID(), Title: "Recreate " + r.String(), Report: step.Report{Reason: v1alpha1.ReasonReplaced},
		Stage: step.Replace, Effect: step.Disruptive, Do: r.recreate, Watch: []kube.Ref{r.Ref},
	}
	s.Undo = undoing{r, step.Note[undoNote](notes, s.ID)}.putBack
	if dependents := r.dependents(); dependents != nil {
		s.Watch = append(s.Watch, dependents.Members())
	}
	return s
}

func (r Replacement) recreate(ctx context.Context, env *step.Env) (step.Result, error) {
	live, snapshot, err := Read(ctx, env, r.Ref, r.String())
	if err != nil {
		return step.Result{}, err
	}
	if live != nil && live.GetUID() == r.UID && live.GetDeletionTimestamp() == nil {
		if snapshot, err = r.remove(ctx, env, live); err != nil {
			return step.Result{}, err
		}
		if live, err = r.afterDelete(ctx, env, live); err != nil {
			return step.Result{}, err
		}
	}
	switch {
	case len(snapshot) == 0:
		return step.Result{}, step.Failf("somebody else has deleted or replaced %s, or deleted its snapshot", r)
	case live != nil && live.GetUID() != r.UID && !hasPlanMark(env, live):
		return step.Result{}, step.Failf("somebody else has created %s again", r)
	}
	if result, err := r.createOnceGone(ctx, env, live, r.Marked(snapshot[0], env.Status.PlanID), snapshot[1:]); !result.Done {
		return result, err
	}
	return step.Done("Recreated %s with the new %s", r, strings.Join(r.Fields, ", "))
}

func (r Replacement) remove(ctx context.Context, env *step.Env, live *kube.Object) ([]*kube.Object, error) {
	if !env.Owner.Owns(live) {
		return nil, step.Failf("%s is not labelled as this release's", r)
	}
	if why := r.mustKeep(live); why != "" {
		return nil, step.Failf("%s must stay: %s", r, why)
	}
	repaired := r.Marked(live, env.Status.PlanID)
	if err := r.Prove(ctx, env.Client, repaired, live); err != nil {
		return nil, err
	}
	members, err := r.members(ctx, env, live, repaired)
	if err != nil {
		return nil, err
	}
	snapshot := append([]*kube.Object{live}, members...)
	return snapshot, r.Remove(ctx, env, r.String(), snapshot...)
}

func (r Replacement) members(ctx context.Context, env *step.Env, live, next *kube.Object) ([]*kube.Object, error) {
	if dependents := r.dependents(); dependents != nil {
		return dependents.List(ctx, env, live, next)
	}
	return nil, nil
}

// afterDelete returns the object that has the name after a delete, or nil.
func (r Replacement) afterDelete(ctx context.Context, env *step.Env, deleted *kube.Object) (*kube.Object, error) {
	if r.Cascade && len(deleted.GetFinalizers()) == 0 {
		// The object has gone at once, and reading it again would only keep it absent for longer.
		return nil, nil
	}
	return r.Get(ctx, env.Client)
}

// createOnceGone creates want as soon as the name is free. It ends both a replacement and its undo.
func (r Replacement) createOnceGone(ctx context.Context, env *step.Env, live, want *kube.Object, members []*kube.Object) (step.Result, error) {
	if live != nil && live.GetDeletionTimestamp() != nil {
		return WaitGone(live)
	}
	if live == nil {
		if dependents := r.dependents(); dependents != nil {
			if result, err := dependents.Fit(ctx, env, want, members); !result.Done {
				return result, err
			}
		}
		var err error
		if live, err = r.Create(ctx, env, want); err != nil {
			return step.Result{}, err
		}
	}
	return step.SkipUnless(RestoreManagers(ctx, env, live, want))
}
