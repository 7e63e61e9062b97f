package remediate

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Restore is the goal of giving a claim the data of one of its backups.
type Restore struct {
	// Backup is the "namespace/name" of the backup claim.
	Backup string
}

// Plan always returns a plan, which is Blocked if the backup cannot be restored.
func (r Restore) Plan(ctx context.Context, request Request) (*Plan, error) {
	p := newPlanner(request)
	p.plan.Summary.Restore = kube.Shorten(r.Backup, 320)
	err := p.restore(ctx, r.Backup)
	if step.IsFinal(err) || isUnusable(err) {
		p.problem("The backup cannot be restored: %v", err)
	} else if err != nil {
		return nil, err
	}
	return p.identify(), p.freeze()
}

// Confirm has only the data to look at, since no object is in a restore's way.
func (r Restore) Confirm(ctx context.Context, request Request) (atStake string, left *Plan, err error) {
	atStake, err = r.DataAtStake(ctx, request)
	return atStake, nil, err
}

// DataAtStake says what the failed upgrade, if there is one, would delete once Flux attempts it again after the restore.
func (Restore) DataAtStake(ctx context.Context, request Request) (string, error) {
	p := newPlanner(request)
	err := p.reportResumedLosses(ctx)
	return p.firstObjection(), err
}

func (p *planner) restore(ctx context.Context, backup string) error {
	namespace, name, _ := strings.Cut(backup, "/")
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		return step.Failf("%q is not a backup claim's namespace/name", p.plan.Summary.Restore)
	}
	history, err := p.readHistory(ctx)
	if err != nil {
		return err
	}
	if p.Target, err = history.Current(); err != nil {
		return err
	}
	p.plan.Revision = p.Target.Latest
	b, err := p.locate(ctx, v1alpha1.RestoreBackup, client.ObjectKey{Namespace: namespace, Name: name})
	if err != nil {
		return err
	}
	if err := p.planBlocker(ctx, b); err != nil {
		return err
	}
	if p.request.RetriesOnResume {
		// The plan needs another ID, since an approval that was given for a healthy release does not cover the retry.
		p.identities = append(p.identities, "retried")
		if listed := &p.plan.Summary.Blockers[0]; listed.Impact != "" {
			listed.Impact += " The release's last upgrade has failed, so Flux then attempts it again, and its hooks run on the restored data. " +
				"To avoid that, revert it first."
		}
		if err := p.checkUninstall(ctx, nil); err != nil {
			return err
		}
		if err := p.reportResumedLosses(ctx); err != nil {
			return err
		}
	}
	return p.checkPermissions(ctx)
}
