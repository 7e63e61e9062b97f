package remediate

import (
	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/adopt"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/claim"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/custom"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/finished"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/job"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/leftover"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/makeway"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/object"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/service"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/statefulset"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/strategy"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/versions"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/workload"
)

// remedies is the one list of them. Where two list the same kind, or would take the same refusal, the first takes precedence.
var remedies = []remedy.Remedy{
	service.Remedy,
	statefulset.Remedy,
	claim.Remedy,
	claim.Rebind,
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
}

var table = remedy.NewTable(remedies)

// Names returns the remedies' words of consent.
func Names() []v1alpha1.Remedy {
	names := make([]v1alpha1.Remedy, len(remedies))
	for i, r := range remedies {
		names[i] = r.Name()
	}
	return names
}
