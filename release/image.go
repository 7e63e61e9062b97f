package main

import (
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/helm-remediator/helm-remediator/release/pack"
)

const (
	layoutDir = "image"
	ociPrefix = "org.opencontainers.image."
	// nameAnnotation holds the image's full name, which is what the chart and install.yaml ask for.
	nameAnnotation = "io.containerd.image.name"
)

// packImage gives the program a layer of its own, so that an upgrade need not pull the rest again.
func packImage(r release, p program, license []byte, debian string) (v1.Image, error) {
	base, err := pack.Base(debian)
	if err != nil {
		return nil, err
	}
	own := pack.Files{"usr/share/doc/" + project + "/copyright": {Data: license}}
	if err := own.AddProgram(project, p.Data); err != nil {
		return nil, err
	}
	labels := map[string]string{
		ociPrefix + "title":       project,
		ociPrefix + "description": summary,
		ociPrefix + "version":     r.Version,
		ociPrefix + "source":      r.Source,
	}
	if p.Commit != "" {
		labels[ociPrefix+"revision"] = p.Commit
	}
	return pack.Image(pack.Config{Arch: p.Arch, Entrypoint: project, Created: p.Time, Labels: labels}, base, own)
}

// writeLayout writes an OCI image layout whose one entry is the index of all architectures.
func writeLayout(r release, images []v1.Image, out string) error {
	var index v1.ImageIndex = empty.Index
	for _, image := range images {
		config, err := image.ConfigFile()
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	path, err := layout.Write(filepath.Join(out, layoutDir), empty.Index)
	if err != nil {
		return err
	}
	return path.AppendIndex(index, layout.WithAnnotations(map[string]string{ociPrefix + "ref.name": r.Version, nameAnnotation: r.image()}))
}
