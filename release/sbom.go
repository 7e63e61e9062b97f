package main

import (
	"context"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
)

// writeSBOM has syft list one architecture's image, so that the list is what a user's scanner would find.
func writeSBOM(ctx context.Context, r release, p platform, image v1.Image, work, out string) error {
	path, err := layout.Write(filepath.Join(work, "image-"+p.Arch), empty.Index)
	if err != nil {
		return err
	}
	if err := path.AppendImage(image); err != nil {
		return err
	}
	return run(ctx, []string{"SYFT_CHECK_FOR_APP_UPDATE=false"}, ".tools/bin/syft", "scan", "oci-dir:"+string(path),
		"--source-name", r.imageRepository(), "--source-version", r.Version,
		"--output", "spdx-json="+filepath.Join(out, r.fileFor(p, "spdx.json")))
}
