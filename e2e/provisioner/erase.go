package provisioner

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// eraser destroys the data of released volumes, so that a careless delete costs what it would in production.
type eraser struct {
	client.Client
	live client.Reader
	dir  string
}

func (e *eraser) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var volume *corev1.PersistentVolume
	// The cache saves requests, but only the server's word condemns a volume.
	for _, reader := range []client.Reader{e.Client, e.live} {
		volume = &corev1.PersistentVolume{}
		if err := reader.Get(ctx, req.NamespacedName, volume); err != nil || !condemned(volume) {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
	}
	path := filepath.Join(e.dir, filepath.Base(volume.Spec.Local.Path))
	if err := unix.Unmount(path, unix.MNT_DETACH); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return ctrl.Result{}, err
	}
	if err := os.RemoveAll(path); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, client.IgnoreNotFound(e.Delete(ctx, volume))
}

func condemned(volume *corev1.PersistentVolume) bool {
	return volume.Annotations[provisionedBy] == Name && volume.Spec.Local != nil &&
		volume.Status.Phase == corev1.VolumeReleased &&
		volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}
