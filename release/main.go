// Command release builds and publishes a release, from the repository's root. See docs/releasing.md.
//
//	release build|publish -version VERSION -registry REGISTRY [-platforms LIST] [-source URL] [-dir DIR]
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	log.SetFlags(0)
	commands := map[string]func(context.Context, release, string) error{"build": build, "publish": publish}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		log.Fatal("usage: release build|publish -version VERSION -registry REGISTRY [-platforms LIST] [-source URL] [-dir DIR]")
	}
	var given settings
	flags := flag.NewFlagSet(os.Args[1], flag.ExitOnError)
	flags.StringVar(&given.Version, "version", "", "as in 1.2.3 or 1.2.3-rc.1")
	flags.StringVar(&given.Registry, "registry", "", "a host with an optional port and path")
	flags.StringVar(&given.Platforms, "platforms", "", "OS/ARCH, separated by commas or spaces (default: all)")
	flags.StringVar(&given.Source, "source", "", "the repository's URL (default: the module's path)")
	dir := flags.String("dir", "dist", "the release's directory")
	_ = flags.Parse(os.Args[2:]) // exits on an error
	if flags.NArg() > 0 {
		log.Fatalf("unexpected argument %q", flags.Arg(0))
	}
	r, err := given.parse()
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = commands[os.Args[1]](ctx, r, *dir)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}
