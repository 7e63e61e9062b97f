package remediate

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/loss"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Uninstall names the settings by which Flux would uninstall the release after a failure, where it would.
type Uninstall struct{ AfterUpgrade, AfterInstall string }

// HasClaims reports whether uninstalling the release would delete a claim.
func HasClaims(ctx context.Context, request Request) (bool, error) {
	objects, err := release.Deployed(ctx, request.Cluster.Client, request.Release)
	return takesClaims(objects), err
}

// takesClaims reports whether a claim would go with these objects.
func takesClaims(objects []*kube.Object) bool {
	goes := func(namespace string) bool {
		return slices.ContainsFunc(objects, func(obj *kube.Object) bool {
			return obj.GetKind() == "Namespace" && obj.GetName() == namespace && !release.IsKept(obj)
		})
	}
	return slices.ContainsFunc(objects, func(obj *kube.Object) bool {
		switch ref := kube.RefTo(obj); {
		case ref.Is(kube.Claims):
			return !release.IsKept(obj) || goes(ref.Namespace)
		case ref.Is(kube.StatefulSets) && len(kube.Items(kube.Value(obj, "spec.volumeClaimTemplates"))) > 0:
			policy := kube.Text(obj, "spec.persistentVolumeClaimRetentionPolicy.whenDeleted")
			return !release.IsKept(obj) && policy == string(appsv1.DeletePersistentVolumeClaimRetentionPolicyType) || goes(ref.Namespace)
		}
		return false
	})
}

// checkUninstall goes by the upgrade's settings even after a failed install: with a revision in storage, the retry is an upgrade.
func (p *planner) checkUninstall(ctx context.Context, armed Uninstall, blockers []*remedy.Blocker) error {
	var objects []*kube.Object
	for _, obj := range p.Target.Objects {
		objects = append(objects, obj.Want)
	}
	if p.Target.Unknown {
		objects = slices.Clone(p.Target.Dropped)
		for _, b := range blockers {
			objects = append(objects, b.Live)
		}
	}
	cure := armed.AfterUpgrade
	if p.Target.Latest == 0 {
		cure = armed.AfterInstall
	}
	if cure == "" {
		return nil
	}
	if takesClaims(objects) {
		p.problem("If the retry failed, Flux would uninstall the release and delete its claims: %s", cure)
		return nil
	}
	losses, err := loss.InUninstall(ctx, p.Cluster, objects, objects)
	if i := slices.IndexFunc(losses, func(l loss.Loss) bool { return l.Fate == loss.Deleted }); i >= 0 {
		p.problem("If the retry failed, Flux would uninstall the release and delete %s: %s", losses[i].Ref, cure)
		return nil
	}
	return p.weigh(nil, true, err)
}
