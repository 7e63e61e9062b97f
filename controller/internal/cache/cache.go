// Package cache keeps the controller's cache small. The cache only tells which releases need nothing,
// and every decision is made on a fresh read.
package cache

import (
	"context"
	"errors"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// PageSize bounds how many whole objects are in memory at once.
const PageSize = 100

// These indexes find Remediations, so that no pass has to go through all of them.
const (
	// ReleaseIndex finds a release's by its name.
	ReleaseIndex = "release"
	// PhaseIndex finds those in a phase.
	PhaseIndex = "phase"
	// HaltsIndex finds those that halt a rollout, by its name.
	HaltsIndex = "halts"
)

// Indexes gives a Remediation's keys in each index.
var Indexes = map[string]client.IndexerFunc{
	ReleaseIndex: func(obj client.Object) []string { return []string{obj.GetLabels()[v1alpha1.ReleaseLabel]} },
	PhaseIndex:   func(obj client.Object) []string { return []string{string(obj.(*v1alpha1.Remediation).Status.Phase)} },
	HaltsIndex: func(obj client.Object) []string {
		if rem := obj.(*v1alpha1.Remediation); rem.Spec.Rollout != "" && policy.HaltsRollout(rem) {
			return []string{rem.Spec.Rollout}
		}
		return nil
	},
}

// Options returns the options of a cache for one shard. Namespace is "" for all of them.
func Options(selector labels.Selector, namespace string) ctrlcache.Options {
	options := ctrlcache.Options{
		ReaderFailOnMissingInformer: true, NewInformer: newInformer,
		ByObject: map[client.Object]ctrlcache.ByObject{
			&helmv2.HelmRelease{}:   {Label: selector, Transform: Strip},
			&v1alpha1.Remediation{}: {Label: selector, Transform: Strip},
		},
	}
	if namespace != "" {
		options.DefaultNamespaces = map[string]ctrlcache.Config{namespace: {}}
	}
	return options
}

// AddIndexes adds the Indexes.
func AddIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	for name, keys := range Indexes {
		if err := indexer.IndexField(ctx, &v1alpha1.Remediation{}, name, keys); err != nil {
			return err
		}
	}
	return nil
}

// newInformer strips HelmReleases page by page. Where the server cannot stream the first list,
// an informer would decode all of it before stripping any.
func newInformer(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	if _, ok := example.(*helmv2.HelmRelease); ok {
		whole := toolscache.ToListerWatcherWithContext(source)
		source = &toolscache.ListWatch{
			WatchFuncWithContext: whole.WatchWithContext,
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				// The server ignores the limit of a list that names a resource version.
				options.ResourceVersion, options.ResourceVersionMatch, options.Limit = "", "", PageSize
				page, err := whole.ListWithContext(ctx, options)
				if apierrors.IsResourceExpired(err) {
					// Seeing that error, the pager would ask for the whole list, and take our one page for it.
					return nil, errors.New(err.Error())
				}
				if list, ok := page.(*helmv2.HelmReleaseList); ok {
					for i := range list.Items {
						list.Items[i] = *stripRelease(&list.Items[i])
					}
				}
				return page, err
			},
		}
	}
	return toolscache.NewSharedIndexInformer(source, example, resync, indexers)
}

// Strip returns what the cache keeps of an object.
func Strip(obj any) (any, error) {
	switch obj := obj.(type) {
	case *helmv2.HelmRelease:
		return stripRelease(obj), nil
	case *v1alpha1.Remediation:
		stripRemediation(obj)
	}
	return obj, nil
}

// stripRelease keeps only what shows that a release needs nothing. The other releases are read in full from the server.
func stripRelease(full *helmv2.HelmRelease) *helmv2.HelmRelease {
	kept := &helmv2.HelmRelease{ObjectMeta: stripMeta(full.ObjectMeta)}
	for key, value := range full.Annotations {
		if strings.HasPrefix(key, policy.AnnotationPrefix) {
			metav1.SetMetaDataAnnotation(&kept.ObjectMeta, key, value)
		}
	}
	kept.Status.Conditions = flux.MinimalConditions(full)
	if flux.UninstallArmed(full) != "" {
		kept.Spec.Install, kept.Spec.Upgrade = full.Spec.Install, full.Spec.Upgrade
		kept.Status.LastAttemptedRevision = full.Status.LastAttemptedRevision
	}
	return kept
}

func stripRemediation(rem *v1alpha1.Remediation) {
	rem.ManagedFields = nil
	plan := rem.Status.Plan
	rem.Status.Plan = v1alpha1.Plan{PlanID: plan.PlanID, Remedies: plan.Remedies, Restore: plan.Restore, Outages: plan.Outages}
	rem.Status.LaggingClaims, rem.Status.MovesClaims = plan.LaggingClaims, plan.MovesClaims
	for _, s := range plan.Steps {
		if s.Left || policy.AwaitsTurn(s) {
			rem.Status.Steps = append(rem.Status.Steps, s)
		}
	}
}

func stripMeta(meta metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion,
		Generation: meta.Generation, Finalizers: meta.Finalizers,
	}
}
