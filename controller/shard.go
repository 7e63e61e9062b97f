package controller

import (
	"context"
	"fmt"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// A Remediation bears those labels of its release by which shards select, so that one selector serves for both.

// shardLabel is the one that Flux's manual uses.
const shardLabel = "sharding.fluxcd.io/key"

// followShard gives an object the release's labels for sharding.
func (r *reconciler) followShard(obj metav1.Object, release *helmv2.HelmRelease) {
	keys := []string{shardLabel}
	requirements, _ := r.selector.Requirements()
	for _, requirement := range requirements {
		keys = append(keys, requirement.Key())
	}
	all := labels.Merge(obj.GetLabels(), nil)
	for _, key := range keys {
		if value, set := release.Labels[key]; set {
			all[key] = value
		} else if key != v1alpha1.ReleaseLabel {
			delete(all, key)
		}
	}
	obj.SetLabels(all)
}

// relabel keeps Remediations in their release's shard, or hands them over to it.
func (p *pass) relabel(ctx context.Context, release *helmv2.HelmRelease) error {
	for _, rem := range p.Remediations {
		if err := kube.Patch(ctx, p.client, rem, func() { p.followShard(rem, release) }); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// adopt labels this shard's Remediations that its cache would miss, such as an earlier version's. It lists only their metadata, once.
func (r *reconciler) adopt(ctx context.Context) error {
	var list metav1.PartialObjectMetadataList
	for more := true; more; more = list.Continue != "" {
		list = metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{Continue: list.Continue}}
		list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("RemediationList"))
		if err := r.client.List(ctx, &list, client.InNamespace(r.watched()), client.Limit(pageSize), client.Continue(list.Continue)); err != nil {
			return fmt.Errorf("looking for this shard's Remediations: %w", err)
		}
		for _, rem := range list.Items {
			release := &helmv2.HelmRelease{}
			key := client.ObjectKey{Namespace: rem.Namespace, Name: rem.Labels[v1alpha1.ReleaseLabel]}
			if r.selector.Matches(labels.Set(rem.Labels)) {
				continue
			}
			if ours, err := kube.Find(ctx, r.cache, key.Namespace, key.Name, release); err != nil {
				return err
			} else if !ours {
				continue
			}
			// The cache keeps no labels.
			if found, err := kube.Find(ctx, r.client, key.Namespace, key.Name, release); err != nil {
				return err
			} else if !found {
				continue
			}
			before := rem.DeepCopy()
			r.followShard(&rem, release)
			if err := r.client.Patch(ctx, &rem, client.MergeFrom(before)); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}

// watched is the one namespace that the controller serves, or "".
func (o Options) watched() string {
	if o.Watch.AllNamespaces {
		return ""
	}
	return o.Namespace
}
