package remediate

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
	"github.com/helm-remediator/helm-remediator/remediate/volume"
)

const sizeField = "spec.resources.requests.storage"

func planClaim(ctx context.Context, p *planner, b *blocker) (string, error) {
	live := replace.As[corev1.PersistentVolumeClaim](b.live)
	switch {
	case live.DeletionTimestamp != nil:
		return "", step.Failf("it is being deleted: set its volume %s to Retain now if you need the data", live.Spec.VolumeName)
	case live.Spec.VolumeName == "" && b.statefulSet != "":
		p.adjust(b, live, "delete")
		return "It has no volume, so it is deleted, and the StatefulSet makes it anew.", nil
	case live.Spec.VolumeName == "":
		return "It has no volume, so it is recreated, and nothing is copied.", p.replacement(ctx, b)
	case b.statefulSet != "" && slices.Equal(b.Fields, []string{sizeField}):
		err := p.Cluster.Client.Patch(ctx, b.graft(), client.MergeFrom(b.live), client.DryRunAll)
		if _, refused := refusedPaths(b.Kind, err); !refused {
			p.adjust(b, live, "patch")
			return "Expanded in place. Nothing stops.", err
		}
	}
	return p.volumes.Add(ctx, b.Change, live, b.statefulSet)
}

func (p *planner) adjust(b *blocker, live *corev1.PersistentVolumeClaim, verb string) {
	p.plan.Adjustments = append(p.plan.Adjustments, &volume.Claim{Change: b.Change, Volume: live.Spec.VolumeName, StatefulSet: b.statefulSet})
	p.needs = append(p.needs, b.Needs("get", verb)...)
}
