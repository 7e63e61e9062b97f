// Package snapshotter stands in for Kubernetes' snapshot-controller and its csi-snapshotter sidecar. It has their
// finalizers, annotations and order of writes, but no events, Secrets, groups or pre-provisioned snapshots.
package snapshotter

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	prefix = "snapshot.storage.kubernetes.io/"

	// DefaultClass is the annotation of a driver's default class.
	DefaultClass = prefix + "is-default-class"
	// ClaimFinalizer is on a claim while a snapshot of it is not ready.
	ClaimFinalizer = prefix + "pvc-as-source-protection"

	sourceFinalizer      = prefix + "volumesnapshot-as-source-protection"
	boundFinalizer       = prefix + "volumesnapshot-bound-protection"
	contentFinalizer     = prefix + "volumesnapshotcontent-bound-protection"
	provisionerFinalizer = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection"

	beingCreated = prefix + "volumesnapshot-being-created"
	beingDeleted = prefix + "volumesnapshot-being-deleted"
)

// Storage is what the sidecar asks of a driver.
type Storage interface {
	// Cut is called again and again until the snapshot is ready.
	Cut(ctx context.Context, content *snapshotv1.VolumeSnapshotContent, parameters map[string]string) (Cut, error)
	Erase(ctx context.Context, handle string) error
}

// Cut is what a driver says of a snapshot.
type Cut struct {
	Handle string
	Time   time.Time
	Size   int64
	Ready  bool
}

// ErrUndecided wraps an error of Cut after which the snapshot may still come to exist.
var ErrUndecided = errors.New("the driver has given no final answer")

// standIn reads past the cache, which serves only to wake it.
type standIn struct {
	client.Client
	storage Storage
}

// Start installs the CRDs, which stay, and serves every snapshot until stop is called.
func Start(config *rest.Config, scheme *runtime.Scheme, storage Storage) (stop func() error, _ error) {
	if err := installCRDs(config); err != nil {
		return nil, err
	}
	live, err := client.New(config, client.Options{Scheme: scheme})
	if err != nil {
		return nil, err
	}
	mgr, err := ctrl.NewManager(config, ctrl.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return nil, err
	}
	s := &standIn{live, storage}
	err = errors.Join(
		ctrl.NewControllerManagedBy(mgr).For(&snapshotv1.VolumeSnapshot{}).WithOptions(options()).
			Watches(&snapshotv1.VolumeSnapshotContent{}, handler.EnqueueRequestsFromMapFunc(concerned)).
			Watches(&corev1.PersistentVolumeClaim{}, handler.EnqueueRequestsFromMapFunc(concerned)).
			Complete(reconcile.AsReconciler(live, reconciler[*snapshotv1.VolumeSnapshot](s.syncSnapshot))),
		ctrl.NewControllerManagedBy(mgr).For(&snapshotv1.VolumeSnapshotContent{}).WithOptions(options()).WithEventFilter(worthAnotherCall).
			Complete(reconcile.AsReconciler(live, reconciler[*snapshotv1.VolumeSnapshotContent](s.syncContent))),
	)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- mgr.Start(ctx) }()
	return func() error {
		cancel()
		return <-ended
	}, nil
}

func installCRDs(config *rest.Config) error {
	const module = "github.com/kubernetes-csi/external-snapshotter/client/v8"
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return fmt.Errorf("finding the module %s: %w", module, err)
	}
	install := envtest.CRDInstallOptions{ErrorIfPathMissing: true, MaxTime: time.Minute}
	for _, plural := range []string{"volumesnapshots", "volumesnapshotcontents", "volumesnapshotclasses"} {
		install.Paths = append(install.Paths, filepath.Join(strings.TrimSpace(string(dir)), "config", "crd", snapshotv1.GroupName+"_"+plural+".yaml"))
	}
	_, err = envtest.InstallCRDs(config, install)
	return err
}

func options() controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: 16, SkipNameValidation: new(true),
		// The real ones back off from a second to five minutes.
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](50*time.Millisecond, time.Second),
	}
}

// concerned returns the snapshot that a content belongs to, or that a claim is made of.
func concerned(_ context.Context, object client.Object) []ctrl.Request {
	var key client.ObjectKey
	switch o := object.(type) {
	case *snapshotv1.VolumeSnapshotContent:
		key = client.ObjectKey{Namespace: o.Spec.VolumeSnapshotRef.Namespace, Name: o.Spec.VolumeSnapshotRef.Name}
	case *corev1.PersistentVolumeClaim:
		key = client.ObjectKey{Namespace: o.Namespace, Name: sourceOf(o)}
	}
	if key.Name == "" {
		return nil
	}
	return []ctrl.Request{{NamespacedName: key}}
}

type reconciler[T client.Object] func(context.Context, T) error

func (r reconciler[T]) Reconcile(ctx context.Context, object T) (ctrl.Result, error) {
	return ctrl.Result{}, r(ctx, object)
}
