package pack

import (
	"archive/tar"
	"io"
	"maps"
	"path"
	"slices"
)

// File is a regular file that belongs to root.
type File struct {
	Data       []byte
	Executable bool
}

func (f File) mode() int64 {
	if f.Executable {
		return 0o755
	}
	return 0o644
}

// Files are keyed by their paths, with no leading slash.
type Files map[string]File

// Paths returns the files' paths in order.
func (files Files) Paths() []string { return slices.Sorted(maps.Keys(files)) }

// writeLayer writes a tar archive with no times in it, so that equal files give an equal digest.
func (files Files) writeLayer(out io.Writer) error {
	dirs := map[string]int64{}
	for name := range files {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			dirs[dir] = 0o755
		}
	}
	dirs["tmp"] = 0o1777

	w := tar.NewWriter(out)
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		if err := w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: dirs[dir]}); err != nil {
			return err
		}
	}
	for _, name := range files.Paths() {
		file := files[name]
		if err := w.WriteHeader(&tar.Header{Name: name, Mode: file.mode(), Size: int64(len(file.Data))}); err != nil {
			return err
		}
		if _, err := w.Write(file.Data); err != nil {
			return err
		}
	}
	return w.Close()
}
