package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/storage/filesystem"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
)

// checkout is a folder that stands for the next revision of some sources.
type checkout struct {
	at location
	// sources are those that follow the location in the cluster, and deployed is the revision that they have there.
	sources  []Ref
	deployed string
	files    *tree
	// commit is HEAD if the files are HEAD's, and otherwise stands in for the commit that has not been made yet.
	commit plumbing.Hash
	// stores hold the history of the repository and of its submodules.
	stores []*filesystem.Storage
}

// UseCheckout lets a folder stand for the next revision of the cluster's sources, and returns these. They are found by the
// folder's origin, unless one is named as [KIND/]NAMESPACE/NAME.
func (f *Finder) UseCheckout(ctx context.Context, dir, named string) (_ []Ref, err error) {
	c := &checkout{}
	if named != "" {
		if c.at, err = f.locate(ctx, named); err != nil {
			return nil, err
		}
	}
	if named == "" || c.at.kind == sourcev1.GitRepositoryKind {
		err = f.readRepository(ctx, c, dir)
	} else if c.files, err = readFolder(dir); err != nil {
		err = fmt.Errorf("reading %s: %w", dir, err)
	}
	if err != nil {
		return nil, err
	}
	all, err := f.liveSources(ctx, c.at.kind)
	for _, source := range all {
		if locationOf(source).is(c.at) {
			c.sources = append(c.sources, Ref{c.at.kind, source.GetNamespace(), source.GetName()})
			c.deployed = cmp.Or(c.deployed, revisionOf(source))
		}
	}
	f.state().checkout = c
	return slices.Clone(c.sources), err
}

func (f *Finder) readRepository(ctx context.Context, c *checkout, dir string) error {
	work, err := openWorktree(dir)
	if err != nil {
		return err
	}
	if c.at == (location{}) {
		origins, err := work.origins()
		if err != nil {
			return fmt.Errorf("reading the Git settings of %s: %w", work.root, err)
		} else if len(origins) == 0 {
			return fmt.Errorf("%s has no remote named origin: name its source with --source NAMESPACE/NAME", work.root)
		}
		if c.at, err = f.locateOrigin(ctx, origins); err != nil {
			return err
		}
	}
	if c.files, err = work.read(); err != nil {
		return fmt.Errorf("reading the repository %s: %w", work.root, err)
	}
	c.stores, c.commit = append([]*filesystem.Storage{work.store}, work.submodules...), work.head()
	if committed, err := readCommit(work.store, c.commit); err != nil || committed.id() != c.files.id() {
		c.commit = plumbing.ComputeHash(plumbing.CommitObject, []byte(c.files.id()))
	}
	return nil
}

func (f *Finder) liveSources(ctx context.Context, kind string) ([]object, error) {
	all, err := f.Cluster.AllLive(ctx, sourcev1.GroupVersion.WithKind(kind).GroupKind())
	if err != nil {
		return nil, fmt.Errorf("listing the cluster's sources of the kind %s: %w", kind, err)
	}
	sources := make([]object, len(all))
	for i, obj := range all {
		sources[i] = kinds[kind]()
		if err := input.Decode(obj, sources[i]); err != nil {
			return nil, err
		}
	}
	return sources, nil
}

// locate reads the flag --source.
func (f *Finder) locate(ctx context.Context, named string) (location, error) {
	parts, allowed := strings.Split(named, "/"), []string{sourcev1.GitRepositoryKind, sourcev1.OCIRepositoryKind, sourcev1.BucketKind}
	if len(parts) == 3 {
		allowed = slices.DeleteFunc(allowed, func(kind string) bool { return !strings.EqualFold(kind, parts[0]) })
		parts = parts[1:]
	}
	if len(parts) != 2 || len(allowed) == 0 || slices.Contains(parts, "") {
		return location{}, fmt.Errorf("--source %s is not [KIND/]NAMESPACE/NAME, where KIND is GitRepository, OCIRepository or Bucket", named)
	}
	for _, kind := range allowed {
		live, err := f.live(ctx, Ref{kind, parts[0], parts[1]})
		if err != nil || live != nil {
			return locationOf(live), err
		}
	}
	return location{}, fmt.Errorf("--source: the cluster has no %s named %s/%s", strings.Join(allowed, " or "), parts[0], parts[1])
}

// locateOrigin finds the one branch of a repository that the cluster follows.
func (f *Finder) locateOrigin(ctx context.Context, origins []string) (location, error) {
	all, err := f.liveSources(ctx, sourcev1.GitRepositoryKind)
	if err != nil {
		return location{}, err
	}
	var branches []location
	var matches []string
	for _, source := range all {
		at := locationOf(source)
		if !slices.ContainsFunc(origins, func(origin string) bool { return sameRepository(origin, at.url) }) {
			continue
		}
		matches = append(matches, fmt.Sprintf("%s/%s (%s)", source.GetNamespace(), source.GetName(), at.ref))
		if !at.isPinned && !slices.ContainsFunc(branches, at.is) {
			branches = append(branches, at)
		}
	}
	const advice = ". Name the source that the checkout stands for with --source [KIND/]NAMESPACE/NAME"
	switch origin, list := shown(origins[0]), strings.Join(matches, ", "); {
	case len(matches) == 0:
		return location{}, errors.New("no GitRepository in the cluster has the URL " + origin + ", which is the checkout's origin" + advice)
	case len(branches) == 0:
		return location{}, errors.New("no GitRepository follows a branch of " + origin + ", so a merge changes none of them: " + list + advice)
	case len(branches) > 1:
		return location{}, errors.New("the cluster follows several branches of " + origin + ": " + list + advice)
	}
	return branches[0], nil
}

// standsFor reports whether the checkout is a source's next revision. There may be no checkout.
func (c *checkout) standsFor(source object) bool { return c != nil && locationOf(source).is(c.at) }

// LeavesCheckout returns the sources that the checkout stands for, and that the commit points to another URL or reference.
func (f *Finder) LeavesCheckout(ctx context.Context) (leaving []Ref, _ error) {
	c := f.state().checkout
	if c == nil {
		return nil, nil
	}
	for _, ref := range c.sources {
		next, err := f.next(ctx, ref)
		if err != nil {
			return nil, err
		}
		if next != nil && !c.standsFor(next) {
			leaving = append(leaving, ref)
		}
	}
	return leaving, nil
}
