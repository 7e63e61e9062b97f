package pack

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
)

// Base returns what the controller's image holds besides the program, from Debian packages unpacked in dir.
func Base(dir string) (Files, error) {
	// An absolute link must fail, not lead to a file of this machine.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	debian, files := root.FS(), Files{}

	rsync, err := fs.ReadFile(debian, "usr/bin/rsync")
	if err != nil {
		return nil, err
	}
	if err := files.AddProgram("rsync", rsync, debian); err != nil {
		return nil, err
	}

	// Debian makes the bundle when the package is configured, which an unpacked one never is.
	authorities, err := readAll(debian, "usr/share/ca-certificates/mozilla/*.crt")
	if err != nil {
		return nil, err
	}
	var bundle []byte
	for _, name := range authorities.Paths() {
		bundle = append(append(bundle, bytes.TrimSpace(authorities[name].Data)...), '\n')
	}
	files["etc/ssl/certs/ca-certificates.crt"] = File{Data: bundle}

	// Scanners read the first three. The copyright files refer to the common licences.
	for _, pattern := range []string{"etc/os-release", "etc/debian_version", "var/lib/dpkg/status.d/*", "usr/share/doc/*/copyright", "usr/share/common-licenses/*"} {
		found, err := readAll(debian, pattern)
		if err != nil {
			return nil, err
		}
		maps.Copy(files, found)
	}
	return files, nil
}

func readAll(root fs.FS, pattern string) (Files, error) {
	names, err := fs.Glob(root, pattern)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("the packages have no %s", pattern)
	}
	files := Files{}
	for _, name := range names {
		data, err := fs.ReadFile(root, name)
		if err != nil {
			return nil, err
		}
		files[name] = File{Data: data}
	}
	return files, nil
}
