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
	program = "helm-controller"
	// componentLabel is on the Deployments that Flux installs, and on the shards that are copied from them.
	componentLabel = "app.kubernetes.io/component"
	fluxNamespace  = "flux-system"

	// searchEvery spaces the lists across all namespaces, and readEvery the reads in one.
	searchEvery = 30 * time.Second
	readEvery   = time.Second
)

// Finder finds helm-controller's Deployments. It shares each read among the releases that ask at about the same time.
type Finder struct {
	client client.Reader
	clock  clock.PassiveClock

	mu sync.Mutex
	// readings are by namespace. That of all namespaces only tells in which ones to read.
	readings map[string]reading
}

// reading is what one namespace held.
type reading struct {
	at          time.Time
	deployments []*deployment
	// refused is set if a part of it was forbidden, and kept if an earlier reading has had to fill in for that.
	refused, kept bool
}

// NewFinder makes no request.
func NewFinder(c client.Reader, clock clock.PassiveClock) *Finder {
	return &Finder{client: c, clock: clock, readings: map[string]reading{}}
}

// For returns the flags that hold for a release. With fresh, they are read now.
// An error means that the API server has not answered, and that nothing may be assumed.
func (f *Finder) For(ctx context.Context, hr *helmv2.HelmRelease, fresh bool) (Set, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maxAge := readEvery
	if fresh {
		maxAge = 0
	}
	set, err := f.find(ctx, hr, searchEvery, maxAge)
	if err == nil && fresh && set.Warning != "" {
		set, err = f.find(ctx, hr, 0, readEvery)
	}
	if err != nil {
		return Set{}, fmt.Errorf("reading helm-controller's Deployment: %w", err)
	}
	return set, nil
}

func (f *Finder) find(ctx context.Context, hr *helmv2.HelmRelease, searchAge, readAge time.Duration) (Set, error) {
	everywhere, err := f.recall(ctx, metav1.NamespaceAll, searchAge)
	if err != nil {
		return Set{}, err
	}
	others := sets.New[string]()
	for _, d := range everywhere.deployments {
		others.Insert(d.key.Namespace)
	}
	if everywhere.refused {
		others.Insert(hr.Namespace)
	}
	// watching are the other shards, where the release's own may be out of sight.
	var serving, watching Set
	var servedByFlux, kept bool
	for _, namespace := range append([]string{fluxNamespace}, sets.List(others.Delete(fluxNamespace))...) {
		// Any tenant can name a Deployment so, and would stop all others' plans by disagreeing.
		if servedByFlux && namespace != hr.Namespace {
			continue
		}
		here, err := f.recall(ctx, namespace, readAge)
		if err != nil {
			return Set{}, err
		}
		for _, d := range here.deployments {
			if d.serves(hr) {
				serving.deployments = append(serving.deployments, d)
				servedByFlux, kept = servedByFlux || namespace == fluxNamespace, kept || here.kept
			} else if d.watches(hr.Namespace) && everywhere.refused {
				watching.deployments = append(watching.deployments, d)
			}
		}
	}

	why := "no Deployment that is named helm-controller, or labelled " + componentLabel + "=helm-controller, serves the release"
	if everywhere.refused {
		why = "this account may not list Deployments in all namespaces, and none that it may read serves the release"
	}
	switch {
	case kept:
		serving.Warning = "helm-controller's Deployment may not be read any more, so its flags are taken to be as they were last read."
	case len(serving.deployments) > 0:
	case len(watching.deployments) > 0:
		watching.borrowed = true
		watching.Warning = fmt.Sprintf("helm-controller's flags cannot be read: %s. Its %s is taken to be that of Deployment %s, and its other flags to be unset.",
			why, DefaultServiceAccount, watching.deployments[0].key)
		return watching, nil
	default:
		serving.Warning = fmt.Sprintf("helm-controller's flags cannot be read: %s. They are taken to be unset. If it has %s, give helm-remediator that flag too.",
			why, DefaultServiceAccount)
	}
	return serving, nil
}

// recall returns a reading that is younger than maxAge.
func (f *Finder) recall(ctx context.Context, namespace string, maxAge time.Duration) (reading, error) {
	last, known := f.readings[namespace]
	if known && f.clock.Since(last.at) < maxAge {
		return last, nil
	}
	byName, byLabel, err := f.read(ctx, namespace)
	if err != nil {
		return reading{}, err
	}
	now := reading{at: f.clock.Now(), refused: byName.refused || byLabel.refused}
	for _, found := range slices.Concat(byName.found, byLabel.found) {
		d := &deployment{key: client.ObjectKeyFromObject(&found)}
		if now.has(d) {
			continue
		}
		if namespace != metav1.NamespaceAll {
			if d, err = parse(ctx, f.client, &found); err != nil {
				return reading{}, err
			}
		}
		now.deployments = append(now.deployments, d)
	}
	// The loss of a right to read must not make us act with more rights than before.
	for _, d := range last.deployments {
		if hidden := d.key.Name == program && byName.refused || d.key.Name != program && byLabel.refused; hidden && !now.has(d) {
			now.deployments, now.kept = append(now.deployments, d), true
		}
	}
	f.readings[namespace] = now
	return now, nil
}

func (r reading) has(other *deployment) bool {
	return slices.ContainsFunc(r.deployments, func(d *deployment) bool { return d.key == other.key })
}

// answer is the API server's to one request.
type answer struct {
	found   []appsv1.Deployment
	refused bool
}

// read asks by name apart, since a role can grant that for the one name.
func (f *Finder) read(ctx context.Context, namespace string) (byName, byLabel answer, _ error) {
	var named, labelled appsv1.DeploymentList
	var err error
	if namespace == metav1.NamespaceAll {
		err = f.client.List(ctx, &named, client.MatchingFields{metav1.ObjectNameField: program})
	} else {
		var one appsv1.Deployment
		if err = f.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: program}, &one); err == nil {
			named.Items = append(named.Items, one)
		}
	}
	if isTransient(err) {
		return byName, byLabel, err
	}
	byName = answer{named.Items, apierrors.IsForbidden(err)}
	if err = f.client.List(ctx, &labelled, client.InNamespace(namespace), client.MatchingLabels{componentLabel: program}); isTransient(err) {
		return byName, byLabel, err
	}
	return byName, answer{labelled.Items, apierrors.IsForbidden(err)}, nil
}

// isTransient reports whether an error leaves open what is there to read.
func isTransient(err error) bool {
	return err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err)
}
