//go:build linux

// Command helm-remediator-mover copies one volume to another and verifies the copy. The controller runs it in a pod.
//
// It may run as root in a tenant's namespace, so it imports nothing from Kubernetes, Helm or a cloud.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/mover/internal/transfer"
)

func main() {
	log.SetFlags(0)
	if err := run(); err != nil && !errors.Is(err, flag.ErrHelp) {
		log.Fatalf("Error: %v", err)
	}
}

func run() error {
	flags, err := mover.ParseFlags(os.Args[1:], os.Stderr)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return transfer.Run(ctx, transfer.Options{Flags: flags, Requests: os.Stdin}, os.Stdout)
}
