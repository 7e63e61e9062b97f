package volume

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// withdraw orphan-deletes a StatefulSet, and deletes those of its pods that mount the group's claims.
func (s stopping) withdraw(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := s.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, err
	}
	if live != nil {
		if !env.Owner.Owns(live) {
			return step.Result{}, step.Failf("%s is not labelled as this release's", s)
		}
		if live.GetDeletionTimestamp() == nil {
			if err := s.remember(ctx, env, "orphaned"); err != nil {
				return step.Result{}, err
			}
			if err := replace.Remove(ctx, env, s.key(), true, live); err != nil {
				return step.Result{}, err
			}
		}
		return step.Wait("%s to let go of its pods", s)
	}
	pods, err := podsMounting(ctx, env.Client, s.group.namespace(), s.group.names()...)
	if err != nil {
		return step.Result{}, err
	}
	for _, pod := range pods {
		if s.made(&pod) && metav1.GetControllerOf(&pod) == nil {
			if err := step.Delete(ctx, env.Client, &pod); err != nil {
				return step.Result{}, err
			}
		}
	}
	return step.Done("Orphan-deleted %s and deleted its pods that mount %s. Its other pods keep running", s, s.group.name())
}

func (s stopping) reinstate(ctx context.Context, env *step.Env) (step.Result, error) {
	snapshot, err := s.Snapshot(ctx, env, s.key())
	if len(snapshot) == 0 {
		return step.Result{Done: err == nil}, err
	}
	live, err := s.Get(ctx, env.Client)
	switch {
	case err != nil:
		return step.Result{}, err
	case live != nil && live.GetDeletionTimestamp() != nil:
		return step.Wait("%s to let go of its pods", s)
	case live != nil && (live.GetUID() == snapshot[0].GetUID() || !env.Owner.Owns(live)):
		return step.Skip()
	case !env.Owner.Owns(snapshot[0]):
		return step.Result{}, step.Failf("the snapshot of %s is not labelled as this release's", s)
	case live == nil:
		if live, err = replace.Create(ctx, env, snapshot[0]); err != nil {
			return step.Result{}, err
		}
	}
	if err := replace.RestoreManagers(ctx, env, live, snapshot[0]); err != nil {
		return step.Result{}, err
	}
	return step.Done("Created %s again", s)
}
