package flux

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// Owner identifies the HelmRelease as the owner of the objects that bear its labels.
func Owner(hr *helmv2.HelmRelease) kube.Owner {
	return kube.Owner{Namespace: hr.Namespace, Name: hr.Name, UID: hr.UID}
}

// Release returns the Helm release that a HelmRelease manages, with the settings that affect its upgrades.
func Release(hr *helmv2.HelmRelease) release.Ref {
	upgrade := hr.GetUpgrade()
	ref := release.Ref{
		Name: shortenReleaseName(hr.GetReleaseName()), Namespace: hr.GetReleaseNamespace(),
		StorageNamespace: cmp.Or(hr.Status.StorageNamespace, hr.GetStorageNamespace()),
		ChartVersion:     hr.Status.LastAttemptedRevision, Force: upgrade.Force,
	}
	if hr.Spec.PostRenderers != nil {
		// Marshal cannot fail, because the spec was decoded from JSON.
		text, _ := json.Marshal(hr.Spec.PostRenderers)
		ref.PostRenderers = string(text)
	}
	if mode := upgrade.ServerSideApply; mode == helmv2.ServerSideApplyEnabled || mode == helmv2.ServerSideApplyDisabled {
		ref.ServerSide = new(mode == helmv2.ServerSideApplyEnabled)
	}
	for _, snapshot := range hr.Status.History {
		// With preserveValues, Helm merges in earlier values, so a different digest proves nothing.
		if snapshot != nil && snapshot.ConfigDigest != hr.Status.LastAttemptedConfigDigest && !upgrade.PreserveValues {
			ref.OtherValues = append(ref.OtherValues, snapshot.Version)
		}
	}
	return ref
}

// Storage returns what reads Helm's storage by name, starting from the revisions that Flux has recorded.
func Storage(hr *helmv2.HelmRelease) *release.Storage {
	storage := &release.Storage{}
	for _, snapshot := range hr.Status.History {
		if snapshot != nil {
			storage.Known = append(storage.Known, snapshot.Version)
		}
	}
	return storage
}

// shortenReleaseName fits a release's name into Helm's 53 characters, as helm-controller does.
func shortenReleaseName(name string) string {
	if len(name) <= 53 {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s-%x", name[:40], sum[:6])
}
