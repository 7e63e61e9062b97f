package statefulset

import (
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

const whenDeleted = "spec.persistentVolumeClaimRetentionPolicy.whenDeleted"

// retainClaims sets whenDeleted to Retain on a repaired StatefulSet that an undo is about to delete. It may still be making itself the
// owner of its claims, and a claim that it reached after being orphan-deleted would be garbage-collected.
func retainClaims(ctx context.Context, env *step.Env, repaired *kube.Object) (step.Result, error) {
	if kube.DeletesClaims(kube.As[appsv1.StatefulSet](repaired)) {
		if err := kube.Patch(ctx, env.Client, repaired, func() {
			kube.Set(repaired, whenDeleted, string(appsv1.RetainPersistentVolumeClaimRetentionPolicyType))
		}); err != nil {
			return step.Result{}, err
		}
	}
	if typed := kube.As[appsv1.StatefulSet](repaired); typed.Generation > 1 && typed.Status.ObservedGeneration < typed.Generation {
		return step.Wait("%s to be seen by its controller", kube.RefTo(repaired))
	}
	return step.Skip()
}

// takeRetention counts the change by retainClaims as part of our repair, so that it is undone with the rest.
func takeRetention(repaired, live *kube.Object) {
	if slices.Contains(kube.ManagersOf(live, strings.Split(whenDeleted, ".")...), v1alpha1.Component) {
		kube.Take(repaired, live, whenDeleted)
	}
}
