// Command image packs programs and the shared libraries that they need into a container image,
// with no container engine. The same programs give the same image.
//
//	image -tag TAG -out FILE [-libs DIR] ENTRYPOINT [PROGRAM...]
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const binDir = "/usr/local/bin"

func main() {
	log.SetFlags(0)
	tag := flag.String("tag", "", "the image's name and tag")
	out := flag.String("out", "", "the archive to write")
	libs := flag.String("libs", "", "unpacked Debian packages whose libraries go before the machine's")
	flag.Parse()
	if *tag == "" || *out == "" || flag.NArg() == 0 {
		log.Fatal("usage: image -tag TAG -out FILE [-libs DIR] ENTRYPOINT [PROGRAM...]")
	}
	image, err := build(flag.Args(), *libs)
	if err == nil {
		err = write(image, *tag, *out)
	}
	if err != nil {
		log.Fatalf("building %s: %v", *tag, err)
	}
}

func build(programs []string, libs string) (v1.Image, error) {
	root, err := rootFS(programs, libs)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(root)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: runtime.GOARCH,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{filepath.Join(binDir, filepath.Base(programs[0]))},
			Env:        []string{"PATH=" + binDir},
			User:       "65532:65532",
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// write replaces the archive in one step, since a running test may be reading it.
func write(image v1.Image, tag, out string) error {
	ref, err := name.NewTag(tag)
	if err != nil {
		return err
	}
	partial := fmt.Sprintf("%s.%d", out, os.Getpid())
	if err := tarball.WriteToFile(partial, ref, image); err != nil {
		return errors.Join(err, os.Remove(partial))
	}
	return os.Rename(partial, out)
}
