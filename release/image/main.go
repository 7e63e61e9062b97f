// Command image writes and pushes a release's image, with no container engine. release/release.sh runs it.
//
// GoReleaser cannot do this: its Docker support needs a daemon, and its ko support packs one program and no rsync.
package main

import (
	"flag"
	"log"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 || os.Args[1] != "write" && os.Args[1] != "push" {
		log.Fatal("usage: image write|push -name IMAGE:TAG -layout DIR [-source URL -each DIR PROGRAM...]")
	}
	flags := flag.NewFlagSet(os.Args[1], flag.ExitOnError)
	image := flags.String("name", "", "the image's name and tag")
	dir := flags.String("layout", "", "the OCI image layout to write or to push")
	source := flags.String("source", "", "the repository's URL, for the image's labels")
	each := flags.String("each", "", "the directory in which each architecture also gets a layout of its own")
	_ = flags.Parse(os.Args[2:]) // Parse exits on an error.
	tag, err := name.NewTag(*image, name.StrictValidation)
	if err != nil {
		log.Fatal(err)
	}
	if os.Args[1] == "write" {
		err = write(tag, *source, flags.Args(), *dir, *each)
	} else {
		err = push(tag, *dir)
	}
	if err != nil {
		log.Fatalf("%s: %v", tag, err)
	}
}
