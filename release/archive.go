package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/helm-remediator/helm-remediator/release/pack"
)

func (r release) archiveFile(p platform) string {
	if p.OS == "windows" {
		return r.fileFor(p, "zip")
	}
	return r.fileFor(p, "tar.gz")
}

// writeArchive writes the command line's download for one platform.
func writeArchive(r release, p program, license []byte, out string) error {
	files := pack.Files{p.programName(): {Data: p.Data, Executable: true}, "LICENSE": {Data: license}}
	name, write := r.archiveFile(p.platform), writeTarGz
	if filepath.Ext(name) == ".zip" {
		write = writeZip
	}
	var archive bytes.Buffer
	if err := write(&archive, files, p.Time); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(out, name), archive.Bytes(), 0o644)
}

func writeTarGz(out io.Writer, files pack.Files, modified time.Time) error {
	compressed := gzip.NewWriter(out)
	w := tar.NewWriter(compressed)
	for _, name := range files.Paths() {
		file := files[name]
		if err := w.WriteHeader(&tar.Header{Name: name, Mode: file.Mode(), Size: int64(len(file.Data)), ModTime: modified}); err != nil {
			return err
		}
		if _, err := w.Write(file.Data); err != nil {
			return err
		}
	}
	return errors.Join(w.Close(), compressed.Close())
}

func writeZip(out io.Writer, files pack.Files, modified time.Time) error {
	w := zip.NewWriter(out)
	for _, name := range files.Paths() {
		header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: modified}
		header.SetMode(fs.FileMode(files[name].Mode()))
		entry, err := w.CreateHeader(header)
		if err != nil {
			return err
		}
		if _, err := entry.Write(files[name].Data); err != nil {
			return err
		}
	}
	return w.Close()
}
