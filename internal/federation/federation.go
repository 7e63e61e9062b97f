// Package federation reaches a cluster by workload identity, as helm-controller does for spec.kubeConfig.configMapRef.
// It stands apart because it brings in three clouds' libraries.
package federation

import (
	"context"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/auth"
	authutils "github.com/fluxcd/pkg/auth/utils"
	"github.com/fluxcd/pkg/cache"
	corev1 "k8s.io/api/core/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// tokens is room for one connection's: a provider makes up to three.
	tokens = 8
	// accountLife is how long a deleted service account's token may still be used.
	accountLife = time.Minute
)

// Config returns a configuration that renews its own token. The ConfigMap is taken as given, and not read again.
func Config(ctx context.Context, home client.Client, source *corev1.ConfigMap) (*rest.Config, error) {
	auth.EnableObjectLevelWorkloadIdentity()
	kept, err := cache.NewTokenCache(tokens)
	if err != nil {
		return nil, err
	}
	ref := meta.KubeConfigReference{ConfigMapRef: &meta.LocalObjectReference{Name: source.Name}}
	return authutils.GetRESTConfig(ctx, ref, source.Namespace, reader{home, source, utilcache.NewExpiring()},
		auth.WithCache(*kept, cache.InvolvedObject{}))
}

// reader spares the two reads of the service account that the library makes for every request.
type reader struct {
	client.Client
	source   *corev1.ConfigMap
	accounts *utilcache.Expiring
}

func (r reader) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	switch into := obj.(type) {
	case *corev1.ConfigMap:
		r.source.DeepCopyInto(into)
		return nil
	case *corev1.ServiceAccount:
		if known, found := r.accounts.Get(key); found {
			known.(*corev1.ServiceAccount).DeepCopyInto(into)
			return nil
		}
		err := r.Client.Get(ctx, key, into, options...)
		if err == nil {
			r.accounts.Set(key, into.DeepCopy(), accountLife)
		}
		return err
	}
	return r.Client.Get(ctx, key, obj, options...)
}
