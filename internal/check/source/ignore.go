package source

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/sourceignore"
	"github.com/fluxcd/pkg/sourceignore/gitignore"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"k8s.io/utils/ptr"
)

// archived returns what source-controller packs of a Git repository or an OCI artifact.
func (t *tree) archived(ignore *string) (*tree, error) {
	own, last := map[string][]gitignore.Pattern{}, patterns(ptr.Deref(ignore, ""))
	for name := range t.files {
		if path.Base(name) != sourceignore.IgnoreFile {
			continue
		}
		text, err := t.followed(name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if found := sourceignore.ReadPatterns(bytes.NewReader(text), segments(path.Dir(name))); len(found) > 0 {
			own[path.Dir(name)] = found
		}
	}
	// A single rule of the user's replaces the default exclusions.
	if len(own) == 0 && len(last) == 0 {
		return t.without(sourceignore.NewDefaultMatcher(nil, nil).Match)
	}
	vcs := sourceignore.VCSPatterns(nil)
	return t.without(func(name []string, isDir bool) bool {
		rules := slices.Clone(vcs)
		for i := range name {
			rules = append(rules, own[path.Join(".", path.Join(name[:i]...))]...)
		}
		return sourceignore.NewMatcher(append(rules, last...)).Match(name, isDir)
	})
}

// listed returns what source-controller takes of a bucket. It has no default exclusions, and only one file of rules.
func (t *tree) listed(ignore *string) (*tree, error) {
	var text []byte
	if _, exists := t.files[sourceignore.IgnoreFile]; exists {
		var err error
		if text, err = t.followed(sourceignore.IgnoreFile); err != nil {
			return nil, err
		}
	}
	return t.without(sourceignore.NewMatcher(patterns(string(text) + "\n" + ptr.Deref(ignore, "") + "\n/" + sourceignore.IgnoreFile)).Match)
}

func patterns(text string) []gitignore.Pattern {
	return sourceignore.ReadPatterns(strings.NewReader(text), nil)
}

func segments(name string) []string {
	if name == "." {
		return nil
	}
	return strings.Split(name, "/")
}

// followed reads a file through a symbolic link, as source-controller reads its rules before it drops the links.
func (t *tree) followed(name string) ([]byte, error) {
	if link := t.files[name]; link.mode == filemode.Symlink {
		target, err := link.read()
		if err != nil {
			return nil, err
		}
		name = path.Join(path.Dir(name), string(target))
	}
	return t.contents(name)
}

// without drops what is ignored, and all symbolic links. A submodule that has not been fetched is an empty folder.
func (t *tree) without(ignored func(name []string, isDir bool) bool) (*tree, error) {
	kept := newTree()
	for name, f := range t.files {
		if f.mode == filemode.Submodule {
			f = folder
		}
		if name != "." && f.mode != filemode.Symlink && !ignored(segments(name), f.mode == filemode.Dir) {
			if err := kept.add(name, f); err != nil {
				return nil, err
			}
		}
	}
	return kept, nil
}
