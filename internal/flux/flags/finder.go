package flags

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	controllerName = "helm-controller"
	// componentLabel is on the Deployments that Flux installs, and on the shards that are copied from them.
	componentLabel = "app.kubernetes.io/component"
	fluxNamespace  = "flux-system"

	// searchInterval is how long a list across all namespaces is cached. readInterval is the same for one namespace.
	searchInterval = 30 * time.Second
	readInterval   = time.Second
)

// Finder finds helm-controller's Deployments. It shares each read among the releases that ask at about the same time.
type Finder struct {
	client client.Reader
	clock  clock.PassiveClock

	mu sync.Mutex
	// cache is keyed by namespace. The entry for all namespaces serves only to tell which namespaces to read.
	cache map[string]cacheEntry
}

// cacheEntry holds the helm-controller Deployments that were found in one namespace.
type cacheEntry struct {
	at          time.Time
	deployments []*deployment
	// forbidden is set if a request was forbidden. stale is set if Deployments from the previous entry were kept as a result.
	forbidden, stale bool
}

// NewFinder returns a Finder with an empty cache. It makes no request.
func NewFinder(c client.Reader, clock clock.PassiveClock) *Finder {
	return &Finder{client: c, clock: clock, cache: map[string]cacheEntry{}}
}

// For returns the flags of the helm-controller that serves a release. With fresh, it reads the Deployments again. An
// error means that the API server has not answered, so the caller must assume nothing about the flags.
func (f *Finder) For(ctx context.Context, hr *helmv2.HelmRelease, fresh bool) (Set, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maxAge := readInterval
	if fresh {
		maxAge = 0
	}
	set, err := f.find(ctx, hr, searchInterval, maxAge)
	if err == nil && fresh && set.Warning != "" {
		set, err = f.find(ctx, hr, 0, readInterval)
	}
	if err != nil {
		return Set{}, fmt.Errorf("reading helm-controller's Deployment: %w", err)
	}
	return set, nil
}

func (f *Finder) find(ctx context.Context, hr *helmv2.HelmRelease, searchAge, readAge time.Duration) (Set, error) {
	everywhere, err := f.cached(ctx, metav1.NamespaceAll, searchAge)
	if err != nil {
		return Set{}, err
	}
	others := sets.New[string]()
	for _, d := range everywhere.deployments {
		others.Insert(d.key.Namespace)
	}
	if everywhere.forbidden {
		others.Insert(hr.Namespace)
	}
	// watching collects the other shards, in case the release's own is one that we may not read.
	var serving, watching Set
	var servedByFlux, stale bool
	for _, namespace := range append([]string{fluxNamespace}, sets.List(others.Delete(fluxNamespace))...) {
		// If flux-system serves the release, other tenants' namespaces are skipped. Any tenant could otherwise block
		// everybody's plans with a Deployment named helm-controller that has other flags.
		if servedByFlux && namespace != hr.Namespace {
			continue
		}
		here, err := f.cached(ctx, namespace, readAge)
		if err != nil {
			return Set{}, err
		}
		for _, d := range here.deployments {
			if d.serves(hr) {
				serving.deployments = append(serving.deployments, d)
				servedByFlux, stale = servedByFlux || namespace == fluxNamespace, stale || here.stale
			} else if d.watches(hr.Namespace) && everywhere.forbidden {
				watching.deployments = append(watching.deployments, d)
			}
		}
	}

	why := "no Deployment that is named helm-controller, or labelled " + componentLabel + "=helm-controller, serves the release"
	if everywhere.forbidden {
		why = "this account may not list Deployments in all namespaces, and none that it may read serves the release"
	}
	switch {
	case stale:
		serving.Warning = "helm-controller's Deployment may not be read any more, so its flags are taken to be as they were last read."
	case len(serving.deployments) > 0:
	case len(watching.deployments) > 0:
		watching.fromOtherShards = true
		watching.Warning = fmt.Sprintf("helm-controller's flags cannot be read: %s. Its %s is taken to be that of Deployment %s, and its other flags to be unset.",
			why, DefaultServiceAccount, watching.deployments[0].key)
		return watching, nil
	default:
		serving.Warning = fmt.Sprintf("helm-controller's flags cannot be read: %s. They are taken to be unset. If it has %s, give helm-remediator that flag too.",
			why, DefaultServiceAccount)
	}
	return serving, nil
}

// cached returns a namespace's cache entry, and first refreshes it if it has reached maxAge.
func (f *Finder) cached(ctx context.Context, namespace string, maxAge time.Duration) (cacheEntry, error) {
	last, known := f.cache[namespace]
	if known && f.clock.Since(last.at) < maxAge {
		return last, nil
	}
	byName, byLabel, err := f.query(ctx, namespace)
	if err != nil {
		return cacheEntry{}, err
	}
	entry := cacheEntry{at: f.clock.Now(), forbidden: byName.forbidden || byLabel.forbidden}
	for _, found := range slices.Concat(byName.found, byLabel.found) {
		d := &deployment{key: client.ObjectKeyFromObject(&found)}
		if entry.has(d) {
			continue
		}
		if namespace != metav1.NamespaceAll {
			if d, err = parseDeployment(ctx, f.client, &found); err != nil {
				return cacheEntry{}, err
			}
		}
		entry.deployments = append(entry.deployments, d)
	}
	// A Deployment that we may no longer read is kept, since forgetting its flags could make us act with more rights.
	for _, d := range last.deployments {
		hidden := d.key.Name == controllerName && byName.forbidden || d.key.Name != controllerName && byLabel.forbidden
		if hidden && !entry.has(d) {
			entry.deployments, entry.stale = append(entry.deployments, d), true
		}
	}
	f.cache[namespace] = entry
	return entry, nil
}

func (r cacheEntry) has(other *deployment) bool {
	return slices.ContainsFunc(r.deployments, func(d *deployment) bool { return d.key == other.key })
}

// queryResult holds the Deployments that one request has found, and whether the request was forbidden.
type queryResult struct {
	found     []appsv1.Deployment
	forbidden bool
}

// query finds helm-controller's Deployments by name and by label. The requests are separate, because a role may grant
// access to that one name only.
func (f *Finder) query(ctx context.Context, namespace string) (byName, byLabel queryResult, _ error) {
	var named, labelled appsv1.DeploymentList
	var err error
	if namespace == metav1.NamespaceAll {
		err = f.client.List(ctx, &named, client.MatchingFields{metav1.ObjectNameField: controllerName})
	} else {
		var one appsv1.Deployment
		if err = f.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: controllerName}, &one); err == nil {
			named.Items = append(named.Items, one)
		}
	}
	if isTransient(err) {
		return byName, byLabel, err
	}
	byName = queryResult{named.Items, apierrors.IsForbidden(err)}
	err = f.client.List(ctx, &labelled, client.InNamespace(namespace), client.MatchingLabels{componentLabel: controllerName})
	if isTransient(err) {
		return byName, byLabel, err
	}
	return byName, queryResult{labelled.Items, apierrors.IsForbidden(err)}, nil
}

// isTransient reports whether a read may succeed on a retry. NotFound and Forbidden are final answers.
func isTransient(err error) bool {
	return err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err)
}
