package source

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
)

// These limits hold for one revision of one source. Folders count as files.
const (
	maxBytes = 512 << 20
	maxFiles = 100_000
	maxPath  = 4096
)

var errTooLarge = fmt.Errorf("it is too large: check reads at most %d MiB and %d files of one source", maxBytes>>20, maxFiles)

// file is a regular file, a folder, a symbolic link or a submodule.
type file struct {
	mode filemode.FileMode
	// hash is the one that Git gives the content.
	hash plumbing.Hash
	size int64
	read func() ([]byte, error)
}

var folder = file{mode: filemode.Dir}

func (f file) isRegular() bool { return f.mode.IsRegular() || f.mode == filemode.Executable }

func inMemory(mode filemode.FileMode, data []byte) file {
	return file{mode, plumbing.ComputeHash(plumbing.BlobObject, data), int64(len(data)), func() ([]byte, error) { return data, nil }}
}

func regularMode(mode fs.FileMode) filemode.FileMode {
	if mode&0o100 != 0 {
		return filemode.Executable
	}
	return filemode.Regular
}

// tree holds files by their paths, and reads them only when they are needed. Once it has been filled, it is shared.
type tree struct {
	files map[string]file
	size  int64
	sum   string
}

func newTree() *tree { return &tree{files: map[string]file{".": folder}} }

// add also adds the folders above the file.
func (t *tree) add(name string, f file) error {
	if len(name) > maxPath || !filepath.IsLocal(name) {
		return fmt.Errorf("the path %.200q is too long, or leads out of the source", name)
	}
	name = path.Clean(name)
	before, exists := t.files[name]
	if exists && (before.mode == filemode.Dir) != (f.mode == filemode.Dir) {
		return fmt.Errorf("%s is both a file and a folder", name)
	}
	if parent := path.Dir(name); t.files[parent].mode != filemode.Dir {
		if err := t.add(parent, folder); err != nil {
			return err
		}
	}
	t.files[name] = f
	if t.size += f.size - before.size; t.size > maxBytes || len(t.files) > maxFiles {
		return errTooLarge
	}
	return nil
}

// graft adds a file or a folder of another tree under a new path.
func (t *tree) graft(to string, other *tree, from string) error {
	for name, f := range other.files {
		if rest, inside := below(from, name); inside {
			if err := t.add(path.Join(to, rest), f); err != nil {
				return err
			}
		}
	}
	return nil
}

// below returns a clean path as seen from a folder.
func below(dir, name string) (rest string, inside bool) {
	switch dir {
	case ".":
		return name, true
	case name:
		return ".", true
	}
	return strings.CutPrefix(name, dir+"/")
}

// confined cleans a path as Flux does, so that it cannot lead above the source's root.
func confined(name string) string { return path.Join(".", path.Join("/", name)) }

func (t *tree) names() []string { return slices.Sorted(maps.Keys(t.files)) }

// id is the same for two trees with the same files.
func (t *tree) id() string {
	if t.sum == "" {
		sum := sha256.New()
		for _, name := range t.names() {
			_, _ = fmt.Fprintf(sum, "%s\x00%d %s\n", name, t.files[name].mode, t.files[name].hash)
		}
		t.sum = hex.EncodeToString(sum.Sum(nil))
	}
	return t.sum
}

// contents fails with fs.ErrNotExist if there is no such file.
func (t *tree) contents(name string) ([]byte, error) {
	f, exists := t.files[confined(name)]
	switch {
	case !exists:
		return nil, fs.ErrNotExist
	case !f.isRegular():
		return nil, errors.New("it is not a file")
	}
	return f.read()
}

// untar adds the regular files and the folders of a gzipped archive.
func (t *tree) untar(to string, archive io.Reader) error {
	unzipped, err := gzip.NewReader(archive)
	if err != nil {
		return err
	}
	for reader := tar.NewReader(io.LimitReader(unzipped, 2*maxBytes)); ; {
		header, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case !filepath.IsLocal(header.Name):
			return fmt.Errorf("the path %.200q leads out of the archive", header.Name)
		case header.Size > maxBytes-t.size:
			return errTooLarge
		case header.Typeflag == tar.TypeDir:
			err = t.add(path.Join(to, header.Name), folder)
		case header.Typeflag == tar.TypeReg:
			var data []byte
			if data, err = io.ReadAll(reader); err == nil {
				err = t.add(path.Join(to, header.Name), inMemory(regularMode(header.FileInfo().Mode()), data))
			}
		}
		if err != nil {
			return err
		}
	}
}

// unpack writes the regular files and the folders of a tree below Scratch. Trees with the same files get the same folder.
func (f *Finder) unpack(t *tree) (string, error) {
	return once(f, "unpack "+t.id(), func() (string, error) {
		dir, err := os.MkdirTemp(f.Scratch, "artifact")
		if err != nil {
			return "", err
		}
		for _, name := range t.names() {
			switch entry, to := t.files[name], filepath.Join(dir, name); {
			case entry.mode == filemode.Dir && name != ".":
				err = os.Mkdir(to, 0o700)
			case entry.isRegular():
				err = f.write(to, entry)
			}
			if err != nil {
				return "", fmt.Errorf("%s: %w", name, err)
			}
		}
		// kustomize compares paths after it has resolved their links.
		return filepath.EvalSymlinks(dir)
	})()
}

// write links to an earlier copy if it can, since two revisions of a source have most files in common.
func (f *Finder) write(to string, entry file) error {
	written := f.state().written
	if first, known := written[entry.hash]; known && os.Link(first, to) == nil {
		return nil
	}
	data, err := entry.read()
	if err != nil {
		return err
	}
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = out.Write(data)
	if err = errors.Join(err, out.Close()); err == nil {
		written[entry.hash] = to
	}
	return err
}
