// Package plans reads, approves, aborts and follows the controller's plans, with a user's own credentials.
package plans

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/cause"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Client works on the cluster that has the HelmReleases.
type Client struct {
	Kube client.Client
	// Watcher must have no time limit on its requests.
	Watcher   client.WithWatch
	Inspector Inspector
	// Patience is how long the controller may take to write a plan.
	Patience time.Duration
}

// Inspector looks at a release as the controller would, and changes nothing.
type Inspector interface {
	Plan(ctx context.Context, hr *helmv2.HelmRelease) (*remediate.Plan, error)
	Restore(ctx context.Context, hr *helmv2.HelmRelease, backup string) (*remediate.Plan, error)
	Outgrown(ctx context.Context, hr *helmv2.HelmRelease, rem *v1alpha1.Remediation) (*v1alpha1.Plan, error)
	Causes(ctx context.Context, hr *helmv2.HelmRelease) *cause.Diagnosis
	Secrets(ctx context.Context, hr *helmv2.HelmRelease) *mask.Mask
	ClusterOf(ctx context.Context, hr *helmv2.HelmRelease) (client.Client, error)
}

// Subject is a release with its Remediations, which may outlive it.
type Subject struct {
	Key client.ObjectKey
	policy.Subject
	// Named is the Remediation that the user has named, if any.
	Named *v1alpha1.Remediation
	// Diagnosis is nil until Diagnose has found the release not Ready.
	Diagnosis *cause.Diagnosis
}

// Chosen returns the Remediation that a command acts on, or nil.
func (s *Subject) Chosen() *v1alpha1.Remediation { return cmp.Or(s.Named, s.Current()) }

// Shown is like Chosen, but it passes over a closed plan when the release has failed again since.
func (s *Subject) Shown() *v1alpha1.Remediation {
	if rem := s.Chosen(); s.Named != nil || !s.IsFailing() || s.IsOpen(rem) && !isEndedInBackground(rem) {
		return rem
	}
	return nil
}

// isEndedInBackground reports whether a plan is open only because its claims still lag, which explains no failure of the release.
func isEndedInBackground(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase.Finished() && policy.IsBackground(&rem.Status.Plan)
}

// About returns a copy of the subject in which that Remediation is the chosen one.
func (s *Subject) About(rem *v1alpha1.Remediation) *Subject {
	return &Subject{Key: s.Key, Subject: s.Subject, Named: rem}
}

// WithPlan returns the Remediation of a plan, or nil.
func (s *Subject) WithPlan(planID string) *v1alpha1.Remediation {
	for _, rem := range s.Remediations {
		if rem.Status.PlanID == planID {
			return rem
		}
	}
	return nil
}

// ReleaseOf names the HelmRelease that a Remediation is for.
func ReleaseOf(rem *v1alpha1.Remediation) client.ObjectKey {
	return client.ObjectKey{Namespace: rem.Namespace, Name: rem.Spec.Release}
}

// Release returns a HelmRelease, or nil if there is none.
func (c *Client) Release(ctx context.Context, key client.ObjectKey) (*helmv2.HelmRelease, error) {
	hr := &helmv2.HelmRelease{}
	if err := c.Kube.Get(ctx, key, hr); err != nil {
		return nil, client.IgnoreNotFound(IfNoMatch(err, ErrNoFlux))
	}
	return hr, nil
}

// ReadRemediations brings a subject's Remediations up to date.
func (c *Client) ReadRemediations(ctx context.Context, of *Subject) (err error) {
	of.Remediations, err = inspect.Remediations(ctx, c.Kube, of.Key)
	return IfNoMatch(err, ErrNoCRD)
}

// Read returns a release and its Remediations, which it reads in that order.
func (c *Client) Read(ctx context.Context, key client.ObjectKey) (of *Subject, err error) {
	of = &Subject{Key: key}
	if of.Release, err = c.Release(ctx, key); err != nil {
		return of, err
	}
	return of, c.ReadRemediations(ctx, of)
}

// List returns the releases of a namespace, or for "" of all, sorted by name. It includes deleted ones that have left a Remediation.
func (c *Client) List(ctx context.Context, namespace string) ([]*Subject, error) {
	var remediations v1alpha1.RemediationList
	if err := c.Kube.List(ctx, &remediations, client.InNamespace(namespace)); err != nil {
		return nil, IfNoMatch(err, ErrNoCRD)
	}
	var releases helmv2.HelmReleaseList
	if err := c.Kube.List(ctx, &releases, client.InNamespace(namespace)); err != nil {
		return nil, IfNoMatch(err, ErrNoFlux)
	}
	all := map[client.ObjectKey]*Subject{}
	for _, hr := range releases.Items {
		key := client.ObjectKeyFromObject(&hr)
		all[key] = &Subject{Key: key, Subject: policy.Subject{Release: &hr}}
	}
	slices.SortStableFunc(remediations.Items, func(a, b v1alpha1.Remediation) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, rem := range remediations.Items {
		key := ReleaseOf(&rem)
		all[key] = cmp.Or(all[key], &Subject{Key: key})
		all[key].Remediations = append(all[key].Remediations, &rem)
	}
	return slices.SortedFunc(maps.Values(all), func(a, b *Subject) int { return cmp.Compare(a.Key.String(), b.Key.String()) }), nil
}

// Await reads a release again and again until done reports true. After the limit, it returns context.DeadlineExceeded.
func (c *Client) Await(ctx context.Context, key client.ObjectKey, limit time.Duration, done func(*Subject) (bool, error)) error {
	return wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, limit, true, func(ctx context.Context) (bool, error) {
		of, err := c.Read(ctx, key)
		if err != nil {
			return false, err
		}
		return done(of)
	})
}

// Edit patches what change does to a HelmRelease, and starts afresh on a conflict. It does nothing if the release is gone.
func (c *Client) Edit(ctx context.Context, key client.ObjectKey, change func(*Subject)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		of, err := c.Read(ctx, key)
		if err != nil || of.Release == nil {
			return err
		}
		return kube.Patch(ctx, c.Kube, of.Release, func() { change(of) })
	})
}

// Plan plans as the controller does, for which a request to restore a backup comes before any repair.
func (c *Client) Plan(ctx context.Context, hr *helmv2.HelmRelease) (*remediate.Plan, error) {
	if backup := policy.RestoreRequest(hr); backup != "" {
		return c.Inspector.Restore(ctx, hr, backup)
	}
	return c.Inspector.Plan(ctx, hr)
}

// Waiters finds what waits for each release. It falls back on one namespace if the user may read no others.
// The caller passes the releases of all namespaces if it has them already. With an error, it returns what it could read.
func (c *Client) Waiters(ctx context.Context, namespace string, all []*Subject) (_ flux.Waiters, err error) {
	var units []flux.Unit
	for _, of := range all {
		if of.Release != nil {
			units = append(units, flux.UnitOf(of.Release))
		}
	}
	lists := []client.ObjectList{&kustomizev1.KustomizationList{}}
	if all == nil {
		lists = append(lists, &helmv2.HelmReleaseList{})
	}
	for _, list := range lists {
		failed := c.Kube.List(ctx, list)
		if apierrors.IsForbidden(failed) && namespace != "" {
			failed = c.Kube.List(ctx, list, client.InNamespace(namespace))
		}
		err = errors.Join(err, IfNoMatch(failed, nil), meta.EachListItem(list, func(item runtime.Object) error {
			units = append(units, flux.UnitOf(item.(flux.UnitObject)))
			return nil
		}))
	}
	return flux.WaitersAmong(units), err
}
