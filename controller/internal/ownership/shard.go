package ownership

import (
	"context"
	"fmt"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/helm-remediator/helm-remediator/controller/internal/cache"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Shard is the part of the releases that one controller serves. A Remediation bears the labels of its release
// by which shards select, so that one selector serves for both.
type Shard struct {
	Selector labels.Selector
	// Namespace is the only one that is served, or "" for all.
	Namespace string
	Client    client.Client
	Cache     client.Reader
}

// shardLabel is the one that Flux's manual uses.
const shardLabel = "sharding.fluxcd.io/key"

// Label gives an object the release's labels for sharding.
func (s Shard) Label(obj metav1.Object, release *helmv2.HelmRelease) {
	keys := []string{shardLabel}
	requirements, _ := s.Selector.Requirements()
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

// MayMissOthers reports whether the selector asks for a label that another installation would not give its Remediations.
func (s Shard) MayMissOthers() bool {
	requirements, _ := s.Selector.Requirements()
	return slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() != shardLabel })
}

// Relabel keeps Remediations in their release's shard, or hands them over to it.
func (s Shard) Relabel(ctx context.Context, release *helmv2.HelmRelease, remediations []*v1alpha1.Remediation) error {
	for _, rem := range remediations {
		if err := kube.Patch(ctx, s.Client, rem, func() { s.Label(rem, release) }); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// Adopt labels this shard's Remediations that its cache would miss, such as an earlier version's. It lists only their metadata, once.
func (s Shard) Adopt(ctx context.Context) error {
	var list metav1.PartialObjectMetadataList
	for more := true; more; more = list.Continue != "" {
		list = metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{Continue: list.Continue}}
		list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("RemediationList"))
		if err := s.Client.List(ctx, &list, client.InNamespace(s.Namespace), client.Limit(cache.PageSize), client.Continue(list.Continue)); err != nil {
			return fmt.Errorf("looking for this shard's Remediations: %w", err)
		}
		for _, rem := range list.Items {
			release := &helmv2.HelmRelease{}
			key := client.ObjectKey{Namespace: rem.Namespace, Name: rem.Labels[v1alpha1.ReleaseLabel]}
			if s.Selector.Matches(labels.Set(rem.Labels)) {
				continue
			}
			if ours, err := kube.Find(ctx, s.Cache, key.Namespace, key.Name, release); err != nil {
				return err
			} else if !ours {
				continue
			}
			// The cache keeps no labels.
			if found, err := kube.Find(ctx, s.Client, key.Namespace, key.Name, release); err != nil {
				return err
			} else if !found {
				continue
			}
			before := rem.DeepCopy()
			s.Label(&rem, release)
			if err := s.Client.Patch(ctx, &rem, client.MergeFrom(before)); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}
