package copier

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

const defaultAccount = "default"

var errNoRoot = errors.New("the controller has --no-root-movers")

// Admit finds out by dry run how the mover may run: as root, or else as the consumer's user.
func (p *Placement) Admit(ctx context.Context, cluster kube.Cluster, c *volume.Claim, options moverpod.Settings) error {
	a := admission{cluster.Client, c, options}
	admitted, err := a.chooseUser(ctx, *p)
	// On OpenShift, the consumer may owe its user or its level to its service account.
	if isRefusedByOpenShift(err) && cmp.Or(p.consumerAccount, defaultAccount) != defaultAccount {
		alike := *p
		alike.Account = p.consumerAccount
		admitted, err = a.chooseUser(ctx, alike)
	}
	if err != nil {
		return err
	}
	*p, err = a.tryLevel(ctx, admitted)
	return err
}

// Disclosure returns what the plan must say about an admitted mover, and what of that its ID must cover.
func (p Placement) Disclosure() (text string, costs []string) {
	if p.Account != "" {
		text = " The mover runs under the application's service account " + p.Account + ", without its token, because OpenShift admits it in no other way."
		costs = []string{"mover's account " + p.Account}
	}
	if !p.Root && !p.Block && p.User != nil {
		text += fmt.Sprintf(" For as long as root is refused, the mover runs as user %d, and a file of another user makes the plan fail.", *p.User)
	}
	return text + p.labelNotes(), costs
}

// admission tries a claim's movers.
type admission struct {
	client  client.Client
	claim   *volume.Claim
	options moverpod.Settings
}

func (a admission) chooseUser(ctx context.Context, p Placement) (Placement, error) {
	refusal := errNoRoot
	if !a.options.NoRoot {
		p.Root = true
		admitted, err := a.try(ctx, p)
		if !step.IsFinal(err) {
			return admitted, err
		}
		refusal = kube.Redact("Pod", err)
	}
	p.Root = false
	if p.User == nil && !p.scheduled {
		// Admission may give pods a user, as OpenShift does from the namespace's range. A template does not show that.
		admitted, err := a.try(ctx, p)
		if step.IgnoreFinal(err) != nil || err == nil && ptr.Deref(admitted.User, 0) != 0 {
			return admitted, err
		}
	}
	if ptr.Deref(p.User, 0) == 0 {
		return p, step.Failf("the mover may not run as root (%w), and no consumer says which other user owns the data: "+
			"set runAsUser in the workload's securityContext", refusal)
	}
	admitted, err := a.try(ctx, p)
	if err != nil {
		return p, fmt.Errorf("the mover's pod is refused: %w", kube.Redact("Pod", err))
	}
	return admitted, nil
}

// try returns the placement as admission takes it.
func (a admission) try(ctx context.Context, p Placement) (Placement, error) {
	pod, err := a.dryRun(ctx, p)
	// A quota may have no room in the consumer's priority class, which the mover can do without.
	if step.IsFinal(err) && p.PriorityClass != "" {
		plain := p
		plain.PriorityClass = ""
		if admitted, err := a.try(ctx, plain); err == nil {
			return admitted, nil
		}
	}
	if err != nil || p.scheduled {
		return p, err
	}
	// The consumer's next pod will be given what the mover's is given.
	given := PlacementOf(&pod.Spec, a.claim.Name)
	if p.level() == "" && given.level() != "" {
		p.SELinux = given.SELinux
	}
	if !p.Root && p.User == nil {
		p.User, p.FSGroup = given.User, cmp.Or(p.FSGroup, given.FSGroup)
	}
	return p, nil
}

// tryLevel finds out whether a mover may choose its SELinux level. Only a node can tell whether it will have to.
func (a admission) tryLevel(ctx context.Context, p Placement) (Placement, error) {
	if p.Block || p.level() != "" {
		return p, nil
	}
	chosen := p.at("s0:c1022,c1023")
	if p.ReadOnly {
		// A consumer that gets a random level, and never relabels, can read only the files of this one.
		chosen = p.at(sharedLevel)
	}
	pod, err := a.dryRun(ctx, chosen)
	p.NoLevel = err != nil || PlacementOf(&pod.Spec, a.claim.Name).level() != chosen.level()
	if p.ReadOnly && !p.NoLevel {
		return chosen, nil
	}
	return p, step.IgnoreFinal(err)
}

// dryRun returns a mover's pod as the server would store it.
func (a admission) dryRun(ctx context.Context, p Placement) (*corev1.Pod, error) {
	job := p.job(a.claim, a.options, task{PlanID: "dry-run", Role: "dry-run", Pass: mover.Warm})
	if err := a.client.Create(ctx, job, client.DryRunAll); err != nil {
		return nil, err
	}
	// A policy may refuse pods that have no controller. The standby mover is such a pod, but a Job can take its place.
	asked := podOf(job)
	asked.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: batchv1.SchemeGroupVersion.String(), Kind: kube.Jobs.Kind, Name: job.Name, UID: cmp.Or(job.UID, "dry-run"), Controller: new(true),
	}}
	pod := asked.DeepCopy()
	if err := a.client.Create(ctx, pod, client.DryRunAll); err != nil || pod.Annotations[sccAnnotation] == "" {
		return pod, err
	}
	return pod, reviewAccount(ctx, a.client, asked, cmp.Or(p.Account, defaultAccount))
}
