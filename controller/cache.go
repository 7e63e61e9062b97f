package controller

import (
	"context"
	"errors"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// pageSize bounds how many whole HelmReleases are in memory at once.
const pageSize = 100

// newInformer strips HelmReleases page by page. Where the server cannot stream the first list,
// an informer would decode all of it before stripping any.
func newInformer(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	if _, ok := example.(*helmv2.HelmRelease); ok {
		whole := toolscache.ToListerWatcherWithContext(source)
		source = &toolscache.ListWatch{
			WatchFuncWithContext: whole.WatchWithContext,
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				// The server does not page a list of any version.
				options.ResourceVersion, options.ResourceVersionMatch, options.Limit = "", "", pageSize
				page, err := whole.ListWithContext(ctx, options)
				if apierrors.IsResourceExpired(err) {
					// Seeing that error, the pager would ask for the whole list, and take our one page for it.
					return nil, errors.New(err.Error())
				}
				if list, ok := page.(*helmv2.HelmReleaseList); ok {
					for i := range list.Items {
						list.Items[i] = *strip(&list.Items[i])
					}
				}
				return page, err
			},
		}
	}
	return toolscache.NewSharedIndexInformer(source, example, resync, indexers)
}

func stripRelease(obj any) (any, error) {
	if full, ok := obj.(*helmv2.HelmRelease); ok {
		return strip(full), nil
	}
	return obj, nil
}

// strip keeps only what tells a release that needs nothing. The others are read in full from the server.
func strip(full *helmv2.HelmRelease) *helmv2.HelmRelease {
	kept := &helmv2.HelmRelease{ObjectMeta: stripMeta(full.ObjectMeta)}
	for key, value := range full.Annotations {
		if strings.HasPrefix(key, policy.AnnotationPrefix) {
			metav1.SetMetaDataAnnotation(&kept.ObjectMeta, key, value)
		}
	}
	kept.Status.Conditions = flux.Essentials(full)
	if flux.UninstallArmed(full) != "" {
		kept.Spec.Install, kept.Spec.Upgrade = full.Spec.Install, full.Spec.Upgrade
		kept.Status.LastAttemptedRevision = full.Status.LastAttemptedRevision
	}
	return kept
}

func stripRemediation(obj any) (any, error) {
	if rem, ok := obj.(*v1alpha1.Remediation); ok {
		rem.ManagedFields = nil
		plan := rem.Status.Plan
		rem.Status.Plan = v1alpha1.Plan{PlanID: plan.PlanID, Remedies: plan.Remedies, Restore: plan.Restore, Outages: plan.Outages}
		for _, s := range plan.Steps {
			if s.Left || awaitsTurn(s) {
				rem.Status.Steps = append(rem.Status.Steps, s)
			}
		}
	}
	return obj, nil
}

func stripMeta(meta metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion,
		Generation: meta.Generation, Finalizers: meta.Finalizers,
	}
}
