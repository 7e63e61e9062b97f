package source

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/transport"
	"k8s.io/utils/ptr"
)

// maxNesting is how deep source-controller follows submodules.
const maxNesting = 10

// git serves a GitRepository at a revision, or else at what its reference names.
func (w walk) git(ctx context.Context, source *sourcev1.GitRepository, revision string) (s served, err error) {
	spec, ref := source.Spec, gitRef(source)
	if c := w.checkoutFor(source); c != nil {
		s = served{c.files, gitRevision(ref, c.commit)}
	} else if s, err = w.gitAt(ctx, source, revision); err != nil {
		return s, err
	}
	if len(spec.SparseCheckout) > 0 {
		if s.tree, err = once(w.Finder, fmt.Sprintf("sparse %s %q", s.id(), spec.SparseCheckout), func() (*tree, error) { return s.sparse(spec.SparseCheckout) })(); err != nil {
			return s, err
		}
	}
	if spec.RecurseSubmodules {
		if s.tree, err = w.withSubmodules(ctx, source, spec.URL, s.tree, maxNesting); err != nil {
			return s, err
		}
	}
	for i, include := range spec.Include {
		var at string
		if known := source.Status.IncludedArtifacts; w.past && i < len(known) && known[i] != nil {
			at = known[i].Revision
		}
		other, err := w.serve(ctx, Ref{sourcev1.GitRepositoryKind, source.Namespace, include.GitRepositoryRef.Name}, at)
		if err != nil {
			return s, err
		}
		from, to := confined(include.GetFromPath()), confined(include.GetToPath())
		if _, exists := other.files[from]; !exists {
			return s, fmt.Errorf("it includes %s of %s, which has no such path", from, include.GitRepositoryRef.Name)
		} else if s.files[to].mode == filemode.Dir {
			return s, fmt.Errorf("it includes %s as %s, where the repository has a folder of its own", include.GitRepositoryRef.Name, to)
		}
		if s.tree, err = w.joined(s.tree, to, other.tree, from); err != nil {
			return s, err
		}
	}
	s.tree, err = w.archive(s.tree, spec.Ignore)
	return s, err
}

func (f *Finder) archive(t *tree, ignore *string) (*tree, error) {
	return once(f, "archive "+t.id()+ptr.Deref(ignore, ""), func() (*tree, error) { return t.archived(ignore) })()
}

func (f *Finder) gitAt(ctx context.Context, source *sourcev1.GitRepository, revision string) (served, error) {
	if ref := gitRef(source); revision == "" && ref.Commit != "" {
		if !plumbing.IsHash(ref.Commit) {
			return served{}, fmt.Errorf("%q is not the whole hash of a commit", ref.Commit)
		}
		revision = gitRevision(ref, plumbing.NewHash(ref.Commit))
	} else if revision == "" {
		remote, err := f.remoteOf(ctx, source, source.Spec.URL)
		if err != nil {
			return served{}, err
		}
		if revision, err = remote.resolve(ctx, ref); err != nil {
			return served{}, err
		}
	}
	if !plumbing.IsHash(checksum(revision)) {
		return served{}, fmt.Errorf("the revision %q names no commit", revision)
	}
	files, err := f.commit(ctx, source, source.Spec.URL, plumbing.NewHash(checksum(revision)))
	return served{files, revision}, err
}

// checksum returns the hash at the end of a revision.
func checksum(revision string) string { return revision[strings.LastIndexAny(revision, ":/")+1:] }

// commit takes a commit from the checkout's history if it is there, and otherwise fetches it.
func (f *Finder) commit(ctx context.Context, source *sourcev1.GitRepository, address string, hash plumbing.Hash) (*tree, error) {
	if c := f.state().checkout; c != nil {
		for i, store := range c.stores {
			files, err := once(f, fmt.Sprint("history ", i, hash), func() (*tree, error) { return readCommit(store, hash) })()
			if err == nil || errors.Is(err, errTooLarge) {
				return files, err
			}
		}
	}
	remote, err := f.remoteOf(ctx, source, address)
	if err != nil {
		return nil, err
	}
	return remote.commit(ctx, hash)
}

// sparse keeps every path that begins like one of the folders, as go-git does for source-controller.
func (t *tree) sparse(dirs []string) (*tree, error) {
	kept := newTree()
	for name, f := range t.files {
		if slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(name, strings.TrimPrefix(dir, "./")) }) {
			if err := kept.add(name, f); err != nil {
				return nil, err
			}
		}
	}
	for _, dir := range dirs {
		if _, exists := kept.files[confined(dir)]; !exists {
			return nil, fmt.Errorf("its sparseCheckout names %s, which the repository does not have", dir)
		}
	}
	return kept, nil
}

// joined returns a tree with a part of another in the place of one path.
func (f *Finder) joined(t *tree, to string, other *tree, from string) (*tree, error) {
	return once(f, fmt.Sprintf("join %s %q %s %q", t.id(), to, other.id(), from), func() (*tree, error) {
		both := newTree()
		if err := both.graft(".", t, "."); err != nil {
			return nil, err
		}
		if both.files[to].mode == filemode.Submodule {
			delete(both.files, to)
		}
		return both, both.graft(to, other, from)
	})()
}

type submodule struct {
	path, url string
	commit    plumbing.Hash
}

func (f *Finder) withSubmodules(ctx context.Context, source *sourcev1.GitRepository, address string, t *tree, depth int) (*tree, error) {
	all, err := once(f, "submodules "+t.id(), t.submodules)()
	if err != nil || depth == 0 {
		return t, err
	}
	for _, module := range all {
		address := submoduleURL(address, module.url)
		files, err := f.commit(ctx, source, address, module.commit)
		if err == nil {
			files, err = f.withSubmodules(ctx, source, address, files, depth-1)
		}
		if err == nil {
			t, err = f.joined(t, module.path, files, ".")
		}
		if err != nil {
			return nil, fmt.Errorf("submodule %s: %w", module.path, err)
		}
	}
	return t, nil
}

func (t *tree) submodules() (all []submodule, _ error) {
	if _, exists := t.files[".gitmodules"]; !exists {
		return nil, nil
	}
	text, err := t.contents(".gitmodules")
	if err != nil {
		return nil, fmt.Errorf(".gitmodules: %w", err)
	}
	settings, err := parseSettings(text)
	if err != nil {
		return nil, fmt.Errorf(".gitmodules: %w", err)
	}
	for _, module := range settings.Section("submodule").Subsections {
		if name := confined(module.Option("path")); t.files[name].mode == filemode.Submodule {
			all = append(all, submodule{name, module.Option("url"), t.files[name].hash})
		}
	}
	return all, nil
}

// submoduleURL resolves a relative URL, and spells one like scp's as ssh://.
func submoduleURL(parent, address string) string {
	if base, err := url.Parse(parent); err == nil && (strings.HasPrefix(address, "../") || strings.HasPrefix(address, "./")) {
		base.Path = path.Join(base.Path, address)
		return base.String()
	}
	if to, err := transport.NewEndpoint(address); err == nil && to.Protocol == "ssh" {
		return to.String()
	}
	return address
}
