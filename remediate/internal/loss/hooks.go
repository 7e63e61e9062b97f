package loss

import (
	"context"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// InHooks returns what the delete policies of a previewed upgrade's hooks would lose.
func InHooks(ctx context.Context, cluster kube.Cluster, target *release.Target) ([]Loss, error) {
	s := &survey{Cluster: cluster}
	for _, h := range target.Hooks {
		// Under its other policies, Helm deletes an old object only if it has first been able to apply the hook over it.
		afterRun := target.Method == release.ServerSideApply && (h.IsDeletedOn("succeeded") || h.IsDeletedOn("failed"))
		if len(h.Due) > 0 && h.Name != "" && h.Kind != kube.Definitions.Kind && (h.IsDeletedBeforeCreation() || afterRun) {
			// No resource policy keeps a hook.
			hook := h.Proposed.Want.DeepCopy()
			hook.SetAnnotations(nil)
			s.dropped = append(s.dropped, hook)
		}
	}
	losses, err := s.run(ctx, nil, nil)
	for i := range losses {
		losses[i].What += " The cause is a hook's delete policy, which helm.sh/resource-policy does not override."
		losses[i].Advice = "To keep it, make the hook an ordinary object of the chart, or let it run only on pre-install."
	}
	return losses, err
}
