package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
)

// Artifact is what a source serves.
type Artifact struct {
	// Dir is below Scratch, and holds only regular files. Artifacts with the same files share it, so the caller must not change it.
	Dir      string
	Revision string
}

// served is an artifact that has not been written to the disk.
type served struct {
	*tree
	revision string
}

// Artifact returns a source's files after the merge.
func (f *Finder) Artifact(ctx context.Context, ref Ref) (*Artifact, error) {
	return f.walk().artifact(ctx, ref, "")
}

// Deployed returns a source's files at a revision that the cluster has applied. Without one, it takes the revision that the source has now.
func (f *Finder) Deployed(ctx context.Context, ref Ref, revision string) (*Artifact, error) {
	return f.walk().inThePast().artifact(ctx, ref, revision)
}

// Moves reports whether a source's artifact may be another after the merge. It downloads nothing.
func (f *Finder) Moves(ctx context.Context, ref Ref) (bool, error) { return f.walk().moves(ctx, ref) }

// maxSteps limits how often one source may lead to others, by includes and generators.
const maxSteps = 1000

// walk goes from a source to those that it is made of.
type walk struct {
	*Finder
	// past is set if the walk finds what the cluster has now.
	past  bool
	trail []Ref
	steps *int
}

func (f *Finder) walk() walk { return walk{Finder: f, steps: new(0)} }

func (w walk) inThePast() walk {
	return walk{Finder: w.With(w.Cluster.Unchanged()), past: true, steps: w.steps}
}

func (w walk) into(ref Ref) (walk, error) {
	if *w.steps++; slices.Contains(w.trail, ref) {
		return w, fmt.Errorf("%s is made of itself, by way of %s", ref, w.trail[len(w.trail)-1])
	} else if *w.steps > maxSteps {
		return w, fmt.Errorf("%s leads to other sources more than %d times", append(w.trail, ref)[0], maxSteps)
	}
	w.trail = append(slices.Clip(w.trail), ref)
	return w, nil
}

// checkoutFor returns the checkout if the source's files are to come from it.
func (w walk) checkoutFor(source object) *checkout {
	if c := w.state().checkout; !w.past && !w.asDeployed && c.standsFor(source) {
		return c
	}
	return nil
}

func (w walk) artifact(ctx context.Context, ref Ref, revision string) (*Artifact, error) {
	s, err := w.serve(ctx, ref, revision)
	if err != nil {
		return nil, err
	}
	dir, err := w.unpack(s.tree)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	return &Artifact{dir, s.revision}, nil
}

// serve returns a source's files. Without a revision, it finds out which one the source will have.
func (w walk) serve(ctx context.Context, ref Ref, revision string) (s served, err error) {
	if w, err = w.into(ref); err != nil {
		return s, err
	}
	if ref.Kind == sourcev1.ExternalArtifactKind {
		s, err = w.generated(ctx, ref, revision)
		return s, about(ref, err)
	}
	source, err := w.next(ctx, ref)
	if err != nil {
		return s, err
	} else if source == nil {
		return s, missing(ref)
	}
	if revision == "" {
		if revision, err = w.keptRevision(ctx, ref, source); err != nil {
			return s, err
		} else if revision == "" && w.past {
			return s, fmt.Errorf("%s has no artifact in the cluster", ref)
		}
	}
	switch source := source.(type) {
	case *sourcev1.GitRepository:
		s, err = w.git(ctx, source, revision)
	case *sourcev1.OCIRepository:
		s, err = w.oci(ctx, source, revision)
	case *sourcev1.Bucket:
		s, err = w.bucket(source)
	default:
		err = errNotFetched
	}
	return s, about(ref, err)
}

var errNotFetched = errors.New("check does not fetch the files of this kind of source")

func about(ref Ref, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", ref, err)
}

// keptRevision returns the revision that the cluster has from the place that a source will follow, if it has one.
func (f *Finder) keptRevision(ctx context.Context, ref Ref, source object) (revision string, _ error) {
	live, err := f.live(ctx, ref)
	if live != nil && locationOf(live) == locationOf(source) {
		revision = revisionOf(live)
	}
	if c := f.state().checkout; f.asDeployed && c.standsFor(source) {
		revision = cmp.Or(revision, c.deployed)
	}
	return revision, err
}

func (w walk) bucket(source *sourcev1.Bucket) (served, error) {
	c := w.checkoutFor(source)
	if c == nil {
		return served{}, errNotFetched
	}
	files, err := once(w.Finder, "bucket "+ptr.Deref(source.Spec.Ignore, ""), func() (*tree, error) { return c.files.listed(source.Spec.Ignore) })()
	return served{files, "sha256:" + c.files.id()}, err
}

func (w walk) moves(ctx context.Context, ref Ref) (bool, error) {
	w, err := w.into(ref)
	if err != nil {
		return false, err
	}
	if ref.Kind == sourcev1.ExternalArtifactKind {
		return w.generatedMoves(ctx, ref)
	}
	next, err := w.next(ctx, ref)
	if err != nil {
		return false, err
	}
	live, err := w.live(ctx, ref)
	if err != nil || next == nil || live == nil {
		return next != nil || live != nil, err
	}
	if w.checkoutFor(next) != nil || locationOf(next) != locationOf(live) || !equality.Semantic.DeepEqual(settingsOf(next), settingsOf(live)) {
		return true, nil
	}
	var inputs []Ref
	switch next := next.(type) {
	case *sourcev1.GitRepository:
		for _, include := range next.Spec.Include {
			inputs = append(inputs, Ref{ref.Kind, ref.Namespace, include.GitRepositoryRef.Name})
		}
	case *sourcev1.HelmChart:
		inputs = []Ref{sourceOf(next)}
	}
	return w.anyMoves(ctx, inputs)
}

func (w walk) anyMoves(ctx context.Context, refs []Ref) (bool, error) {
	for _, ref := range refs {
		if moves, err := w.moves(ctx, ref); moves || err != nil {
			return moves, err
		}
	}
	return false, nil
}

// settingsOf returns the fields that decide what a source makes of a revision.
func settingsOf(source object) []any {
	switch source := source.(type) {
	case *sourcev1.GitRepository:
		return []any{source.Spec.Ignore, source.Spec.Include, source.Spec.SparseCheckout, source.Spec.RecurseSubmodules}
	case *sourcev1.OCIRepository:
		return []any{source.Spec.Ignore, source.GetLayerMediaType(), source.GetLayerOperation()}
	case *sourcev1.Bucket:
		return []any{source.Spec.Ignore}
	case *sourcev1.HelmChart:
		return []any{withDefaults(source.Spec)}
	}
	return nil
}
