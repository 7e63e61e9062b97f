package volume

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// A vacant claim is one that is gone, or has no volume. A restore then has nothing to fence and nothing to keep.

// HasVolume reports whether a claim names a volume that exists and is meant for it. The claim's phase may lag behind that.
func HasVolume(ctx context.Context, volumes client.Reader, claim *corev1.PersistentVolumeClaim) (bool, error) {
	if claim.Spec.VolumeName == "" {
		return false, nil
	}
	volume := &corev1.PersistentVolume{}
	found, err := kube.Find(ctx, volumes, "", claim.Spec.VolumeName, volume)
	if ref := volume.Spec.ClaimRef; found && (ref == nil || ref.UID == "" && ref.Namespace == claim.Namespace && ref.Name == claim.Name) {
		// The volume controller is about to bind the two.
		return true, nil
	}
	return refersTo(volume, claim), err
}

// vacant returns the claim, or nil if it is gone. It fails if the claim may hold data by now, since no backup would keep that data.
func (c *Claim) vacant(ctx context.Context, env *step.Env) (*kube.Object, error) {
	live, err := c.Get(ctx, env.Client)
	if live == nil {
		return nil, err
	}
	if live.GetUID() != c.UID {
		return nil, step.Failf("somebody else has created %s since the plan was made. Ask for the restore again", c)
	}
	if !env.Owner.Owns(live) && (c.StatefulSet == "" || live.GetLabels()[kube.NameLabel] != "") {
		return nil, step.Failf("%s is not labelled as this release's", c)
	}
	if has, err := HasVolume(ctx, env.Own, kube.As[corev1.PersistentVolumeClaim](live)); err != nil {
		return nil, err
	} else if has {
		return nil, step.Failf("%s has got a volume since the plan was made. Ask for the restore again, and the new plan will keep that volume in a backup claim", c)
	}
	return live, nil
}

// CheckVacant checks that the cut-over can succeed, before any consumer is stopped or the claim is deleted.
func (m Move) CheckVacant(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := m.vacant(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if live == nil {
		live = m.Target
	} else if finalizer := ForeignFinalizer(live); finalizer != "" {
		return step.Result{}, step.Failf("the finalizer %s would keep %s from being replaced", finalizer, m)
	}
	if _, err := m.CheckHelpers(ctx, env, false); err != nil {
		return step.Result{}, err
	}
	return step.SkipUnless(Handling.Accepted(ctx, env.Client, m.successor(live, env), live))
}

// CutOverVacant is CutOver for a vacant claim.
func (m Move) CutOverVacant(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := m.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, step.Unsure(err)
	}
	if live != nil && m.isOnNewVolume(live) {
		return step.Done("Created %s on volume %s", m, m.Note.New)
	}
	volume, err := m.ours(ctx, env, m.Note.New)
	if err != nil {
		return step.Result{}, err
	}
	if live, err = m.vacant(ctx, env); err != nil {
		return step.Result{}, err
	}
	// The volume is reserved only after the old claim has gone, since a Pending claim would take it even while being deleted.
	if live != nil {
		if live.GetDeletionTimestamp() == nil {
			if err := Handling.Remove(ctx, env, m.String(), live); err != nil {
				return step.Result{}, err
			}
		}
		return step.Wait("the old claim %s to go", m.Name)
	}
	if result, err := m.replaceClaim(ctx, env, volume, nil); !result.Done {
		return result, err
	}
	return step.Done("Created %s on volume %s", m, m.Note.New)
}

// predecessor returns the claim as it was when we deleted it, or nil. For a claim that was gone already, it returns the one in the plan.
func (m Move) predecessor(ctx context.Context, env *step.Env) (*kube.Object, error) {
	snapshot, err := replace.Snapshot(ctx, env, m.Ref, m.String())
	switch {
	case len(snapshot) > 0:
		return snapshot[0], err
	case m.Vacant && err == nil:
		return m.Target, nil
	}
	return nil, err
}
