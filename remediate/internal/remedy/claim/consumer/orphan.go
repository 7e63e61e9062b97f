package consumer

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// awaitSettled waits until a StatefulSet can be orphan-deleted.
func (s *Stop) awaitSettled(ctx context.Context, env *step.Env, set *appsv1.StatefulSet) (step.Result, error) {
	replicas, err := kube.Replicas(ctx, env.Client, set)
	if err != nil {
		return step.Result{}, err
	}
	// A restore need not wait for the other replicas if this one is down already. They may need their own restores to become ready.
	// The same holds for a move, whose replicas may all be waiting for their data.
	down := (s.Restores || len(s.Renames) > 0) && !slices.ContainsFunc(replicas, func(r kube.Replica) bool { return r.Ready() && pvc.MountsAny(&r.Pod.Spec, s.Claims) })
	for _, replica := range replicas {
		if !down && !replica.Ready() && (replica.Pod == nil || !pvc.MountsAny(&replica.Pod.Spec, s.Claims)) {
			return step.WaitForPod(replica.Pod, "pod %s to be ready before another replica stops", replica.Name)
		}
		if replica.Pod == nil || !kube.DeletesClaims(set) {
			continue
		}
		// If the StatefulSet made itself a claim's owner just as it is orphan-deleted, the garbage collector would delete the claim.
		for _, template := range set.Spec.VolumeClaimTemplates {
			claim := &corev1.PersistentVolumeClaim{}
			found, err := kube.Find(ctx, env.Client, s.Namespace, template.Name+"-"+replica.Name, claim)
			if err != nil {
				return step.Result{}, err
			}
			if found && metav1.GetControllerOf(claim) == nil &&
				!slices.ContainsFunc(claim.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == set.UID }) {
				return step.Wait("StatefulSet %s to become the owner of claim %s", set.Name, claim.Name)
			}
		}
	}
	return step.Skip()
}

// ProveReturn returns why a consumer that is stopped by deleting it could not be created again, or nil.
func ProveReturn(ctx context.Context, c client.Client, live *kube.Object) error {
	if err := (replace.Handling{}).Accepted(ctx, c, live, live); err != nil {
		return fmt.Errorf("%s would be deleted for the stop, and its return is refused: %w", kube.RefTo(live), err)
	}
	return nil
}

// orphanDelete orphan-deletes a StatefulSet, and deletes those of its pods that mount the claims.
func (s Stopping) orphanDelete(ctx context.Context, env *step.Env, pods []corev1.Pod) (step.Result, error) {
	live, err := s.Get(ctx, env.Client)
	if err != nil {
		return step.Result{}, err
	}
	if live != nil {
		if !env.Owner.Owns(live) {
			return step.Result{}, step.Failf("%s is not labelled as this release's", s)
		}
		if live.GetDeletionTimestamp() == nil {
			if err := ProveReturn(ctx, env.Client, live); err != nil {
				return step.Result{}, err
			}
			if err := s.remember(ctx, env, live, pods); err != nil {
				return step.Result{}, err
			}
			if err := s.stopBy(func() error { return replace.Handling{}.Remove(ctx, env, s.Key(), live) }); err != nil {
				return step.Result{}, err
			}
		}
		return step.Wait("%s to be deleted, which orphans its pods", s)
	}
	if !s.note.Stopped {
		return step.Result{}, step.Failf("somebody else has deleted %s", s)
	}
	// The StatefulSet may have made another pod since the pods were listed.
	if pods, err = s.all.pods(ctx, env); err != nil {
		return step.Result{}, err
	}
	for _, pod := range pods {
		if s.made(&pod) && metav1.GetControllerOf(&pod) == nil {
			if err := kube.Delete(ctx, env.Client, &pod); err != nil {
				return step.Result{}, err
			}
		}
	}
	return step.Done("Orphan-deleted %s and deleted its pods that mount %s. Its other pods keep running", s, s.all)
}

func (s Stopping) createAgain(ctx context.Context, env *step.Env, back bool) (step.Result, error) {
	live, snapshot, err := replace.Read(ctx, env, s.Ref, s.Key())
	if len(snapshot) > 0 && !back {
		s.rename(snapshot[0])
	}
	switch {
	case err != nil:
		return step.Result{}, err
	case live != nil && live.GetDeletionTimestamp() != nil:
		return step.Wait("%s to be deleted, which orphans its pods", s)
	case live == nil && len(snapshot) == 0:
		return step.Result{}, step.Failf("%s is missing, and so is its snapshot. Create it from the output of helm get manifest", s)
	case live != nil && (len(snapshot) == 0 || live.GetUID() == snapshot[0].GetUID()):
		return step.Skip()
	case live != nil && (!env.Owner.Owns(live) || !kube.Same(live, snapshot[0], "spec")):
		return step.Leave("Left %s as it is: somebody else has created it again, or changed it", s)
	case live == nil:
		if helm, err := env.Helm(ctx); err != nil {
			return step.Result{}, err
		} else if helm.Upgraded > 0 && helm.Wants(s.Ref) == nil {
			return step.Leave("Left %s deleted: revision %d does not have it", s, helm.Upgraded)
		}
		// A StatefulSet waits for its old pod to go, but a pod with no grace period goes before its containers have ended.
		if back {
			if result, err := s.all.AwaitKilled(ctx, env); !result.Done {
				return result, err
			}
		}
		if live, err = (replace.Handling{}).Create(ctx, env, snapshot[0]); err != nil {
			return step.Result{}, err
		}
	}
	if err := replace.RestoreManagers(ctx, env, live, snapshot[0]); err != nil {
		return step.Result{}, err
	}
	return step.Done("%s is there again", s)
}
