// Package input reads what a merge would apply, and lays it over the cluster.
package input

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// Stdin is the path of standard input.
const Stdin = "-"

// Object is an object as it will be after the merge.
type Object struct {
	*kube.Object
	// Origin names the file, the folder, the Kustomization or the chart that it comes from.
	Origin string
	// IsFile is set if the user has passed the object, and Defaulted if it named no namespace there.
	IsFile, Defaulted bool
	// Sealed is set if the object is encrypted, and may differ from the cluster's.
	Sealed bool
}

// OfKind returns the objects of one kind, each only once.
func OfKind(objects []Object, kind schema.GroupKind) []Object {
	seen := map[ID]bool{}
	return slices.DeleteFunc(slices.Clone(objects), func(obj Object) bool {
		id := IDOf(obj.Object)
		skip := id.Kind != kind || seen[id]
		seen[id] = true
		return skip
	})
}

// OriginOf returns the name by which messages call a path.
func OriginOf(path string) string {
	if path == Stdin {
		return "standard input"
	}
	return path
}

var lineEnds = strings.NewReplacer("\r\n\ufeff", "\n", "\n\ufeff", "\n", "\r\n", "\n", "\r", "\n")

// Text reads a file or standard input. Files that were joined may each have a byte order mark.
func Text(stdin io.Reader, path string) (string, error) {
	if path != Stdin {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer func() { _ = file.Close() }()
		stdin = file
	}
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(stdin, unicode.BOMOverride(encoding.Nop.NewDecoder())), release.MaxManifestSize+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("reading %s: %w", OriginOf(path), err)
	case len(data) > release.MaxManifestSize:
		return "", fmt.Errorf("%s is too large: the limit for a manifest is %d MiB", OriginOf(path), release.MaxManifestSize>>20)
	case slices.Contains(data, 0):
		return "", fmt.Errorf("%s is not text in UTF-8, or in UTF-16 with a byte order mark: pass YAML, not a chart", OriginOf(path))
	}
	return lineEnds.Replace(string(data)), nil
}

// Read returns the objects of files and folders. An object that names no namespace gets the given one.
func Read(stdin io.Reader, paths []string, namespace string) (all []Object, _ error) {
	add := func(origin, text string, err error) error {
		if err != nil {
			return err
		}
		var objects []*kube.Object
		if text, err = release.Normalise(text); err == nil {
			objects, err = release.Pick(text)
		}
		for _, obj := range objects {
			all = append(all, Object{Object: obj, Origin: origin, IsFile: true, Defaulted: obj.GetNamespace() == ""})
			obj.SetNamespace(cmp.Or(obj.GetNamespace(), namespace))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", origin, err)
		}
		return nil
	}
	for _, root := range paths {
		var err error
		if info, statErr := os.Stat(root); root == "" {
			err = errors.New("--filename needs a file, a folder, or - for standard input")
		} else if root == Stdin || statErr != nil || !info.IsDir() {
			text, readErr := Text(stdin, root)
			err = add(OriginOf(root), text, readErr)
		} else {
			err = walk(root, add)
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// walk reads a folder as kustomize-controller does: it builds any folder that has a kustomization.
func walk(root string, add func(origin, text string, err error) error) error {
	// With the separator, a link to a folder is followed.
	root += string(filepath.Separator)
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		has := func(name string) bool { return filesys.MakeFsOnDisk().Exists(filepath.Join(path, name)) }
		switch {
		case err != nil:
			return err
		case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) && !strings.HasPrefix(entry.Name(), "."):
			text, err := Text(nil, path)
			return add(path, text, err)
		case !entry.IsDir():
			return nil
		case path != root && strings.HasPrefix(entry.Name(), "."), has("Chart.yaml"):
			return fs.SkipDir
		case slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), has):
			text, err := Build(SizeLimitedFS{filesys.MakeFsOnDisk()}, path)
			if err != nil {
				return fmt.Errorf("building %s: %w", filepath.Clean(path), err)
			}
			if err := add(filepath.Clean(path), text, nil); err != nil {
				return err
			}
			return fs.SkipDir
		}
		return nil
	})
}
