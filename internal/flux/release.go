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

// Owner returns the HelmRelease as its objects' labels name it.
func Owner(hr *helmv2.HelmRelease) kube.Owner {
	return kube.Owner{Namespace: hr.Namespace, Name: hr.Name, UID: hr.UID}
}

// Release translates a HelmRelease into Helm's terms.
func Release(hr *helmv2.HelmRelease) release.Ref {
	upgrade := hr.GetUpgrade()
	ref := release.Ref{
		Name: shortName(hr.GetReleaseName()), Namespace: hr.GetReleaseNamespace(),
		StorageNamespace: cmp.Or(hr.Status.StorageNamespace, hr.GetStorageNamespace()),
		ChartVersion:     hr.Status.LastAttemptedRevision, Force: upgrade.Force,
	}
	if hr.Spec.PostRenderers != nil {
		// What was decoded from JSON encodes again.
		text, _ := json.Marshal(hr.Spec.PostRenderers)
		ref.PostRenderers = string(text)
	}
	if mode := upgrade.ServerSideApply; mode == helmv2.ServerSideApplyEnabled || mode == helmv2.ServerSideApplyDisabled {
		ref.ServerSide = new(mode == helmv2.ServerSideApplyEnabled)
	}
	for _, snapshot := range hr.Status.History {
		// With preserved values, a revision holds more than was attempted.
		if snapshot != nil && snapshot.ConfigDigest != hr.Status.LastAttemptedConfigDigest && !upgrade.PreserveValues {
			ref.OtherValues = append(ref.OtherValues, snapshot.Version)
		}
	}
	return ref
}

// shortName fits a release's name into Helm's 53 characters, as helm-controller does.
func shortName(name string) string {
	if len(name) <= 53 {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s-%x", name[:40], sum[:6])
}
