package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// rootFS returns the image's one layer as a tar archive.
func rootFS(programs []string, libs string) ([]byte, error) {
	sources := map[string]string{}
	for _, program := range programs {
		sources[filepath.Join(binDir, filepath.Base(program))] = program
		if err := addLibraries(sources, program, libs); err != nil {
			return nil, fmt.Errorf("finding the libraries of %s: %w", program, err)
		}
	}
	dirs := map[string]int64{"/tmp": 0o1777}
	for path := range sources {
		for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
			dirs[dir] = 0o755
		}
	}

	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		if err := w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir[1:] + "/", Mode: dirs[dir]}); err != nil {
			return nil, err
		}
	}
	for _, path := range slices.Sorted(maps.Keys(sources)) {
		data, err := os.ReadFile(sources[path])
		if err != nil {
			return nil, err
		}
		if err := w.WriteHeader(&tar.Header{Name: path[1:], Mode: 0o755, Size: int64(len(data))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(data); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}

// addLibraries maps the path in the image of each library that program loads to its file here.
func addLibraries(sources map[string]string, program, libs string) error {
	file, err := elf.Open(program)
	if err != nil {
		return err
	}
	static := file.Section(".interp") == nil
	if err := file.Close(); err != nil || static {
		return err
	}

	ldd := exec.Command("ldd", program)
	if libs != "" {
		var search []string
		for _, pattern := range []string{"usr/lib/*-linux-gnu", "lib/*-linux-gnu"} {
			dirs, err := filepath.Glob(filepath.Join(libs, pattern))
			if err != nil {
				return err
			}
			search = append(search, dirs...)
		}
		ldd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+strings.Join(search, ":"))
	}
	out, err := ldd.Output()
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(out)) {
		line, _, _ = strings.Cut(strings.TrimSpace(line), " (0x")
		name, path, named := strings.Cut(line, " => ")
		switch {
		case path == "not found":
			return fmt.Errorf("%s is missing", name)
		case named:
			sources["/usr/lib/"+name] = path
		case filepath.IsAbs(name): // the loader
			sources[name] = name
		}
	}
	return nil
}
