package volume

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/internal/terms"
)

// Link is a volume with a claim under each name of a move. Both claims name the volume, and one of them holds it. No pod can start on the
// other, which is Pending or Lost, and nobody can create an empty claim in its place. So whatever Helm does, and whether or not the
// controller runs, the application either gets its data or waits.
type Link struct {
	terms.Move
	// OldClaim and NewClaim are nil if there is no claim of that name.
	OldClaim, NewClaim *corev1.PersistentVolumeClaim
	// Volume is nil unless one of the claims names a volume that has this move's mark.
	Volume *corev1.PersistentVolume
}

// ReadLink reads the objects of a move. If it may not read volumes, it returns the claims together with that error.
func ReadLink(ctx context.Context, cluster kube.Cluster, owner kube.Owner, move terms.Move) (*Link, error) {
	l := &Link{Move: move}
	for name, into := range map[string]**corev1.PersistentVolumeClaim{move.From: &l.OldClaim, move.To: &l.NewClaim} {
		claim := &corev1.PersistentVolumeClaim{}
		if found, err := kube.Find(ctx, cluster.Client, move.Namespace, name, claim); err != nil {
			return nil, err
		} else if found {
			*into = claim
		}
	}
	for _, claim := range l.Claims() {
		if claim.Spec.VolumeName == "" || l.Volume != nil {
			continue
		}
		volume := &corev1.PersistentVolume{}
		if _, err := kube.Find(ctx, cluster.Own, "", claim.Spec.VolumeName, volume); err != nil {
			return l, err
		}
		if volume.Annotations[v1alpha1.MoveAnnotation] == moveMark(owner, move) {
			l.Volume = volume
		}
	}
	return l, nil
}

// IsLinked reports whether a move is armed or made. An account that may not read volumes goes by the claims alone.
func IsLinked(ctx context.Context, cluster kube.Cluster, owner kube.Owner, move terms.Move) (*Link, bool, error) {
	l, err := ReadLink(ctx, cluster, owner, move)
	if l == nil || err != nil && !apierrors.IsForbidden(err) {
		return nil, false, err
	}
	pinned := func(claim *corev1.PersistentVolumeClaim) bool {
		return claim != nil && claim.DeletionTimestamp == nil && claim.Annotations[v1alpha1.MoveAnnotation] == move.String() && release.IsKeptInUpgrade(claim)
	}
	retained := err != nil || l.Volume != nil && l.Volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
	return l, retained && pinned(l.OldClaim) && pinned(l.NewClaim) && l.OldClaim.Spec.VolumeName == l.NewClaim.Spec.VolumeName, nil
}

func moveMark(owner kube.Owner, move terms.Move) string {
	return string(owner.UID) + "/" + move.String()
}

// Claims returns those of the two claims that exist, the old one first.
func (l *Link) Claims() []*corev1.PersistentVolumeClaim {
	return slices.DeleteFunc([]*corev1.PersistentVolumeClaim{l.OldClaim, l.NewClaim}, func(c *corev1.PersistentVolumeClaim) bool { return c == nil })
}

// Other returns the claim that is not the given one, or nil.
func (l *Link) Other(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	if claim.Name == l.From {
		return l.NewClaim
	}
	return l.OldClaim
}

// Names reports whether a claim, which may be nil, is there to stay, and can have no other volume than the link's.
func (l *Link) Names(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && claim.DeletionTimestamp == nil && claim.Spec.VolumeName == l.Volume.Name
}

// IsHeldBy reports whether the volume belongs to a claim, which may be nil.
func (l *Link) IsHeldBy(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && refersTo(l.Volume, claim)
}

// HasMoved reports whether the data is under the new name.
func (l *Link) HasMoved() bool {
	if l.Volume == nil {
		return l.NewClaim.Status.Phase == corev1.ClaimBound
	}
	return l.IsHeldBy(l.NewClaim)
}

// IsTaken reports whether somebody has given the volume to a third claim, or reserved it for one. The names in ours do not count.
func (l *Link) IsTaken(ours ...string) bool {
	ref := l.Volume.Spec.ClaimRef
	return ref != nil && (ref.Namespace != l.Namespace || !slices.Contains(append(ours, l.From, l.To, fenceName(l.From)), ref.Name))
}

// IsMarkedBy reports whether the volume has the mark of a plan of the release.
func (l *Link) IsMarkedBy(owner kube.Owner, planID string) bool {
	return strings.HasPrefix(l.Volume.Annotations[v1alpha1.MigrationAnnotation], string(owner.UID)+"/"+planID+"/")
}

// fenceName is what the volume is reserved for while it is between the claims. No claim of that name is ever created.
func fenceName(from string) string { return from[:min(len(from), 200)] + "-being-moved" }

// HandTo gives the volume to one of the claims. It first fences the other, and then waits until vacated reports that no pod is left on that.
func (l *Link) HandTo(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim, vacated step.Func) (step.Result, error) {
	other := l.Other(claim)
	if !l.IsHeldBy(claim) {
		if err := reserveFor(ctx, env, l.Volume, l.Namespace, fenceName(l.From), ""); err != nil {
			return step.Result{}, err
		}
		if l.Names(other) && other.Status.Phase != corev1.ClaimPending {
			if result, err := await(ctx, env, other, corev1.ClaimLost); !result.Done {
				return result, err
			}
		}
		if result, err := vacated(ctx, env); !result.Done {
			return result, err
		}
		if err := reserveFor(ctx, env, l.Volume, l.Namespace, claim.Name, claim.UID); err != nil {
			return step.Result{}, err
		}
	}
	return await(ctx, env, claim, corev1.ClaimBound)
}

// Twin returns a claim for the link's volume that is like another one, under the other name.
func (l *Link) Twin(of *corev1.PersistentVolumeClaim, releaseRef release.Ref) *corev1.PersistentVolumeClaim {
	twin := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: l.Namespace, Name: l.From}, Spec: *of.Spec.DeepCopy()}
	if of.Name == l.From {
		twin.Name = l.To
	}
	release.Own(twin, releaseRef.Namespace, releaseRef.Name)
	l.prepare(twin, of, of.Annotations[v1alpha1.PlanAnnotation])
	return twin
}

// prepare makes a claim that is about to be created a part of the link.
func (l *Link) prepare(claim, sibling *corev1.PersistentVolumeClaim, planID string) {
	claim.Spec.VolumeName = l.Volume.Name
	l.pin(claim)
	if planID != "" && sibling != nil {
		claim.Annotations[v1alpha1.PlanAnnotation] = planID
		pvc.SetOrigin(claim, pvc.OriginOf(sibling))
	}
}

// Pin keeps a claim from being deleted by an upgrade or a rollback.
func (l *Link) Pin(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim) error {
	return kube.Patch(ctx, env.Client, claim, func() { l.pin(claim) })
}

func (l *Link) pin(claim *corev1.PersistentVolumeClaim) {
	if !release.IsKeptInUpgrade(claim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, v1alpha1.ResourcePolicyAnnotation, claim.Annotations[release.PolicyAnnotation])
		claim.Annotations[release.PolicyAnnotation] = release.Keep
	}
	claim.Annotations[v1alpha1.MoveAnnotation] = l.String()
	// A StatefulSet may make itself the claim's owner. The garbage collector spares an object for as long as any of its owners is left.
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: volumeKind, Name: l.Volume.Name, UID: l.Volume.UID}
	if !slices.Contains(claim.OwnerReferences, owner) {
		claim.OwnerReferences = append(slices.DeleteFunc(claim.OwnerReferences, isVolume), owner)
	}
}

const volumeKind = "PersistentVolume"

func isVolume(owner metav1.OwnerReference) bool { return owner.Kind == volumeKind }

// Unpin undoes Pin, if the claim is pinned for this move. With keep, the claim keeps Helm's resource policy. The claim may be nil.
func (l *Link) Unpin(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim, keep bool) error {
	if claim == nil || claim.Annotations[v1alpha1.MoveAnnotation] != l.String() {
		return nil
	}
	return kube.Patch(ctx, env.Client, claim, func() {
		switch before, changed := claim.Annotations[v1alpha1.ResourcePolicyAnnotation]; {
		case !changed || keep:
		case before == "":
			delete(claim.Annotations, release.PolicyAnnotation)
		default:
			claim.Annotations[release.PolicyAnnotation] = before
		}
		delete(claim.Annotations, v1alpha1.ResourcePolicyAnnotation)
		delete(claim.Annotations, v1alpha1.MoveAnnotation)
		claim.OwnerReferences = slices.DeleteFunc(claim.OwnerReferences, isVolume)
	})
}

// Unmark takes the move's mark off the volume. It restores the reclaim policy only if a live claim holds the volume, since Delete would
// otherwise erase it at once. If a plan has marked the volume too, the policy is left to that plan.
func (l *Link) Unmark(ctx context.Context, env *step.Env) error {
	held := slices.ContainsFunc(l.Claims(), func(c *corev1.PersistentVolumeClaim) bool { return l.Names(c) && l.IsHeldBy(c) })
	return unmarkMove(ctx, env, l.Volume, held && l.Volume.Status.Phase == corev1.VolumeBound)
}

// Abandon takes the move's mark off a volume whose claims have been deleted, and leaves it on Retain. Kubernetes updates such a volume at
// the same time, and no later pass could find it.
func (l *Link) Abandon(ctx context.Context, env *step.Env) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if found, err := kube.Find(ctx, env.Own, "", l.Volume.Name, l.Volume); !found || err != nil {
			return err
		}
		return unmarkMove(ctx, env, l.Volume, false)
	})
}

// Retain puts the volume back on Retain, should somebody have changed its reclaim policy.
func (l *Link) Retain(ctx context.Context, env *step.Env) error {
	return markMove(ctx, env, l.Volume, moveMark(env.Owner, l.Move), "")
}

// originalPolicy returns the reclaim policy that a volume had before any plan marked it.
func originalPolicy(volume *corev1.PersistentVolume) corev1.PersistentVolumeReclaimPolicy {
	return cmp.Or(corev1.PersistentVolumeReclaimPolicy(volume.Annotations[v1alpha1.ReclaimPolicyAnnotation]), volume.Spec.PersistentVolumeReclaimPolicy)
}
