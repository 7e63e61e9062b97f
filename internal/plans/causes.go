package plans

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/cause"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

const (
	// lookTime is how long a release's cluster may take. After that, only the HelmRelease itself is judged.
	lookTime = 10 * time.Second
	// maxRoots bounds the other releases that are looked at for one.
	maxRoots = 10
)

// IsExplainedByPlan reports whether the release has a plan under way, which says what is wrong and what to do.
func (s *Subject) IsExplainedByPlan() bool {
	rem := s.Shown()
	return s.IsOpen(rem) && !rem.Status.Phase.Finished() && rem.Status.Goal() != v1alpha1.GoalClaims
}

// Diagnose finds out why each release is not Ready. Where it waits for another, it takes that one's causes or its plan.
// HideSecrets must follow.
func (c *Client) Diagnose(ctx context.Context, subjects ...*Subject) {
	var all errgroup.Group
	run := &diagnoser{Client: c}
	all.SetLimit(maskedAtOnce)
	for _, of := range subjects {
		if of.Release != nil && cause.IsDue(of.Release) {
			all.Go(func() error {
				run.diagnose(ctx, of, map[client.ObjectKey]bool{of.Key: true})
				return nil
			})
		}
	}
	_ = all.Wait()
}

// diagnoser is one call of Diagnose.
type diagnoser struct {
	*Client
	// remediations has a function for each namespace, which lists its Remediations once and returns them by their release's name.
	remediations sync.Map
}

// readRoot reads a release that another waits for. The controller need not be installed, so the release counts even if its
// Remediations cannot be read.
func (c *diagnoser) readRoot(ctx context.Context, key client.ObjectKey) *Subject {
	root := &Subject{Key: key}
	if root.Release, _ = c.Release(ctx, key); root.Release == nil {
		return root
	}
	list, _ := c.remediations.LoadOrStore(key.Namespace, sync.OnceValue(func() map[string][]v1alpha1.Remediation {
		var all v1alpha1.RemediationList
		_ = c.Kube.List(ctx, &all, client.InNamespace(key.Namespace))
		byRelease := map[string][]v1alpha1.Remediation{}
		for _, rem := range all.Items {
			byRelease[rem.Spec.Release] = append(byRelease[rem.Spec.Release], rem)
		}
		return byRelease
	}))
	for _, rem := range list.(func() map[string][]v1alpha1.Remediation)()[key.Name] {
		root.Remediations = append(root.Remediations, rem.DeepCopy())
	}
	inspect.SortByAge(root.Remediations)
	return root
}

func (c *diagnoser) diagnose(ctx context.Context, of *Subject, seen map[client.ObjectKey]bool) {
	hr := of.Release
	d, err := kube.Within(ctx, lookTime, func(ctx context.Context) (*cause.Diagnosis, error) { return c.Inspector.Causes(ctx, hr), nil })
	if err != nil {
		d = cause.Look(ctx, cause.Request{Release: hr, Unreachable: err, Now: time.Now()})
	}
	of.Diagnosis = d
	own, retry := d.Causes, d.Retry
	d.Causes, d.Retry = nil, nil
	for _, one := range own {
		key := client.ObjectKey{Namespace: one.Object.Namespace, Name: one.Object.Name}
		if one.Reason != cause.Waiting || one.Object.Kind != helmv2.HelmReleaseKind || one.Remote || seen[key] || len(seen) > maxRoots {
			d.Causes = append(d.Causes, one)
			continue
		}
		seen[key] = true
		d.Causes = append(d.Causes, c.causesOfRoot(ctx, d, one, key, seen)...)
	}
	d.Causes = d.Causes[:min(len(d.Causes), cause.MaxCauses)]
	// A release is retried after those that it waits for.
	d.Retry = append(d.Retry, retry...)
}

// causesOfRoot returns what replaces the cause that a release waits for another. It adds the rest of the other's diagnosis to d.
func (c *diagnoser) causesOfRoot(ctx context.Context, d *cause.Diagnosis, waiting cause.Cause, key client.ObjectKey, seen map[client.ObjectKey]bool) []cause.Cause {
	root := c.readRoot(ctx, key)
	if root.Release == nil || !cause.IsDue(root.Release) {
		return []cause.Cause{waiting}
	}
	if rem := root.Shown(); root.IsExplainedByPlan() {
		waiting.Evidence = []string{fmt.Sprintf("Its plan %s is %s.", rem.Status.PlanID, rem.Status.Phase)}
		waiting.Advice = "See to that plan first."
		if root.NeedsApproval(rem) {
			waiting.Advice = "Approve that plan, which repairs it by " + rem.Status.Remedies + ". The command shows the plan, and asks."
			waiting.Commands = []cause.Command{{
				Program: v1alpha1.Component, Args: []string{"approve", key.Name, "--plan", rem.Status.PlanID, "--wait", "-n", key.Namespace},
			}}
		}
		return []cause.Cause{waiting}
	}
	c.diagnose(ctx, root, seen)
	c.HideSecrets(ctx, root)
	theirs, unit := root.Diagnosis, flux.UnitOf(root.Release).UnitRef
	for i, one := range theirs.Causes {
		theirs.Causes[i].Through = slices.Concat(waiting.Through, []flux.UnitRef{unit}, one.Through)
	}
	for _, risk := range theirs.Risks {
		d.Risks = append(d.Risks, unit.String()+": "+risk)
	}
	d.Retry, d.Unseen = append(d.Retry, theirs.Retry...), append(d.Unseen, theirs.Unseen...)
	return theirs.Causes
}
