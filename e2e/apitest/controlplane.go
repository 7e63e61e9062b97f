package apitest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/helm-remediator/helm-remediator/e2e/standin"
)

var kubernetesControllers = []string{
	"garbage-collector-controller", "persistentvolume-binder-controller", "persistentvolume-protection-controller",
	"persistentvolumeclaim-protection-controller", "deployment-controller", "replicaset-controller", "statefulset-controller",
	"daemonset-controller", "job-controller", "resourcequota-controller",
}

type controlPlane struct {
	root, dir, etcdURL string
	lock               *os.File
	config             *rest.Config
	client             client.WithWatch

	etcd, apiServer, controllerManager *process
	stopStandIns                       func() error
}

func (c *controlPlane) start() (err error) {
	// controller-runtime complains if it is given no logger. One that a test has set before stays.
	ctrl.SetLogger(logr.New(ctrllog.NullLogSink{}))
	if c.root, err = moduleRoot(); err != nil {
		return err
	}
	for _, stage := range []func() error{func() error { return ensureTools(c.root) }, c.takeTurn, c.startServers, c.furnish, c.startControllers} {
		if err := stage(); err != nil {
			return err
		}
	}
	return nil
}

// takeTurn waits for other test processes, since go test runs packages side by side.
func (c *controlPlane) takeTurn() (err error) {
	path := filepath.Join(os.TempDir(), fmt.Sprintf("helm-remediator-apitest-%d.lock", os.Getuid()))
	if c.lock, err = os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600); err != nil {
		return err
	}
	return syscall.Flock(int(c.lock.Fd()), syscall.LOCK_EX)
}

func (c *controlPlane) run(program string, args ...string) (*process, error) {
	return startProcess(c.dir, filepath.Join(c.root, ".tools", "bin", program), args...)
}

func (c *controlPlane) startServers() error {
	ports, err := freePorts(3)
	if err != nil {
		return err
	}
	if c.dir, err = os.MkdirTemp("", "apitest-"); err != nil {
		return err
	}
	if c.config, err = writeCredentials(c.dir, fmt.Sprintf("https://127.0.0.1:%d", ports[0])); err != nil {
		return err
	}
	c.config.QPS, c.config.UserAgent = -1, "apitest"
	c.etcdURL = fmt.Sprintf("http://127.0.0.1:%d", ports[1])
	// A lone member still waits for an election.
	if c.etcd, err = c.run("etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--heartbeat-interval=10", "--election-timeout=50",
		"--listen-client-urls="+c.etcdURL, "--advertise-client-urls="+c.etcdURL,
		fmt.Sprintf("--listen-peer-urls=http://127.0.0.1:%d", ports[2])); err != nil {
		return err
	}
	if err := c.etcd.await(func(ctx context.Context) error { _, err := c.stored(ctx); return err }); err != nil {
		return err
	}
	if c.apiServer, err = c.run("kube-apiserver", "--etcd-servers="+c.etcdURL,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprint("--secure-port=", ports[0]), "--endpoint-reconciler-type=none",
		"--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC",
		"--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem", "--service-account-issuer=https://test",
		"--service-cluster-ip-range=10.96.0.0/16", "--allow-privileged", "--enable-priority-and-fairness=false",
		// These two wait for controllers that do not run.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"); err != nil {
		return err
	}
	server, err := discovery.NewDiscoveryClientForConfig(c.config)
	if err != nil {
		return err
	}
	return c.apiServer.await(func(ctx context.Context) error { return server.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() })
}

// furnish comes before the controllers, since the garbage collector learns of new kinds only every 30 s.
func (c *controlPlane) furnish() error {
	_, err := envtest.InstallCRDs(c.config, envtest.CRDInstallOptions{
		Paths:              []string{filepath.Join(c.root, ".tools", "crds"), filepath.Join(c.root, "config", "crd", "bases")},
		ErrorIfPathMissing: true, PollInterval: pollInterval, MaxTime: timeout,
	})
	if err != nil {
		return err
	}
	if c.client, err = client.NewWithWatch(c.config, client.Options{Scheme: Scheme}); err != nil {
		return err
	}
	for _, obj := range append(storageClasses(), nodeObject()) {
		err = errors.Join(err, c.client.Create(context.Background(), obj))
	}
	return errors.Join(err, standin.Declare(context.Background(), c.client))
}

func (c *controlPlane) startControllers() (err error) {
	if c.controllerManager, err = c.run("kube-controller-manager", "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0",
		"--controllers="+strings.Join(kubernetesControllers, ","), "--kube-api-qps=1000", "--kube-api-burst=1000",
		// The binder tries again after a conflict only at its next full pass.
		"--pvclaimbinder-sync-period=1s"); err != nil {
		return err
	}
	if err := c.startStandIns(); err != nil {
		return err
	}
	// The garbage collector is the last to be ready.
	litter := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: metav1.NamespaceSystem, GenerateName: "litter-",
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "absent", UID: uuid.NewUUID()}},
	}}
	if err := c.client.Create(context.Background(), litter); err != nil {
		return err
	}
	return c.controllerManager.await(func(ctx context.Context) error {
		if err := c.client.Get(ctx, client.ObjectKeyFromObject(litter), litter); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("no garbage is collected"), err)
		}
		return nil
	})
}

func (c *controlPlane) startStandIns() error {
	manager, err := ctrl.NewManager(c.config, ctrl.Options{
		Scheme: Scheme, Metrics: metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true), MaxConcurrentReconciles: 4},
	})
	if err != nil {
		return err
	}
	if err := errors.Join(addNode(manager, c.client), addProvisioner(manager, c.client)); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- manager.Start(ctx) }()
	c.stopStandIns = func() error {
		cancel()
		return <-ended
	}
	return nil
}

func (c *controlPlane) stopControllers() (err error) {
	c.controllerManager.kill()
	if c.stopStandIns != nil {
		err, c.stopStandIns = c.stopStandIns(), nil
	}
	return err
}

// stop ends whatever has started. The lock goes with the process.
func (c *controlPlane) stop() error {
	err := c.stopControllers()
	c.apiServer.kill()
	c.etcd.kill()
	return errors.Join(err, os.RemoveAll(c.dir))
}
