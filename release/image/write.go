package main

import (
	"debug/buildinfo"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/helm-remediator/helm-remediator/release/pack"
)

const (
	project   = "helm-remediator"
	ociPrefix = "org.opencontainers.image."
	// nameAnnotation holds the image's full name, which is what the chart and install.yaml ask for.
	nameAnnotation = "io.containerd.image.name"
)

// write packs the programs into one image for each architecture that they were built for.
func write(tag name.Tag, source string, programs []string, dir, each string) error {
	byArch := map[string][]string{}
	// Apart from the architecture, all programs have the same build settings.
	build := map[string]string{}
	for _, program := range programs {
		info, err := buildinfo.ReadFile(program)
		if err != nil {
			return err
		}
		for _, setting := range info.Settings {
			build[setting.Key] = setting.Value
		}
		byArch[build["GOARCH"]] = append(byArch[build["GOARCH"]], program)
	}
	config := pack.Config{Entrypoint: project, Labels: map[string]string{
		ociPrefix + "title":       project,
		ociPrefix + "description": "Repair Flux HelmReleases stuck on an immutable field",
		ociPrefix + "version":     tag.TagStr(),
		ociPrefix + "source":      source,
	}}
	// The image bears the commit's time, so that building it again gives the same digest. Outside Git there is none.
	if committed, err := time.Parse(time.RFC3339, build["vcs.time"]); err == nil {
		config.Created, config.Labels[ociPrefix+"revision"] = committed, build["vcs.revision"]
	}
	var index v1.ImageIndex = empty.Index
	for _, config.Arch = range slices.Sorted(maps.Keys(byArch)) {
		image, err := packImage(config, byArch[config.Arch])
		if err != nil {
			return err
		}
		entry := mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: config.Arch}}}
		if _, err := layout.Write(filepath.Join(each, config.Arch), mutate.AppendManifests(empty.Index, entry)); err != nil {
			return err
		}
		index = mutate.AppendManifests(index, entry)
	}
	annotations := map[string]string{ociPrefix + "ref.name": tag.TagStr(), nameAnnotation: tag.String()}
	_, err := layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: index, Descriptor: v1.Descriptor{Annotations: annotations}}))
	return err
}

// packImage gives the programs a layer of their own, so that an upgrade need not pull rsync again.
func packImage(config pack.Config, programs []string) (v1.Image, error) {
	base, err := pack.Base(filepath.Join(".tools", "image-"+config.Arch))
	if err != nil {
		return nil, err
	}
	license, err := os.ReadFile("LICENSE")
	if err != nil {
		return nil, err
	}
	own := pack.Files{"usr/share/doc/" + project + "/copyright": {Data: license}}
	if err := own.AddPrograms(programs); err != nil {
		return nil, err
	}
	return pack.Image(config, base, own)
}
