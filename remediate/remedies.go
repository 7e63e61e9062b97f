package remediate

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/adopt"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/custom"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/finished"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/job"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/leftover"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/makeway"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/object"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/service"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/stalled"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/statefulset"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/strategy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/versions"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/workload"
)

// remedies lists every remedy. If two list the same kind, or would take the same refusal, the first takes precedence.
var remedies = []*remedy.Remedy{
	service.Remedy,
	statefulset.Remedy,
	claim.Remedy,
	claim.Rebind,
	claim.Expand,
	claim.RestoreBackup,
	claim.Move,
	workload.Remedy,
	strategy.Remedy,
	job.Remedy,
	object.Remedy,
	object.Stateless,
	finished.Pod,
	finished.Hook,
	makeway.Remedy,
	adopt.Remedy,
	versions.Remedy,
	leftover.Remedy,
	custom.Remedy,
	stalled.Pod,
	stalled.Retry,
}

var table = remedy.NewTable(remedies)

// fixedWithoutRemedy are the built-in kinds that have an immutable field, and no row in the table.
var fixedWithoutRemedy = []string{
	"CustomResourceDefinition", "PersistentVolume", "ReplicaSet", "Node", "CSINode", "VolumeAttachment", "VolumeAttributesClass", "CSIStorageCapacity",
	"EndpointSlice", "ResourceQuota", "ControllerRevision", "CertificateSigningRequest", "ClusterTrustBundle", "ServiceCIDR", "IPAddress",
	"ResourceClaim", "ResourceClaimTemplate", "ResourceSlice",
}

// MayRefuseUpdate reports whether the server could refuse the update of an object of a kind, although it would create the same object.
func MayRefuseUpdate(kind schema.GroupKind) bool {
	return !kube.IsBuiltIn(kind.Group) || table.Of(kind) != nil || slices.Contains(fixedWithoutRemedy, kind.Kind)
}

// Names returns the words of standing consent. A remedy that needs an approval has none.
func Names() (names []v1alpha1.Remedy) {
	for _, r := range remedies {
		if !r.NeedsApproval {
			names = append(names, r.Name)
		}
	}
	return names
}

// remedyNamed returns nil for a remedy that only a later version has.
func remedyNamed(name v1alpha1.Remedy) *remedy.Remedy {
	if i := slices.IndexFunc(remedies, func(r *remedy.Remedy) bool { return r.Name == name }); i >= 0 {
		return remedies[i]
	}
	return nil
}
