package merges

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/e2e/standin"
	"github.com/helm-remediator/helm-remediator/e2e/standin/kustomize"
	"github.com/helm-remediator/helm-remediator/e2e/standin/source"
	"github.com/helm-remediator/helm-remediator/internal/cli"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// programName makes this test's program run as the command line, so that each check has a process of its own.
const programName = "helm-remediator"

func TestMain(m *testing.M) {
	if os.Args[0] == programName {
		os.Exit(cli.Run(os.Args, os.Stdin, os.Stdout, os.Stderr))
	}
	apitest.Main(m, "namespace-controller")
}

// A rig is the cluster that all cases share, with Flux's controllers and ours.
type rig struct {
	*apitest.Namespace
	// cache serves the waits, of which there are many at a time.
	cache            client.Reader
	helmDir, helmURL string
}

func newRig(t *testing.T) *rig {
	r := &rig{Namespace: apitest.New(t), helmDir: t.TempDir()}
	r.helmURL = serve(t, r.helmDir)
	mgr, err := ctrl.NewManager(r.Config, ctrl.Options{
		Scheme: apitest.Scheme, Metrics: metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true), MaxConcurrentReconciles: 8},
	})
	must(t, err)
	r.cache = mgr.GetCache()
	must(t, errors.Join(r.startSource(t, mgr), r.startKustomize(t, mgr), startHelm(t, mgr)))

	options := controller.Options{
		MetricsAddr: "0", HealthAddr: "0", Logger: logr.New(ctrllog.NullLogSink{}),
		Namespace: r.Name, Concurrent: 4, ConcurrentMigrations: 2, Retention: time.Hour,
	}
	options.Watch.AllNamespaces, options.Mover, options.Limits.Step, options.Limits.Job = true, remedytest.Mover, time.Hour, time.Hour
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, run := range []func(context.Context) error{mgr.Start, func(ctx context.Context) error { return controller.Run(ctx, r.Config, options) }} {
		running.Go(func() {
			if err := run(t.Context()); t.Context().Err() == nil {
				t.Errorf("a controller has ended: %v", err)
			}
		})
	}
	mgr.GetCache().WaitForCacheSync(t.Context())
	return r
}

func serve(t *testing.T, dir string) string {
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	t.Cleanup(server.Close)
	return server.URL
}

func launch(t *testing.T, program string, args ...string) {
	apitest.Launch(t, program, append(args, "--metrics-addr=127.0.0.1:0", "--health-addr=127.0.0.1:0", "--log-level=error", "--concurrent=32",
		"--kube-api-qps=1000", "--kube-api-burst=1000", "--requeue-dependency=5s", "--min-retry-delay=500ms")...)
}

func (r *rig) startSource(t *testing.T, mgr ctrl.Manager) error {
	dir := t.TempDir()
	if program := os.Getenv("SOURCE_CONTROLLER_BIN"); program != "" {
		address := apitest.FreeAddress(t)
		launch(t, program, "--storage-addr="+address, "--storage-adv-addr="+address, "--storage-path="+dir)
		return nil
	}
	return source.Setup(mgr, r.Client, dir, serve(t, dir))
}

func (r *rig) startKustomize(t *testing.T, mgr ctrl.Manager) error {
	if program := os.Getenv("KUSTOMIZE_CONTROLLER_BIN"); program != "" {
		launch(t, program, "--no-remote-bases")
		return nil
	}
	return kustomize.Setup(mgr, r.Client)
}

func hasRealHelm() bool { return os.Getenv("HELM_CONTROLLER_BIN") != "" }

func startHelm(t *testing.T, mgr ctrl.Manager) error {
	if hasRealHelm() {
		launch(t, os.Getenv("HELM_CONTROLLER_BIN"))
		return nil
	}
	tools, err := filepath.Abs("../../.tools/bin")
	t.Setenv("PATH", tools+string(filepath.ListSeparator)+os.Getenv("PATH"))
	return errors.Join(err, standin.Setup(mgr, filepath.Join(t.TempDir(), "plugins")))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
