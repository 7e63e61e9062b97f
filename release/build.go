package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// build replaces dir only once all is written, so that half a release is never there to publish.
func build(ctx context.Context, r release, dir string) (err error) {
	dir = filepath.Clean(dir)
	if err := checkReplaceable(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), filepath.Base(dir)+".partial")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	out := filepath.Join(work, "out")
	if err := os.Mkdir(out, 0o755); err != nil {
		return err
	}
	if err := writeAll(ctx, r, work, out); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.Rename(out, dir); err != nil {
		return err
	}
	log.Printf("Wrote %s %s to %s", project, r.Version, dir)
	return nil
}

func checkReplaceable(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := os.Stat(filepath.Join(dir, layoutDir, "oci-layout")); err != nil && len(entries) > 0 {
		return fmt.Errorf("%s holds something other than a release: move it away", dir)
	}
	return nil
}

func writeAll(ctx context.Context, r release, work, out string) error {
	if err := errors.Join(writeChart(r, "config/chart", out), writeManifest(r, "config", out)); err != nil {
		return err
	}
	license, err := os.ReadFile("LICENSE")
	if err != nil {
		return err
	}
	var images []v1.Image
	for _, p := range r.Platforms {
		log.Printf("Building for %s", p)
		built, err := compile(ctx, r, p, work)
		if err != nil {
			return err
		}
		if err := writeArchive(r, built, license, out); err != nil {
			return err
		}
		if p.OS != "linux" {
			continue
		}
		if err := installTools(ctx, "image-"+p.Arch, "sbom"); err != nil {
			return err
		}
		image, err := packImage(r, built, license, filepath.Join(".tools", "image-"+p.Arch))
		if err != nil {
			return err
		}
		if err := writeSBOM(ctx, r, p, image, work, out); err != nil {
			return err
		}
		images = append(images, image)
	}
	if err := errors.Join(writeLayout(r, images, out), writeKrew(r, out)); err != nil {
		return err
	}
	return writeChecksums(out)
}
