package flux

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// These field managers write a HelmRelease from Git, for a Kustomization and for a parent release.
const (
	kustomizeManager = "kustomize-controller"
	helmManager      = "helm-controller"
)

// SetInGit reports whether Flux writes a field of the release, and so would undo a change to it.
func SetInGit(hr *helmv2.HelmRelease, path ...string) bool {
	return slices.ContainsFunc(kube.ManagersOf(hr, path...), func(manager string) bool {
		return manager == kustomizeManager || manager == helmManager
	})
}

// WouldBeStripped reports whether the release's Kustomization will remove an annotation at its next reconcile.
// kustomize-controller does that to fields that only kubectl manages.
func WouldBeStripped(hr *helmv2.HelmRelease, key string) bool {
	managers := kube.ManagersOf(hr, "metadata", "annotations", key)
	return kube.IsReapplied(hr) && len(managers) > 0 &&
		!slices.ContainsFunc(managers, func(manager string) bool { return !strings.HasPrefix(manager, "kubectl") })
}

// ErrApplying says that a Kustomization names a revision which may not have reached the release yet.
var ErrApplying = errors.New("its Kustomization is in the middle of a reconcile")

// ShieldFor returns the record of the Kustomization that would undo our suspension, or nil if none would. It also
// returns nil if the Kustomization may not be read, since we could not notice the commits that a shield holds back.
func ShieldFor(ctx context.Context, c client.Reader, hr *helmv2.HelmRelease) (*v1alpha1.Shield, error) {
	if !kube.IsReapplied(hr) || !slices.Contains(kube.ManagersOf(hr, "spec", "suspend"), kustomizeManager) {
		return nil, nil
	}
	writer, err := UnitOf(hr).Writer(ctx, c)
	if writer.Object == nil || writer.Kind != kustomizev1.KustomizationKind {
		return nil, err
	}
	k := writer.Object.(*kustomizev1.Kustomization)
	// The last shield may have kept a commit from the release, which another one would hide for good.
	request := k.Annotations[meta.ReconcileRequestAnnotation]
	if kube.IsApplying(k) || request != "" && request != k.Status.LastHandledReconcileAt && !k.Spec.Suspend {
		return nil, ErrApplying
	}
	return &v1alpha1.Shield{Kustomization: writer.Key().String(), Revision: k.Status.LastAttemptedRevision, Generation: k.Generation}, nil
}

// ShieldedKustomization reads the Kustomization that a shield hides the release from. Its Object is nil if it is gone.
func ShieldedKustomization(ctx context.Context, c client.Reader, shield *v1alpha1.Shield) (Unit, error) {
	namespace, name, _ := strings.Cut(shield.Kustomization, "/")
	return UnitRef{kustomizev1.KustomizationKind, namespace, name}.Get(ctx, c)
}

// ChangeBehindShield says why a shield may be keeping a change in Git from the release, or returns "".
func ChangeBehindShield(ctx context.Context, c client.Reader, shield *v1alpha1.Shield) (string, error) {
	if shield == nil {
		return "", nil
	}
	writer, err := ShieldedKustomization(ctx, c, shield)
	if err != nil {
		return "", err
	}
	if k, ok := writer.Object.(*kustomizev1.Kustomization); ok && k.Generation == shield.Generation && k.Status.LastAttemptedRevision == shield.Revision {
		return "", nil
	}
	return fmt.Sprintf("%s has changed or has a new revision, which may be meant for this release. Our hold hides the release from it, "+
		"because Git sets spec.suspend. Take that line out of Git, and other commits no longer stop a plan", writer), nil
}

// Shield annotates a release so that neither its Kustomization nor a parent release's drift correction resets
// spec.suspend to the value in Git.
func Shield(hr *helmv2.HelmRelease, fromKustomization bool) {
	if fromKustomization {
		metav1.SetMetaDataAnnotation(&hr.ObjectMeta, kube.ApplyPolicyAnnotation, kube.ApplyIgnore)
	}
	if _, set := hr.Annotations[helmv2.DriftDetectionMetadataKey]; !set && slices.Contains(kube.ManagersOf(hr, "spec", "suspend"), helmManager) {
		metav1.SetMetaDataAnnotation(&hr.ObjectMeta, helmv2.DriftDetectionMetadataKey, helmv2.DriftDetectionDisabledValue)
	}
}

// removeShield removes the annotations that Shield has set. An annotation without a field manager counts as ours only
// if the release was held, because one that a webhook adds has no manager either.
func removeShield(hr *helmv2.HelmRelease, held bool) {
	for key, ours := range map[string]string{kube.ApplyPolicyAnnotation: kube.ApplyIgnore, helmv2.DriftDetectionMetadataKey: helmv2.DriftDetectionDisabledValue} {
		if isManagedOnlyByUs(hr, "metadata", "annotations", key) || held && hr.Annotations[key] == ours && hasNoManager(hr, "metadata", "annotations", key) {
			delete(hr.Annotations, key)
		}
	}
}
