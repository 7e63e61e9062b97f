package controller

import (
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/runtime/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// stripRelease keeps only what tells a release that needs nothing. The others are read in full from the server.
func stripRelease(obj any) (any, error) {
	full, ok := obj.(*helmv2.HelmRelease)
	if !ok {
		return obj, nil
	}
	kept := &helmv2.HelmRelease{ObjectMeta: stripMeta(full.ObjectMeta)}
	for key, value := range full.Annotations {
		if strings.HasPrefix(key, annotationPrefix) {
			metav1.SetMetaDataAnnotation(&kept.ObjectMeta, key, value)
		}
	}
	if released := conditions.Get(full, helmv2.ReleasedCondition); released != nil {
		kept.Status.Conditions = []metav1.Condition{{Type: released.Type, Status: released.Status, Reason: released.Reason}}
	}
	if uninstallArmed(full) != "" {
		kept.Spec.Upgrade, kept.Status.LastAttemptedRevision = full.Spec.Upgrade, full.Status.LastAttemptedRevision
	}
	return kept, nil
}

func stripRemediation(obj any) (any, error) {
	if rem, ok := obj.(*v1alpha1.Remediation); ok {
		rem.ManagedFields = nil
		rem.Status.Plan = v1alpha1.Plan{PlanID: rem.Status.PlanID, Remedies: rem.Status.Remedies}
	}
	return obj, nil
}

func stripMeta(meta metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion,
		Generation: meta.Generation, Finalizers: meta.Finalizers,
	}
}
