package makeway

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/service"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// removal is an object that makes way for its successors.
type removal struct {
	kube.Ref
	UID        types.UID      `json:"uid"`
	Successors []*kube.Object `json:"heirs"`
}

// freedWithin is how long a webhook's cache or the server's allocator may still know a deleted object.
const freedWithin = 10 * time.Second

// unit has no point of no return. So a plan that stops always puts back what has made way, even if it must finish other units.
const unit = "make-way"

func steps(work json.RawMessage, _ remedy.Setup) ([]step.Step, error) {
	var last []step.Step
	steps, err := remedy.EachItem(work, func(r removal) []step.Step {
		if !mayGo(r.Ref) || slices.Contains(r.Successors, nil) {
			return nil
		}
		// The checks come after all the deletes, since one successor may need several objects to go.
		last = append(last, step.Step{
			ID: "check-heirs/" + r.ID(), Title: "See that " + r.String() + " has made way", Report: step.Report{Visibility: step.Routine},
			Stage: step.Withdraw, Unit: unit, Do: r.awaitFree,
		})
		return []step.Step{{
			ID: "make-way/" + r.ID(), Title: "Delete " + r.String(), Report: step.Report{Reason: v1alpha1.ReasonDeleted},
			Stage: step.Withdraw, Unit: unit, Effect: step.Disruptive, Watch: []kube.Ref{r.Ref}, Do: r.remove, Undo: r.putBack,
		}}
	})
	return append(steps, last...), err
}

func handlingOf(ref kube.Ref) replace.Handling {
	if ref.Is(kube.Services) {
		return service.Handling
	}
	// The probe keeps the object's name, since under another name it would conflict with the live object.
	return replace.Handling{Cascade: true, SameName: true}
}

func proveReturn(ctx context.Context, c client.Client, live *kube.Object) error {
	probe := live.DeepCopy()
	kube.Unset(probe, "globalDefault")
	if err := handlingOf(kube.RefTo(live)).Accepted(ctx, c, probe, live); err != nil {
		return fmt.Errorf("it could not be put back, since it would be refused as it is now: %w", err)
	}
	return nil
}

func (r removal) remove(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := r.Get(ctx, env.Client)
	switch {
	case err != nil:
		return step.Result{}, err
	case live == nil:
		if snapshot, err := env.Snapshot(ctx, r.String()); err != nil {
			return step.Result{}, err
		} else if len(snapshot) == 0 {
			return step.Done("Somebody else has deleted %s, so it is no longer in the way", r)
		}
		return step.Done("Deleted %s, to make way for its successor", r)
	case live.GetUID() != r.UID || !env.Owner.Owns(live):
		return step.Result{}, step.Failf("somebody else has replaced or relabelled %s", r)
	case live.GetDeletionTimestamp() != nil:
		return replace.WaitGone(live)
	case whyProtected(live) != "":
		return step.Result{}, step.Failf("%s must stay: %s", r, whyProtected(live))
	}
	if err := proveReturn(ctx, env.Client, live); err != nil {
		return step.Result{}, err
	}
	if err := handlingOf(r.Ref).Remove(ctx, env, r.String(), live); err != nil {
		return step.Result{}, err
	}
	return r.remove(ctx, env)
}

func (r removal) awaitFree(ctx context.Context, env *step.Env) (step.Result, error) {
	for _, successor := range r.Successors {
		// A successor that exists is dry-run later, with the rest of the release.
		if live, err := kube.RefTo(successor).Get(ctx, env.Client); err != nil {
			return step.Result{}, err
		} else if live != nil {
			continue
		}
		if err := env.Client.Create(ctx, successor.DeepCopy(), client.DryRunAll); err != nil {
			err = fmt.Errorf("%s is still refused: %w", kube.RefTo(successor), err)
			if env.Within("heirs/"+r.ID(), freedWithin) {
				err = step.Unsure(err)
			}
			return step.Result{}, err
		}
	}
	return step.Skip()
}

func (r removal) putBack(ctx context.Context, env *step.Env) (step.Result, error) {
	live, snapshot, err := replace.Read(ctx, env, r.Ref, r.String())
	switch {
	case err != nil:
		return step.Result{}, err
	case live != nil && live.GetDeletionTimestamp() != nil:
		return replace.WaitGone(live)
	case len(snapshot) == 0 && live == nil:
		return step.Leave("%s is missing, and there is no snapshot to put back", r)
	case len(snapshot) == 0 || live != nil && live.GetUID() == r.UID:
		return step.Skip()
	case live != nil && (!env.Owner.Owns(live) || !kube.Same(live, snapshot[0], "spec")):
		return step.Leave("Left %s as it is: somebody else has created it again", r)
	case live == nil:
		if result, err := replace.UnlessUpgraded(ctx, env, r.Ref, replace.Withdrawn, nil); !result.Done || result.Left {
			return result, err
		}
		if live, err = handlingOf(r.Ref).Create(ctx, env, snapshot[0]); step.IsFinal(err) {
			return r.unlessReplaced(ctx, env, err)
		} else if err != nil {
			return step.Result{}, err
		}
	}
	if err := replace.RestoreManagers(ctx, env, live, snapshot[0]); err != nil {
		return step.Result{}, err
	}
	return step.Done("%s is there again", r)
}

// unlessReplaced handles a refusal to put the object back. That is no failure if a successor has taken the object's place.
func (r removal) unlessReplaced(ctx context.Context, env *step.Env, refusal error) (step.Result, error) {
	for _, successor := range r.Successors {
		if live, err := kube.RefTo(successor).Get(ctx, env.Client); err != nil {
			return step.Result{}, err
		} else if live != nil && kube.Contains(kube.Value(live, "spec"), kube.Value(successor, "spec")) {
			return step.Leave("%s stays deleted: Helm has put %s in its place", r, kube.RefTo(successor))
		}
	}
	return step.Result{}, refusal
}
