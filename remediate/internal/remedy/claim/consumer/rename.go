package consumer

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Rename is a claim whose data gets a new name in a stop.
type Rename struct {
	From, To string
	// Leaving are the consumers that do not get the new name. Their pods wait, until Helm changes or deletes them.
	Leaving []kube.Ref
}

// isLeaving reports whether the consumer cannot run once the claims have moved.
func (s Stopping) isLeaving() bool {
	return slices.ContainsFunc(s.all.Renames, func(r Rename) bool { return slices.Contains(r.Leaving, s.Ref) })
}

// rename gives a workload's pods the new names of their claims.
func (s Stopping) rename(workload *kube.Object) {
	path := "spec.template.spec.volumes"
	if s.Suspends() {
		path = "spec.jobTemplate." + path
	}
	for _, r := range s.all.Renames {
		_, byTemplate := kube.TemplateOf(kube.As[appsv1.StatefulSet](workload), r.To)
		var volumes []any
		var found bool
		for _, item := range kube.Items(kube.Value(workload, path)) {
			const claimName = "persistentVolumeClaim.claimName"
			if volume := (&kube.Object{Object: item}); kube.Text(volume, claimName) == r.From && !slices.Contains(r.Leaving, s.Ref) {
				if found = true; byTemplate {
					continue
				}
				kube.Set(volume, claimName, r.To)
			}
			volumes = append(volumes, item)
		}
		if found {
			kube.Set(workload, path, append([]any{}, volumes...))
		}
	}
}

// renameLive is rename for a workload that is stopped. Our change has no manager afterwards, so that server-side apply can remove it.
func (s Stopping) renameLive(ctx context.Context, env *step.Env, live *kube.Object) error {
	if len(s.all.Renames) == 0 || s.isLeaving() {
		return nil
	}
	if err := kube.Patch(ctx, env.Client, live, func() { s.rename(live) }); err != nil {
		return err
	}
	return replace.RestoreManagers(ctx, env, live, live.DeepCopy())
}

// Wanting returns the release's workloads that give their new pods a claim.
func (inv *Inventory) Wanting(claim string, owner kube.Owner) (found []kube.Ref) {
	for _, w := range inv.workloads {
		if w.isOf(owner) && (pvc.VolumeFor(w.pod, claim) != "" || w.ownsClaim(claim)) {
			found = append(found, w.ref)
		}
	}
	return found
}

// Makes reports whether one of the release's StatefulSets has a template for a claim.
func (inv *Inventory) Makes(claim string, owner kube.Owner) bool {
	return slices.ContainsFunc(inv.workloads, func(w workload) bool { return w.isOf(owner) && w.ownsClaim(claim) })
}

// isOf leaves out a Deployment's ReplicaSets, which may have its labels and an earlier template.
func (w *workload) isOf(owner kube.Owner) bool {
	return owner.Owns(w) && w.GetDeletionTimestamp() == nil && len(w.GetOwnerReferences()) == 0
}

// Mounting returns the pods that name a claim, without our movers.
func (inv *Inventory) Mounting(claim string) []corev1.Pod {
	return pvc.Mounting(inv.pods, []string{claim})
}

// IsReplaceable reports whether a pod belongs to one of the release's long-running workloads.
func (inv *Inventory) IsReplaceable(pod *corev1.Pod, owner kube.Owner) bool {
	last, _ := inv.top(pod)
	return last != nil && last.isOf(owner) && !isJobs(pod)
}

// AwaitVacated deletes the release's pods that still run on a fenced claim, and waits until no pod can write to it.
func AwaitVacated(ctx context.Context, env *step.Env, namespace, claim, next string) (step.Result, error) {
	inv, err := TakeInventory(ctx, env.Client, namespace)
	if err != nil {
		return step.Result{}, err
	}
	timer := "vacated/" + namespace + "/" + claim
	writers := slices.DeleteFunc(inv.Mounting(claim), func(pod corev1.Pod) bool { return !MayWrite(pod) })
	for _, pod := range writers {
		if inv.IsReplaceable(&pod, env.Owner) {
			if err := kube.Delete(ctx, env.Client, &pod); err != nil {
				return step.Result{}, err
			}
		}
	}
	if len(writers) > 0 {
		delete(env.Timers, timer)
		return awaitLast(writers)
	}
	// A pod without a grace period leaves the API before its containers have ended. The old pods may be gone, so their successors count.
	if slices.ContainsFunc(pvc.Mounting(inv.pods, []string{claim, next}), func(pod corev1.Pod) bool { return IsAbrupt(&pod.Spec) }) && env.Within(timer, KillTime) {
		return step.Wait("the containers on claim %s to be killed: their pods have no grace period", claim)
	}
	delete(env.Timers, timer)
	return step.Skip()
}
