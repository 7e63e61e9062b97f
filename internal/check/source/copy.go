package source

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/fluxcd/pkg/chartutil"
	"github.com/fluxcd/pkg/sourceignore"
	watcher "github.com/fluxcd/source-watcher/api/v2/v1beta1"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// assemble runs the copy operations of an ArtifactGenerator.
func (f *Finder) assemble(operations []watcher.CopyOperation, inputs map[string]served) (s served, err error) {
	staged := newTree()
	for _, operation := range operations {
		alias, pattern := split(operation.From)
		to, inArtifact := strings.CutPrefix(operation.To, "@artifact/")
		if inputs[alias].tree == nil || !inArtifact {
			return s, fmt.Errorf("the copy from %s to %s names no source, or does not go to @artifact/", operation.From, operation.To)
		}
		dir, err := f.unpack(inputs[alias].tree)
		if err == nil {
			err = copying{operation, inputs[alias].tree, os.DirFS(dir), staged}.run(pattern, path.Clean(to))
		}
		if err != nil {
			return s, fmt.Errorf("copying %s: %w", operation.From, err)
		}
	}
	if s.tree, err = staged.without(sourceignore.NewDefaultMatcher(nil, nil).Match); err != nil {
		return s, err
	}
	digest, err := s.digest()
	s.revision = "latest@" + digest
	return s, err
}

// copying is one copy operation.
type copying struct {
	watcher.CopyOperation
	from *tree
	// disk has the same files as from, and can list a folder.
	disk   fs.FS
	staged *tree
}

const wildcards = "*?[]"

func (c copying) run(pattern, to string) error {
	if !strings.ContainsAny(pattern, wildcards) {
		return c.one(path.Clean(pattern), to)
	}
	// Only for archives does ** cross folders. Elsewhere it matches one name, and a folder is then copied whole.
	matches, err := fs.Glob(c.disk, pattern)
	if c.Strategy == watcher.ExtractStrategy {
		matches, err = doublestar.Glob(c.disk, pattern)
	}
	if err != nil {
		return err
	}
	base := path.Dir(pattern[:strings.IndexAny(pattern, wildcards)] + "*")
	if matches = slices.DeleteFunc(matches, func(name string) bool { return name == "." || c.excludes(base, name) }); len(matches) == 0 {
		return errors.New("no file matches")
	}
	for _, name := range matches {
		rest := name
		if dir, whole := strings.CutSuffix(pattern, "/**"); whole {
			rest = strings.TrimPrefix(name, dir+"/")
		}
		if c.Strategy != watcher.ExtractStrategy {
			err = c.copy(base, name, path.Join(to, rest))
		} else if isTarball(name) {
			err = c.extract(name, to)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c copying) one(name, to string) error {
	switch f, exists := c.from.files[name]; {
	case !exists:
		return errors.New("the source has no such path")
	case f.isRegular() && c.excludes(".", name):
		return nil
	case c.Strategy == watcher.ExtractStrategy:
		return c.extract(name, to)
	case !f.isRegular() || strings.HasSuffix(c.To, "/") || c.staged.files[to].mode == filemode.Dir:
		to = path.Join(to, path.Base(name))
	}
	return c.copy(name, name, to)
}

// excludes tries each pattern on the whole path, on the path below the base, and on the name alone.
func (c copying) excludes(base, name string) bool {
	rest, _ := below(base, name)
	return slices.ContainsFunc(c.Exclude, func(pattern string) bool {
		return doublestar.MatchUnvalidated(pattern, name) || rest != "." && doublestar.MatchUnvalidated(pattern, rest) ||
			!strings.Contains(pattern, "/") && doublestar.MatchUnvalidated(pattern, path.Base(name))
	})
}

func (c copying) copy(base, name, to string) error {
	// source-watcher merges only a file that is named itself, and not those in a folder.
	if _, exists := c.staged.files[to]; exists && c.Strategy == watcher.MergeStrategy && c.from.files[name].isRegular() {
		return c.merge(name, to)
	}
	return fs.WalkDir(c.disk, name, func(inner string, entry fs.DirEntry, err error) error {
		switch rest, _ := below(name, inner); {
		case err != nil:
			return err
		case inner == name || !c.excludes(base, inner):
			return c.staged.add(path.Join(to, rest), c.from.files[inner])
		case entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
}

func (c copying) merge(name, to string) error {
	base, err := c.staged.values(to)
	if err != nil {
		return fmt.Errorf("%s: %w", to, err)
	}
	overlay, err := c.from.values(name)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	text, err := yaml.Marshal(chartutil.MergeMaps(base, overlay))
	if err != nil {
		return err
	}
	return c.staged.add(to, inMemory(c.staged.files[to].mode, text))
}

// values merges the documents of a YAML file.
func (t *tree) values(name string) (map[string]any, error) {
	text, err := t.contents(name)
	merged, documents := map[string]any{}, utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for err == nil {
		var values map[string]any
		if text, err = documents.Read(); errors.Is(err, io.EOF) {
			return merged, nil
		} else if err == nil {
			err = yaml.Unmarshal(text, &values)
		}
		merged = chartutil.MergeMaps(merged, values)
	}
	return nil, err
}

func isTarball(name string) bool {
	name = strings.ToLower(name)
	return strings.HasSuffix(name, ".tgz") || strings.HasSuffix(name, ".tar.gz")
}

func (c copying) extract(name, to string) error {
	if !isTarball(name) {
		return errors.New("only a .tgz or a .tar.gz can be extracted")
	}
	data, err := c.from.contents(name)
	if err != nil {
		return err
	}
	return c.staged.untar(to, bytes.NewReader(data))
}

// digest is that of the archive that Flux stores. It becomes a part of a chart's version.
func (t *tree) digest() (string, error) {
	sum := sha256.New()
	zipped := gzip.NewWriter(sum)
	archive, names := tar.NewWriter(zipped), t.names()
	slices.SortFunc(names, func(a, b string) int { return slices.Compare(segments(a), segments(b)) })
	for _, name := range names {
		f, header := t.files[name], &tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o750}
		var data []byte
		var err error
		if f.isRegular() {
			data, err = f.read()
			header.Typeflag, header.Size, header.Mode = tar.TypeReg, int64(len(data)), 0o600
		}
		if f.mode == filemode.Executable {
			header.Mode = 0o700
		}
		if err == nil {
			err = archive.WriteHeader(header)
		}
		if err == nil {
			_, err = archive.Write(data)
		}
		if err != nil {
			return "", err
		}
	}
	err := errors.Join(archive.Close(), zipped.Close())
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), err
}
