// Package backup lists, deletes and restores the backup claims that migrations leave, with a user's own credentials.
package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/plans"
)

// Client works on the backup claims of all clusters that the HelmReleases lead to.
type Client struct {
	Plans *plans.Client
	// Timeout bounds a search, which runs on all clusters at once.
	Timeout time.Duration
}

// Claim is a backup claim, with the JSON keys that the command line prints.
type Claim struct {
	v1alpha1.Backup
	PlanID string `json:"planID"`
	// Release and ReleaseNamespace are empty if nothing says any more whose backup it is.
	Release          string `json:"release"`
	ReleaseNamespace string `json:"releaseNamespace"`
	Remote           bool   `json:"remote"`
	// Cluster is "local", or the namespace/name of the Secret or ConfigMap that leads to the cluster.
	Cluster string `json:"cluster"`
	// State is the claim's phase, or one of the states below.
	State string `json:"state"`
	// via is the release through whose kubeConfig the claim was found.
	via *helmv2.HelmRelease
	// releaseUID is that of the release whose plan made the claim, according to the claim's annotation.
	releaseUID types.UID
}

const (
	// StateInUse marks a claim that may hold the only good copy, since its plan has not ended.
	StateInUse = "InUse"
	// StateTerminating marks a claim that is being deleted.
	StateTerminating = "Terminating"
	// StateUnknown marks a claim that a Remediation records, and that could not be looked for.
	StateUnknown = "Unknown"
)

// Key returns the claim's namespace and name.
func (b Claim) Key() client.ObjectKey { return client.ObjectKey{Namespace: b.Namespace, Name: b.Name} }

func (b Claim) releaseKey() client.ObjectKey {
	return client.ObjectKey{Namespace: b.ReleaseNamespace, Name: b.Release}
}

// isUsedBy reports whether a running plan has made the backup, or restores it.
func (b Claim) isUsedBy(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase == v1alpha1.PhaseRunning && (b.PlanID != "" && rem.Status.PlanID == b.PlanID || rem.Status.Restore == b.Key().String())
}

// Listing is the result of a search. Its warnings say what could not be read.
type Listing struct {
	Backups  []Claim  `json:"backups"`
	Warnings []string `json:"warnings"`
}

// OfRelease returns one release's backup claims.
func (c *Client) OfRelease(ctx context.Context, of *plans.Subject) Listing {
	subjects := []*plans.Subject{of}
	return c.search(ctx, subjects, append(recordedPlaces(subjects), releasePlaces(subjects)...), func(b Claim) bool { return b.releaseKey() == of.Key })
}

// OfPlans returns the backup claims in a namespace, or for "" in all, and those wherever its releases' plans have worked.
func (c *Client) OfPlans(ctx context.Context, namespace string, subjects []*plans.Subject) Listing {
	return c.searchFrom(ctx, namespace, subjects, recordedPlaces(subjects))
}

// All looks further than OfPlans does: a backup outlives its Remediation, so any release may have one.
func (c *Client) All(ctx context.Context, namespace string) (Listing, error) {
	subjects, err := c.Plans.List(ctx, namespace)
	if err != nil {
		return Listing{}, err
	}
	found := c.searchFrom(ctx, namespace, subjects, append(releasePlaces(subjects), recordedPlaces(subjects)...))
	for _, of := range subjects {
		for _, recorded := range recordedBy(of) {
			if of.Release == nil && !slices.ContainsFunc(found.Backups, func(b Claim) bool { return b.Key() == recorded.Key() }) {
				found.Warnings = append(found.Warnings, fmt.Sprintf(
					"HelmRelease %s has been deleted. If it had a spec.kubeConfig, backup claim %s may still be on that cluster", of.Key, recorded.Key()))
			}
		}
	}
	return found, nil
}

// Find returns the backup claim called NAME or NAMESPACE/NAME, provided that it may be acted on. It also returns the claim's release.
func (c *Client) Find(ctx context.Context, namespace, name string) (Claim, *plans.Subject, error) {
	all, err := c.All(ctx, namespace)
	if err != nil {
		return Claim{}, nil, err
	}
	b, err := all.pick(namespace, name)
	of := &plans.Subject{Key: b.releaseKey()}
	if err != nil || b.Release == "" {
		return b, of, err
	}
	if of.Release, err = c.Plans.Release(ctx, of.Key); of.Release != nil {
		err = c.Plans.ReadRemediations(ctx, of)
	}
	return b, of, err
}

func (c *Client) searchFrom(ctx context.Context, namespace string, subjects []*plans.Subject, places []place) Listing {
	places = slices.DeleteFunc(places, func(p place) bool { return p.remote == nil && namespace == "" })
	return c.search(ctx, subjects, append([]place{{nil, namespace}}, places...), func(b Claim) bool {
		return namespace == "" || b.ReleaseNamespace == namespace || !b.Remote && b.Namespace == namespace
	})
}

func (c *Client) search(ctx context.Context, subjects []*plans.Subject, places []place, wanted func(Claim) bool) Listing {
	var unique []place
	for _, p := range places {
		if !slices.Contains(unique, p) {
			unique = append(unique, p)
		}
	}
	found, errs := make([][]Claim, len(unique)), make([]error, len(unique))
	var searches sync.WaitGroup
	for i, p := range unique {
		searches.Go(func() {
			found[i], errs[i] = kube.Within(ctx, c.Timeout, func(ctx context.Context) ([]Claim, error) { return c.read(ctx, p) })
		})
	}
	searches.Wait()

	all, warnings := []Claim{}, []string{}
	for i, p := range unique {
		if errs[i] != nil {
			warnings = append(warnings, fmt.Sprintf("backup claims in %s cannot be read, so only those that Remediations record are listed: %v", p, plans.Clarify(errs[i])))
			found[i] = p.recorded(subjects)
		}
		for _, b := range found[i] {
			b.Remote, b.Cluster, b.via = p.remote != nil, ClusterOf(p.remote), p.remote
			b.attribute(subjects)
			all = append(all, b)
		}
	}
	// Releases that share a remote cluster find each other's claims. A name contains its plan's ID, so equal names mean the same claim.
	slices.SortFunc(all, func(a, b Claim) int {
		return cmp.Or(cmp.Compare(a.Key().String(), b.Key().String()), cmp.Compare(a.State, b.State), cmp.Compare(a.Cluster, b.Cluster))
	})
	all = slices.CompactFunc(all, func(a, b Claim) bool { return a.Key() == b.Key() })
	slices.SortStableFunc(all, func(a, b Claim) int { return cmp.Compare(a.Cluster, b.Cluster) })
	return Listing{slices.DeleteFunc(all, func(b Claim) bool { return !wanted(b) }), warnings}
}

// connect returns a client for a remote release's cluster, or for nil the local one.
func (c *Client) connect(ctx context.Context, remote *helmv2.HelmRelease) (client.Client, error) {
	if remote == nil {
		return c.Plans.Kube, nil
	}
	return c.Plans.Inspector.ClusterOf(ctx, remote)
}

func (c *Client) read(ctx context.Context, p place) (backups []Claim, _ error) {
	cluster, err := c.connect(ctx, p.remote)
	if err != nil {
		return nil, err
	}
	var claims corev1.PersistentVolumeClaimList
	if err := cluster.List(ctx, &claims, client.InNamespace(p.namespace), client.MatchingLabels{v1alpha1.RoleLabel: v1alpha1.RoleBackup}); err != nil {
		return nil, err
	}
	sets := map[string][]appsv1.StatefulSet{}
	for _, claim := range claims.Items {
		uid, _, _ := strings.Cut(claim.Annotations[v1alpha1.MigrationAnnotation], "/")
		b := Claim{PlanID: claim.Labels[v1alpha1.PlanLabel], State: string(claim.Status.Phase), releaseUID: types.UID(uid), Backup: v1alpha1.Backup{
			Namespace: claim.Namespace, Name: claim.Name, Claim: claim.Annotations[v1alpha1.ClaimAnnotation],
			Size: *claim.Spec.Resources.Requests.Storage(), CreatedAt: claim.CreationTimestamp,
		}}
		if capacity, bound := claim.Status.Capacity[corev1.ResourceStorage]; bound {
			b.Size = capacity
		}
		if claim.DeletionTimestamp != nil {
			b.State = StateTerminating
		}
		labels := releaseLabels(ctx, cluster, b, sets)
		b.Release, b.ReleaseNamespace = labels[kube.NameLabel], labels[kube.NamespaceLabel]
		backups = append(backups, b)
	}
	return backups, nil
}

// releaseLabels returns the labels of the migrated claim, or of its StatefulSet. They outlast the Remediation and the release's UID.
// Sets holds the StatefulSets of each namespace that has been listed.
func releaseLabels(ctx context.Context, cluster client.Reader, b Claim, sets map[string][]appsv1.StatefulSet) map[string]string {
	var migrated corev1.PersistentVolumeClaim
	if _, err := kube.Find(ctx, cluster, b.Namespace, b.Claim, &migrated); err != nil || migrated.Labels[kube.NameLabel] != "" {
		return migrated.Labels
	}
	if _, listed := sets[b.Namespace]; !listed {
		var list appsv1.StatefulSetList
		// If the user may not list StatefulSets, the backup is shown without a release.
		_ = cluster.List(ctx, &list, client.InNamespace(b.Namespace))
		sets[b.Namespace] = list.Items
	}
	for _, set := range sets[b.Namespace] {
		if _, made := kube.TemplateOf(&set, b.Claim); made {
			return set.Labels
		}
	}
	return nil
}

// attribute finds the release whose plan made the backup, and notes whether a plan uses it.
func (b *Claim) attribute(subjects []*plans.Subject) {
	for _, of := range subjects {
		// When the migrated claim and the Remediation are gone, only the backup's own annotation is left.
		annotated := b.Release == "" && b.releaseUID != "" && of.Release != nil && of.Release.UID == b.releaseUID
		if annotated || b.PlanID != "" && of.WithPlan(b.PlanID) != nil {
			b.Release, b.ReleaseNamespace = of.Key.Name, of.Key.Namespace
		}
		if slices.ContainsFunc(of.Remediations, b.isUsedBy) {
			b.State = StateInUse
		}
	}
}
