package copier

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// Admit finds out by dry run whether the mover may run as root, and if not, whether it may run as the consumer's user.
func (p *Placement) Admit(ctx context.Context, cluster kube.Cluster, c *volume.Claim, options moverpod.Settings) error {
	create := func(p Placement) error {
		job := p.job(c, options, task{PlanID: "dry-run", Role: "dry-run", Pass: mover.Warm})
		return cmp.Or(cluster.Client.Create(ctx, podOf(job), client.DryRunAll), cluster.Client.Create(ctx, job, client.DryRunAll))
	}
	// A quota may have no room in the consumer's priority class, which the mover can do without.
	try := func() error {
		plain := *p
		plain.PriorityClass = ""
		err := create(*p)
		if step.IsFinal(err) && p.PriorityClass != "" && create(plain) == nil {
			*p, err = plain, nil
		}
		return err
	}
	err := errNoRoot
	p.Root = !options.NoRoot
	if p.Root {
		if err = try(); !step.IsFinal(err) {
			return err
		}
		err = kube.Redact("Pod", err)
	}
	p.Root = false
	if ptr.Deref(p.User, 0) == 0 {
		return step.Failf("the mover may not run as root (%w), and no consumer says which other user owns the data: "+
			"set runAsUser in the workload's securityContext", err)
	}
	if err := try(); err != nil {
		return fmt.Errorf("the mover's pod is refused: %w", kube.Redact("Pod", err))
	}
	return nil
}

var errNoRoot = errors.New("the controller has --no-root-movers")
