//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// startController runs a controller in the test's process. stop ends it and waits for it, as does the end of the test.
// Call stop as often as you like, from any goroutine.
func startController(t testing.TB, config *rest.Config, options controller.Options) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if err := controller.Run(ctx, config, options); err != nil && ctx.Err() == nil {
			t.Errorf("the test's controller has ended: %v", err)
		}
	}()
	stop = func() {
		cancel()
		<-ended
	}
	t.Cleanup(stop)
	return stop
}

// ownController runs a controller for this release alone until the test ends. The edit hands the release to it.
func (f *fixture) ownController(edit ...func(*controller.Options)) harness.Edit {
	f.t.Helper()
	startController(f.t, harness.ControllerConfig(f.t, v1alpha1.Component), f.ownOptions(edit...))
	return f.ownShard()
}

// ownShard hands the release to the controllers that run with ownOptions.
func (f *fixture) ownShard() harness.Edit { return harness.Label(shardLabel, f.Namespace) }

// ownOptions are the program's defaults, with no listener and no log, for the shard named as the release's namespace.
func (f *fixture) ownOptions(edit ...func(*controller.Options)) controller.Options {
	options := controller.Options{
		MetricsAddr: "0", HealthAddr: "0", Logger: logr.New(ctrllog.NullLogSink{}),
		Namespace: f.Namespace, Concurrent: 4, ConcurrentMigrations: 2, Retention: 30 * 24 * time.Hour,
	}
	options.Watch.LabelSelector = shardLabel + "=" + f.Namespace
	options.Limits.Step, options.Limits.Job = 5*time.Minute, time.Hour
	options.Mover.Image = harness.ControllerImage
	for _, change := range edit {
		change(&options)
	}
	options.Mover.StallTimeout = cmp.Or(options.Mover.StallTimeout, options.Limits.Step)
	return options
}
