// Package harness runs tests, the demo and benchmarks against the cluster of e2e/cluster/run.sh.
// Its functions end the test on an error, so call them from the test's own goroutine.
package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	notificationv1 "github.com/fluxcd/notification-controller/api/v1beta3"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"go.uber.org/zap/zapcore"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
	"github.com/helm-remediator/helm-remediator/e2e/standin"
)

// The images that pods can use.
const (
	ControllerImage = "helm-remediator:dev"
	BusyboxImage    = "test.local/busybox:1"
	WriterImage     = "test.local/writer:1" // see e2e/writer
	RedisImage      = "test.local/redis:1"  // redis-server, the entry point, and redis-cli
)

// NodeIP is where pods reach servers that a test runs.
const NodeIP = "10.99.0.1"

var (
	// Scheme knows the built-in kinds and Flux's. Add others before Main.
	Scheme = runtime.NewScheme()
	// Config is the cluster's administrator, with no rate limit.
	Config *rest.Config
	// Client uses Config and has no cache.
	Client client.WithWatch
	// ProjectDir is the repository's root.
	ProjectDir = os.Getenv("PROJECT_DIR")

	clusterDir = os.Getenv("CLUSTER_DIR")
)

// Main prepares the cluster, deploys the controller with these arguments added to its own, runs the
// tests and returns their exit code.
func Main(m *testing.M, controllerArgs ...string) int {
	if clusterDir == "" {
		fmt.Fprintln(os.Stderr, "These tests need the test cluster: run them with make test-e2e.")
		return 1
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if err := start(ctx, controllerArgs); err != nil {
		fmt.Fprintln(os.Stderr, "Preparing the cluster:", err)
		return 1
	}
	return m.Run()
}

func start(ctx context.Context, controllerArgs []string) error {
	if err := lockCluster(); err != nil {
		return err
	}
	log, err := os.Create(logPath("harness"))
	if err != nil {
		return err
	}
	ctrl.SetLogger(zap.New(zap.WriteTo(log), zap.StacktraceLevel(zapcore.PanicLevel)))
	klog.SetLogger(ctrl.Log)
	err = errors.Join(clientgoscheme.AddToScheme(Scheme), helmv2.AddToScheme(Scheme), sourcev1.AddToScheme(Scheme),
		kustomizev1.AddToScheme(Scheme), notificationv1.AddToScheme(Scheme), snapshotv1.AddToScheme(Scheme))
	if err != nil {
		return err
	}
	if limit := os.Getenv("E2E_WAIT"); limit != "" {
		if Timeout, err = time.ParseDuration(limit); err != nil {
			return fmt.Errorf("E2E_WAIT: %w", err)
		}
	}
	if Config, Client, err = connect(filepath.Join(clusterDir, "kubeconfig")); err != nil {
		return err
	}
	if err := errors.Join(removeLeftovers(ctx, Client), serveCharts(), standin.Declare(ctx, Client), startControllers(ctx)); err != nil {
		return err
	}
	return deploy(controllerArgs)
}

// lockCluster makes runs on a long-lived cluster take turns, since each brings its own stand-in.
func lockCluster() error {
	fd, err := unix.Open(filepath.Join(clusterDir, "lock"), unix.O_CREAT|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if err != nil || unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) == nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "Waiting for another test run on this cluster.")
	return unix.Flock(fd, unix.LOCK_EX)
}

func connect(kubeconfig string) (*rest.Config, client.WithWatch, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, nil, err
	}
	config.QPS, config.UserAgent = -1, "e2e"
	c, err := client.NewWithWatch(config, client.Options{Scheme: Scheme})
	return config, c, err
}

func startControllers(ctx context.Context) error {
	mgr, err := ctrl.NewManager(Config, ctrl.Options{Scheme: Scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	volumes := filepath.Join(clusterDir, "volumes")
	err = errors.Join(os.MkdirAll(volumes, 0o755), provisioner.Setup(ctx, mgr, volumes), startHelmController(ctx, mgr),
		startKustomizeController(ctx, mgr), startNotificationController(ctx))
	if err != nil {
		return err
	}
	go func() {
		if err := mgr.Start(ctx); err != nil && ctx.Err() == nil {
			panic(fmt.Errorf("running the provisioner and the stand-in: %w", err))
		}
	}()
	return nil
}

func logPath(name string) string { return filepath.Join(clusterDir, "log", name) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
