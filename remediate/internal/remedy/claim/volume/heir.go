package volume

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Heir is the claim that gets another claim's data under a new name.
type Heir struct {
	Name        string                           `json:"name"`
	Labels      map[string]string                `json:"labels,omitempty"`
	Annotations map[string]string                `json:"annotations,omitempty"`
	Spec        corev1.PersistentVolumeClaimSpec `json:"spec"`
	// StatefulSet is set if the chart has the claim only through that StatefulSet's template.
	StatefulSet string `json:"statefulSet,omitempty"`
	// Armed is set if an earlier plan has linked the two names. An undo then leaves them linked.
	Armed bool `json:"armed,omitempty"`
	// InUse is set if a workload uses the new name already, so that a claim of that name can be replaced only in the stop.
	InUse bool `json:"inUse,omitempty"`
	// Inspects is set if a mover can run to prove that such a claim is empty.
	Inspects bool `json:"inspects,omitempty"`
	// Discards is the UID of a claim under the new name whose deletion the release's owner has accepted.
	Discards types.UID `json:"discards,omitempty"`
	// Leaving are the consumers that the chart does not give the new claim.
	Leaving []kube.Ref `json:"leaving,omitempty"`
}

// Claim returns the claim to create, without its volume.
func (h *Heir) Claim(namespace string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: h.Name, Labels: maps.Clone(h.Labels), Annotations: maps.Clone(h.Annotations)},
		Spec:       *h.Spec.DeepCopy(),
	}
}

// Names returns the two names of a claim that has an heir.
func (c *Claim) Names() terms.Move {
	return terms.Move{Namespace: c.Namespace, From: c.Name, To: c.Heir.Name}
}

// Inheritance holds the steps that take a claim's data to its heir.
type Inheritance struct {
	Move
	// ProveEmpty runs a mover on the claim that has the heir's name, and RemoveMover removes that mover.
	ProveEmpty, RemoveMover step.Func
	Progress                *InheritanceNote
}

// InheritanceNote is what those steps have learnt.
type InheritanceNote struct {
	// Empty names the volume that a mover has found empty.
	Empty string `json:"empty,omitempty"`
}

// read returns the link with the volume of that name, and marks that volume if it has no mark yet.
func (h Inheritance) read(ctx context.Context, env *step.Env, name string) (*Link, error) {
	l, err := ReadLink(ctx, env.Cluster, env.Owner, h.Names())
	if err != nil || l.Volume != nil && l.Volume.Name == name {
		return l, err
	}
	if l.Volume, err = findVolume(ctx, env, name); err == nil && l.Volume == nil {
		err = step.Stuckf(v1alpha1.StuckVolumeNotOurs, "volume %q of %s is gone", name, h)
	}
	if err != nil || h.isLinked(env, l.Volume) {
		return l, err
	}
	if name == h.Volume && l.IsHeldBy(l.OldClaim) {
		_, err = h.Original(ctx, env)
	} else {
		err = h.mayWrite(ctx, env, l.Volume)
	}
	if err != nil {
		return nil, err
	}
	if mark := l.Volume.Annotations[v1alpha1.MoveAnnotation]; mark != "" {
		return nil, step.Failf("volume %s of %s is part of another move, %s", name, h, mark)
	}
	// The copy must not lose the protection that the old volume had.
	var policy corev1.PersistentVolumeReclaimPolicy
	if name != h.Volume && h.Note.Policies[h.Volume] == corev1.PersistentVolumeReclaimRetain {
		policy = corev1.PersistentVolumeReclaimRetain
	}
	return l, markMove(ctx, env, l.Volume, moveMark(env.Owner, l.Move), policy)
}

// Keep marks the volume, sets it to Retain, and keeps Helm from deleting the old claim.
func (h Inheritance) Keep(ctx context.Context, env *step.Env) (step.Result, error) {
	original, err := h.Original(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	l, err := h.read(ctx, env, h.Volume)
	if err != nil {
		return step.Result{}, err
	}
	if err := l.Pin(ctx, env, original); err != nil {
		return step.Result{}, err
	}
	return step.Done("Protected %s and its volume %s from Helm, until the move is over", h, h.Volume)
}

// UndoKeep takes the move's marks off the old claim and its volume.
func (h Inheritance) UndoKeep(ctx context.Context, env *step.Env) (step.Result, error) {
	if stays, err := h.staysArmed(ctx, env); stays || err != nil {
		return step.SkipUnless(err)
	}
	l, err := ReadLink(ctx, env.Cluster, env.Owner, h.Names())
	if err != nil {
		return step.Result{}, err
	}
	if err := l.Unpin(ctx, env, l.OldClaim, false); err != nil {
		return step.Result{}, err
	}
	if l.Volume != nil {
		if err := l.Unmark(ctx, env); err != nil {
			return step.Result{}, err
		}
	}
	return step.Done("Took the marks of the move off %s and its volume", h)
}

// staysArmed reports whether an undo must leave the link. If Helm has given a workload the new name meanwhile, that would otherwise start empty.
func (h Inheritance) staysArmed(ctx context.Context, env *step.Env) (bool, error) {
	if h.Heir.Armed || h.Heir.InUse {
		return h.Heir.Armed, nil
	}
	inventory, err := consumer.TakeInventory(ctx, env.Client, h.Namespace)
	return err == nil && len(inventory.Wanting(h.Heir.Name, env.Owner)) > 0, err
}

// ReserveName reserves the new name with a claim for the old volume. That claim stays Pending for as long as the old claim holds the volume.
func (h Inheritance) ReserveName(ctx context.Context, env *step.Env) (step.Result, error) {
	l, err := h.read(ctx, env, h.Volume)
	if err != nil {
		return step.Result{}, err
	}
	if result, err := h.reserve(ctx, env, l); !result.Done {
		return result, err
	}
	return step.Done("Reserved the name %s for the data of %s. No pod can start on it before the data is there", h.Heir.Name, h)
}

// reserve makes the claim under the new name one for the link's volume.
func (h Inheritance) reserve(ctx context.Context, env *step.Env, l *Link) (step.Result, error) {
	live := l.NewClaim
	switch {
	case live == nil:
		l.NewClaim = h.Heir.Claim(h.Namespace)
		l.prepare(l.NewClaim, l.OldClaim, env.Status.PlanID)
		return step.SkipUnless(env.Client.Create(ctx, l.NewClaim))
	case l.Names(live) && (l.IsHeldBy(live) || h.hasMade(env, live) || h.Heir.IsMetBy(live)):
		return step.SkipUnless(l.Pin(ctx, env, live))
	case live.DeletionTimestamp == nil:
		if result, err := h.discard(ctx, env, live); !result.Done {
			return result, err
		}
	}
	result := step.Waiting("the claim that has the name %s to go", live.Name)
	result.Stuck, result.Again = v1alpha1.StuckClaimTaken, touchInterval
	return result, nil
}

// IsMetBy reports whether Helm's update of a live claim to the heir would change nothing that is immutable.
func (h *Heir) IsMetBy(live *corev1.PersistentVolumeClaim) bool {
	return equality.Semantic.DeepDerivative(h.Spec, live.Spec) && slices.Equal(h.Spec.AccessModes, live.Spec.AccessModes)
}

func (h Inheritance) hasMade(env *step.Env, claim *corev1.PersistentVolumeClaim) bool {
	return claim.Annotations[v1alpha1.PlanAnnotation] == env.Status.PlanID && claim.Annotations[v1alpha1.MoveAnnotation] == h.Names().String()
}

// discard deletes a claim that has the new name, once it is proven to hold no data.
func (h Inheritance) discard(ctx context.Context, env *step.Env, live *corev1.PersistentVolumeClaim) (step.Result, error) {
	if labelled := live.Labels[kube.NameLabel] != ""; labelled && !env.Owner.Owns(live) {
		return step.Result{}, step.Failf("claim %s belongs to another release", live.Name)
	}
	pods, err := pvc.PodsMounting(ctx, env.Client, h.Namespace, live.Name)
	if err != nil {
		return step.Result{}, err
	}
	has, err := HasVolume(ctx, env.Own, live)
	if err != nil {
		return step.Result{}, err
	}
	if i := slices.IndexFunc(pods, consumer.MayWrite); i >= 0 {
		return step.Result{}, step.Failf("pod %s has begun to use claim %s", pods[i].Name, live.Name)
	}
	if has && live.UID != h.Heir.Discards && h.Progress.Empty != live.Spec.VolumeName {
		if !h.Heir.Inspects {
			return step.Result{}, step.Failf("claim %s has got a volume since the plan was made, and may hold data", live.Name)
		}
		if result, err := h.ProveEmpty(ctx, env); !result.Done {
			return result, err
		}
		h.Progress.Empty = live.Spec.VolumeName
		if err := env.Save(ctx); err != nil {
			return step.Result{}, err
		}
	}
	if result, err := h.RemoveMover(ctx, env); !result.Done {
		return result, err
	}
	// A claim cannot go while a finished pod names it.
	for _, pod := range pods {
		if pod.Spec.NodeName != "" {
			if err := kube.Delete(ctx, env.Client, &pod); err != nil {
				return step.Result{}, err
			}
		}
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(live)
	if err != nil {
		return step.Result{}, err
	}
	obj := &kube.Object{Object: content}
	obj.SetGroupVersionKind(kube.Claims.GroupVersionKind())
	if h.hasMade(env, live) {
		return step.SkipUnless(Handling.Delete(ctx, env, obj))
	}
	return step.SkipUnless(Handling.Remove(ctx, env, h.Names().New().String(), obj))
}

// UndoReserveName deletes the reserved claim. If that has replaced another claim, it creates an empty one like it.
func (h Inheritance) UndoReserveName(ctx context.Context, env *step.Env) (step.Result, error) {
	if result, err := h.RemoveMover(ctx, env); !result.Done {
		return result, err
	}
	h.Progress.Empty = ""
	switch stays, err := h.staysArmed(ctx, env); {
	case err != nil:
		return step.Result{}, err
	case stays && !h.Heir.Armed:
		return step.Leave("Left the move of %s to claim %s armed: a workload uses the new name by now", h, h.Heir.Name)
	}
	ref := h.Names().New()
	live, err := h.claim(ctx, env, ref.Name)
	if err != nil {
		return step.Result{}, err
	}
	if live != nil && (h.hasMade(env, live) || live.DeletionTimestamp != nil) {
		if has, err := HasVolume(ctx, env.Own, live); err != nil {
			return step.Result{}, err
		} else if has && live.DeletionTimestamp == nil {
			return step.Leave("Kept %s: somebody has given it the volume", ref)
		}
		if err := kube.Delete(ctx, env.Client, live, kube.AsRead(live)); err != nil {
			return step.Result{}, err
		}
		return step.Wait("claim %s to go", ref.Name)
	}
	snapshot, err := replace.Snapshot(ctx, env, ref, ref.String())
	switch {
	case err != nil:
		return step.Result{}, err
	case h.Heir.Armed:
		return h.reserveAgain(ctx, env, live, snapshot)
	case len(snapshot) == 0 || live != nil && live.UID == snapshot[0].GetUID():
		return step.Done("The name %s is not reserved any more", ref.Name)
	case live == nil:
		if err := h.putBack(ctx, env, snapshot[0]); err != nil {
			return step.Result{}, err
		}
	}
	if snapshot[0].GetUID() == h.Heir.Discards {
		return step.Leave("Created %s again, empty: its data was deleted, as the annotation %s allows", ref, v1alpha1.AcceptDeletionAnnotation)
	}
	return step.Done("Created the empty %s again", ref)
}

// reserveAgain puts back the claim of the plan that has armed the move. Helm would take ours over, and get a volume that does not fit it.
func (h Inheritance) reserveAgain(ctx context.Context, env *step.Env, live *corev1.PersistentVolumeClaim, snapshot []*kube.Object) (step.Result, error) {
	if live != nil || len(snapshot) == 0 {
		return step.Skip()
	}
	l, err := h.read(ctx, env, h.Volume)
	if err != nil {
		return step.Result{}, err
	}
	old := kube.As[corev1.PersistentVolumeClaim](snapshot[0])
	claim := (&Heir{Name: h.Heir.Name, Labels: old.Labels, Annotations: old.Annotations, Spec: old.Spec}).Claim(h.Namespace)
	l.prepare(claim, nil, "")
	return step.SkipUnless(env.Client.Create(ctx, claim))
}

func (h Inheritance) putBack(ctx context.Context, env *step.Env, snapshot *kube.Object) error {
	if err := h.CheckOwnership(ctx, env); err != nil {
		return err
	}
	kube.Unset(snapshot, "spec.volumeName")
	created, err := Handling.Create(ctx, env, withoutTransientOwners(snapshot))
	if err != nil {
		return err
	}
	return replace.RestoreManagers(ctx, env, created, snapshot)
}

// CheckHandOver finds out whether anybody has interfered, while going back still takes only one patch.
func (h Inheritance) CheckHandOver(ctx context.Context, env *step.Env) (step.Result, error) {
	l, err := h.read(ctx, env, h.Volume)
	if err == nil && !l.Names(l.NewClaim) {
		err = step.Failf("somebody else has deleted or replaced the reserved claim %s", h.Heir.Name)
	}
	return step.SkipUnless(err)
}

// HandOver gives the heir the volume that has the data. After a copy, that is the new volume, so the name is first reserved for that one.
func (h Inheritance) HandOver(ctx context.Context, env *step.Env) (step.Result, error) {
	if result, err := h.Verify(ctx, env); !result.Done {
		return result, err
	}
	return step.Done("Handed volume %s from %s over to claim %s", h.Note.New, h, h.Heir.Name)
}

// Verify sees to it that the heir has the volume with the data.
func (h Inheritance) Verify(ctx context.Context, env *step.Env) (step.Result, error) {
	l, err := h.read(ctx, env, h.Note.New)
	if err != nil {
		return step.Result{}, err
	}
	if l.IsTaken(h.names(env)...) {
		return step.Result{}, step.Stuckf(v1alpha1.StuckVolumeNotOurs, "somebody has given volume %s of %s to claim %s", l.Volume.Name, h, l.Volume.Spec.ClaimRef.Name)
	}
	if !h.InPlace {
		// The backup's volume has no further part in the move.
		if old, err := findVolume(ctx, env, h.Volume); err != nil {
			return step.Result{}, err
		} else if old != nil && h.isLinked(env, old) {
			if err := unmarkMove(ctx, env, old, false); err != nil {
				return step.Result{}, err
			}
		}
	}
	if l.Names(l.OldClaim) {
		if err := l.Pin(ctx, env, l.OldClaim); err != nil {
			return step.Result{}, err
		}
	}
	if result, err := h.reserve(ctx, env, l); !result.Done {
		return result, err
	}
	return l.HandTo(ctx, env, l.NewClaim, func(ctx context.Context, env *step.Env) (step.Result, error) {
		pods, err := pvc.PodsMounting(ctx, env.Client, h.Namespace, h.Name)
		if i := slices.IndexFunc(pods, consumer.MayWrite); i >= 0 {
			return step.WaitForPod(&pods[i], "pod %s to stop", pods[i].Name)
		}
		return step.SkipUnless(err)
	})
}

// isLinked reports whether a volume has the mark of this claim's move.
func (c *Claim) isLinked(env *step.Env, volume *corev1.PersistentVolume) bool {
	return c.Heir != nil && volume.Annotations[v1alpha1.MoveAnnotation] == moveMark(env.Owner, c.Names())
}
