package remediate

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim"
)

// Restore plans to give a claim the data of the backup claim of that "namespace/name". It changes nothing.
func Restore(ctx context.Context, request Request, backup string) (*Plan, error) {
	p := newPlanner(request)
	p.plan.Summary.Restore = kube.Shorten(backup, 320)
	err := p.restore(ctx, request, backup)
	if step.IsFinal(err) || isUnusable(err) {
		p.problem("The backup cannot be restored: %v", err)
	} else if err != nil {
		return nil, err
	}
	return p.name(), p.freeze()
}

func (p *planner) restore(ctx context.Context, request Request, backup string) (err error) {
	namespace, name, _ := strings.Cut(backup, "/")
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		return step.Failf("%q is not a backup claim's namespace/name", p.plan.Summary.Restore)
	}
	if p.Target, err = release.Standing(ctx, p.Client, p.Release); err != nil {
		return err
	}
	p.plan.Revision = p.Target.Latest
	b, err := claim.Restore(ctx, &p.Draft, client.ObjectKey{Namespace: namespace, Name: name})
	if err != nil {
		return err
	}
	if err := p.prescribe(ctx, b); err != nil {
		return err
	}
	if request.RetriesOnResume {
		// An approval that was given for a healthy release does not cover this.
		p.identities = append(p.identities, "retried")
		if listed := &p.plan.Summary.Blockers[0]; listed.Impact != "" {
			listed.Impact += " The release's last upgrade has failed, so Flux then attempts it again, and its hooks run on the restored data. " +
				"To avoid that, revert it first."
		}
		if err := p.checkUninstall(ctx, request.Uninstall, nil); err != nil {
			return err
		}
		if err := p.weighResumed(ctx, request); err != nil {
			return err
		}
	}
	return p.checkPermissions(ctx)
}
