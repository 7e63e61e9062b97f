// Package inspect looks at releases as the controller would, with the caller's own credentials. It changes nothing.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/listing"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Inspector makes the plans that the command line shows.
type Inspector struct {
	// Client reads the cluster that has the HelmReleases.
	Client   client.Client
	home     *access.Home
	settings access.Settings
	listings listing.Store
}

// NewInspector returns an Inspector that uses the given credentials. It makes no request.
func NewInspector(config *rest.Config, settings access.Settings) (*Inspector, error) {
	home, err := access.NewCommandLineHome(config)
	return &Inspector{Client: home.Client, home: home, settings: settings}, err
}

// Plan returns the plan for a release's failure, or else for its lagging claims. It is empty if there is nothing to do.
func (i *Inspector) Plan(ctx context.Context, hr *helmv2.HelmRelease) (*remediate.Plan, error) {
	var goal policy.Goal = policy.Upgrade{}
	if policy.WantedGoal(hr) == nil {
		subject, err := i.Subject(ctx, hr)
		if err != nil {
			return nil, err
		}
		if subject.WantsClaims() {
			goal = policy.Claims{}
		}
	}
	if !goal.IsWorthPlanning(hr) {
		return &remediate.Plan{}, nil
	}
	s, err := i.Site(ctx, hr)
	switch {
	case err != nil && policy.IsSpeculative(goal, hr):
		// The diagnosis says what cannot be looked at.
		return &remediate.Plan{}, nil
	case access.IsInDoubt(err):
		return access.PlanInDoubt(hr, goal, err), nil
	case err != nil:
		return nil, err
	}
	plan, err := goal.Planner(hr).Plan(ctx, s.request())
	if errors.Is(err, remediate.ErrUnseen) {
		plan, err = nil, nil
	}
	return s.publish(ctx, plan, err)
}

// Restore returns the plan for restoring a backup claim, which is given as "namespace/name".
func (i *Inspector) Restore(ctx context.Context, hr *helmv2.HelmRelease, backup string) (*remediate.Plan, error) {
	s, err := i.Site(ctx, hr)
	if err != nil {
		return nil, err
	}
	plan, err := remediate.Restore{Backup: backup}.Plan(ctx, s.requestForController())
	return s.publish(ctx, plan, err)
}

// Preview returns the plan that an upgrade to the given manifest would need.
func (i *Inspector) Preview(ctx context.Context, hr *helmv2.HelmRelease, manifest string) (*remediate.Plan, error) {
	s, err := i.Site(ctx, hr)
	if err != nil {
		return nil, err
	}
	request := s.request()
	request.Conduct = s.conduct(false, s.identity.RetriesByDefault || flux.ShowsRetriesByDefault(hr))
	plan, err := remediate.Preview(ctx, request, manifest)
	return s.publish(ctx, plan, err)
}

// Subject returns a release with the Remediations that the caller can see. The controller need not be installed.
func (i *Inspector) Subject(ctx context.Context, hr *helmv2.HelmRelease) (policy.Subject, error) {
	past, err := Remediations(ctx, i.Client, client.ObjectKeyFromObject(hr))
	if apimeta.IsNoMatchError(err) || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		err = nil
	}
	return policy.Subject{Release: hr, Remediations: past}, err
}

// Remediations returns a release's Remediations, oldest first.
func Remediations(ctx context.Context, c client.Reader, release client.ObjectKey) ([]*v1alpha1.Remediation, error) {
	var list v1alpha1.RemediationList
	if err := c.List(ctx, &list, client.InNamespace(release.Namespace), client.MatchingLabels{v1alpha1.ReleaseLabel: release.Name}); err != nil {
		return nil, err
	}
	var all []*v1alpha1.Remediation
	for i := range list.Items {
		if list.Items[i].Spec.Release == release.Name {
			all = append(all, &list.Items[i])
		}
	}
	SortByAge(all)
	return all, nil
}

// SortByAge puts the oldest Remediation first. Of those that were created in one second, one that was tried again comes first,
// and one that has not ended comes last.
func SortByAge(all []*v1alpha1.Remediation) {
	turn := func(rem *v1alpha1.Remediation) int {
		switch {
		case rem.Status.Retried:
			return 0
		case rem.Status.Phase.Finished():
			return 1
		}
		return 2
	}
	slices.SortStableFunc(all, func(a, b *v1alpha1.Remediation) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), turn(a)-turn(b))
	})
}

// ClusterOf returns a client for the cluster that a release is on, with the caller's own rights there.
func (i *Inspector) ClusterOf(ctx context.Context, hr *helmv2.HelmRelease) (client.Client, error) {
	// The caller's own rights do not depend on a service account. Naming one avoids reading helm-controller's default.
	own := hr.DeepCopy()
	own.Spec = helmv2.HelmReleaseSpec{KubeConfig: hr.Spec.KubeConfig, ServiceAccountName: "default"}
	s, err := i.Site(ctx, own)
	if err != nil {
		return nil, err
	}
	return s.Own, nil
}

// Secrets returns the mask that hides a release's secret values, as far as the caller may read them.
func (i *Inspector) Secrets(ctx context.Context, hr *helmv2.HelmRelease) *mask.Mask {
	m := &mask.Mask{}
	if hr.Spec.KubeConfig == nil {
		// The caller's own rights are tried first, and then the release's service account, because a caller may have only one of them.
		err := flux.LearnSecrets(ctx, m, i.Client, flux.LiveSecrets{Reader: i.Client}, hr, flux.Storage(hr))
		m.Blind = err != nil
		if !apierrors.IsForbidden(err) || hr.Spec.ServiceAccountName == "" {
			return m
		}
	}
	s, err := i.Site(ctx, hr)
	if err != nil {
		m.Blind = true
		return m
	}
	return s.secrets(ctx)
}
