// Package federation reaches a cluster by workload identity, as helm-controller does for spec.kubeConfig.configMapRef.
// It is a package of its own because it imports three clouds' libraries.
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
	// tokenCacheSize is enough for one connection, for which a provider makes up to three tokens.
	tokenCacheSize = 8
	// serviceAccountTTL is how long a service account is cached, and so how long its token may be used after it is deleted.
	serviceAccountTTL = time.Minute
)

// Config returns a REST configuration that renews its own token. It uses the given ConfigMap, and never reads it again.
func Config(ctx context.Context, home client.Client, source *corev1.ConfigMap) (*rest.Config, error) {
	auth.EnableObjectLevelWorkloadIdentity()
	tokenCache, err := cache.NewTokenCache(tokenCacheSize)
	if err != nil {
		return nil, err
	}
	ref := meta.KubeConfigReference{ConfigMapRef: &meta.LocalObjectReference{Name: source.Name}}
	return authutils.GetRESTConfig(ctx, ref, source.Namespace, cachingClient{home, source, utilcache.NewExpiring()},
		auth.WithCache(*tokenCache, cache.InvolvedObject{}))
}

// cachingClient serves the ConfigMap from memory and caches service accounts, because Flux's library would otherwise
// read the service account twice for every request.
type cachingClient struct {
	client.Client
	source   *corev1.ConfigMap
	accounts *utilcache.Expiring
}

func (r cachingClient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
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
			r.accounts.Set(key, into.DeepCopy(), serviceAccountTTL)
		}
		return err
	}
	return r.Client.Get(ctx, key, obj, options...)
}
