// Package artifact packs and unpacks the archives that the stand-ins for Flux's controllers hand to each other.
package artifact

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"helm.sh/helm/v3/pkg/getter"
)

// Pack archives the files in dir. As in source-controller's artifacts, there are no times, and no folders without files.
func Pack(dir string) ([]byte, error) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	w, files := tar.NewWriter(zipped), os.DirFS(dir)
	err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(files, path)
		err = errors.Join(err, w.WriteHeader(&tar.Header{Name: path, Mode: 0o644, Size: int64(len(data))}))
		_, writeErr := w.Write(data)
		return errors.Join(err, writeErr)
	})
	err = errors.Join(err, w.Close(), zipped.Close())
	return archive.Bytes(), err
}

// Download returns what a server has at this URL.
func Download(url string) ([]byte, error) {
	client, err := getter.NewHTTPGetter()
	if err != nil {
		return nil, err
	}
	body, err := client.Get(url)
	if err != nil {
		return nil, err
	}
	return body.Bytes(), nil
}

// Use unpacks the archive at this URL into a folder that lasts until use returns.
func Use(url string, use func(dir string) error) error {
	data, err := Download(url)
	if err != nil {
		return err
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "artifact")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return use(dir)
		} else if err != nil {
			return err
		}
		content, err := io.ReadAll(archive)
		if err := errors.Join(err, root.MkdirAll(filepath.Dir(header.Name), 0o755), root.WriteFile(header.Name, content, 0o644)); err != nil {
			return err
		}
	}
}
