// Package source gives the files and the charts that source-controller and source-watcher would serve after a merge.
package source

import (
	"context"
	"fmt"
	"sync"

	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/go-git/go-git/v5/plumbing"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Finder asks each repository once, and fetches each revision and each chart once. It caches by content and never by
// name, so its answers follow the view of the cluster. It is for one goroutine.
type Finder struct {
	Cluster *input.Merged
	// Scratch is a directory for what is fetched. The caller removes it.
	Scratch string

	asDeployed bool
	shared     *shared
}

// shared is what the Finders of one run have in common.
type shared struct {
	checkout *checkout
	known    map[string]func() (any, error)
	// written has the path of one copy of each file below Scratch.
	written map[plumbing.Hash]string
	// recipes holds the decoded ArtifactGenerators. Nobody changes an object once it is in a view.
	recipes map[*kube.Object]recipes
	// silent holds the error of each origin that has not answered.
	silent sync.Map
}

func (f *Finder) state() *shared {
	if f.shared == nil {
		f.shared = &shared{known: map[string]func() (any, error){}, written: map[plumbing.Hash]string{}, recipes: map[*kube.Object]recipes{}}
	}
	return f.shared
}

// With returns a Finder that shares the caches and the checkout, and reads another view of the cluster.
func (f *Finder) With(cluster *input.Merged) *Finder {
	return &Finder{Cluster: cluster, Scratch: f.Scratch, asDeployed: f.asDeployed, shared: f.state()}
}

// AsDeployed returns a Finder for which the checkout's sources still have the revision that they have in the cluster.
func (f *Finder) AsDeployed() *Finder {
	return &Finder{Cluster: f.Cluster, Scratch: f.Scratch, asDeployed: true, shared: f.state()}
}

// once caches by key. It returns a function that runs get at most once.
func once[T any](f *Finder, key string, get func() (T, error)) func() (T, error) {
	known := f.state().known
	if known[key] == nil {
		known[key] = sync.OnceValues(func() (any, error) { return get() })
	}
	return func() (T, error) {
		value, err := known[key]()
		return value.(T), err
	}
}

// Ref names a source.
type Ref struct{ Kind, Namespace, Name string }

func (r Ref) String() string { return r.Kind + " " + r.Namespace + "/" + r.Name }

func (r Ref) key() client.ObjectKey { return client.ObjectKey{Namespace: r.Namespace, Name: r.Name} }

// object is a source of any kind.
type object interface {
	client.Object
	GetArtifact() *meta.Artifact
}

var kinds = map[string]func() object{
	sourcev1.GitRepositoryKind:    func() object { return &sourcev1.GitRepository{} },
	sourcev1.OCIRepositoryKind:    func() object { return &sourcev1.OCIRepository{} },
	sourcev1.BucketKind:           func() object { return &sourcev1.Bucket{} },
	sourcev1.HelmRepositoryKind:   func() object { return &sourcev1.HelmRepository{} },
	sourcev1.HelmChartKind:        func() object { return &sourcev1.HelmChart{} },
	sourcev1.ExternalArtifactKind: func() object { return &sourcev1.ExternalArtifact{} },
}

// revisionOf is empty if there is no such source, or if it has no artifact.
func revisionOf(source object) string {
	if source == nil || source.GetArtifact() == nil {
		return ""
	}
	return source.GetArtifact().Revision
}

// next returns a source as it will be after the merge, or nil if there will be none.
func (f *Finder) next(ctx context.Context, ref Ref) (object, error) {
	return lookUp(ref, func(into object) error { return f.Cluster.Get(ctx, ref.key(), into) })
}

// live returns a source as the cluster has it, or nil if it has none.
func (f *Finder) live(ctx context.Context, ref Ref) (object, error) {
	return lookUp(ref, func(into object) error { return f.Cluster.Live(ctx, ref.key(), into) })
}

func lookUp(ref Ref, get func(object) error) (object, error) {
	if kinds[ref.Kind] == nil {
		return nil, fmt.Errorf("%s is of no kind of source that check knows", ref)
	}
	source := kinds[ref.Kind]()
	if err := get(source); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return source, nil
}

func (f *Finder) get(ctx context.Context, ref Ref, into client.Object) error {
	err := f.Cluster.Get(ctx, ref.key(), into)
	if apierrors.IsNotFound(err) {
		return missing(ref)
	}
	return err
}

func missing(ref Ref) error { return fmt.Errorf("%s is neither in the input nor in the cluster", ref) }
