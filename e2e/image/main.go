// Command image packs programs and the shared libraries that they need into an image archive for this machine.
//
//	image -tag TAG -out FILE [-base DIR] [-libs DIR] ENTRYPOINT [PROGRAM...]
package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/helm-remediator/helm-remediator/release/pack"
)

func main() {
	log.SetFlags(0)
	tag := flag.String("tag", "", "the image's name and tag")
	out := flag.String("out", "", "the archive to write")
	base := flag.String("base", "", "unpacked Debian packages from which to add the first layer of a release's image")
	libs := flag.String("libs", "", "unpacked Debian packages whose libraries go before the machine's")
	flag.Parse()
	if *tag == "" || *out == "" || flag.NArg() == 0 {
		log.Fatal("usage: image -tag TAG -out FILE [-base DIR] [-libs DIR] ENTRYPOINT [PROGRAM...]")
	}
	image, err := build(flag.Args(), *base, *libs)
	if err == nil {
		err = write(image, *tag, *out)
	}
	if err != nil {
		log.Fatalf("building %s: %v", *tag, err)
	}
}

func build(programs []string, base, libs string) (v1.Image, error) {
	var layers []pack.Files
	if base != "" {
		files, err := pack.Base(base)
		if err != nil {
			return nil, err
		}
		layers = append(layers, files)
	}
	roots := []fs.FS{os.DirFS("/")}
	if libs != "" {
		roots = []fs.FS{os.DirFS(libs), roots[0]}
	}
	files := pack.Files{}
	if err := files.AddPrograms(programs, roots...); err != nil {
		return nil, err
	}
	return pack.Image(pack.Config{Arch: runtime.GOARCH, Entrypoint: filepath.Base(programs[0])}, append(layers, files)...)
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
