// Package pack makes container images with no container engine, and runs nothing that it packs.
// The same files give the same image.
package pack

import (
	"bytes"
	"io"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const binDir = "usr/local/bin"

// Config describes an image for Linux.
type Config struct {
	Arch       string // as in GOARCH
	Entrypoint string // the name given to AddProgram
	Created    time.Time
	Labels     map[string]string
}

// Image returns an OCI image of these layers that runs as a user other than root.
func Image(config Config, layers ...Files) (v1.Image, error) {
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: config.Arch,
		Created:      v1.Time{Time: config.Created},
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/" + binDir + "/" + config.Entrypoint},
			Env:        []string{"PATH=/" + binDir},
			User:       "65532:65532",
			Labels:     config.Labels,
		},
	})
	if err != nil {
		return nil, err
	}
	for _, files := range layers {
		var archive bytes.Buffer
		if err := files.writeLayer(&archive); err != nil {
			return nil, err
		}
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
		layer, err := tarball.LayerFromOpener(open, tarball.WithCompressedCaching, tarball.WithMediaType(types.OCILayer))
		if err != nil {
			return nil, err
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return nil, err
		}
	}
	return image, nil
}
