// Command helm-remediator gets Flux HelmReleases unstuck when a chart changes an immutable field.
package main

import (
	"os"

	"github.com/helm-remediator/helm-remediator/internal/cli"
)

func main() { os.Exit(cli.Run(os.Args, os.Stdin, os.Stdout, os.Stderr)) }
