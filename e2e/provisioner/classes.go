// Package provisioner gives the test cluster's claims directories on the node, as local volumes.
// Like a fresh file system, each belongs to root with mode 0755.
package provisioner

import (
	"context"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The storage classes. All reclaim with Delete. Unless its comment says otherwise, a class binds at
// once, cannot expand, and offers only ReadWriteOnce and ReadWriteOncePod.
const (
	Standard   = "standard"    // the default class
	Shared     = "shared"      // every access mode
	Late       = "late"        // WaitForFirstConsumer
	LateShared = "late-shared" // WaitForFirstConsumer, every access mode
	Expandable = "expandable"  // expands, every access mode
	Limited    = "limited"     // a tmpfs of the requested size, every access mode
	Never      = "never"       // provisions nothing
)

// Name is the provisioner of the classes, for tests that add their own.
const Name = "e2e.helm-remediator.dev/directory"

type traits struct{ shared, late, expandable, limited, never bool }

var classes = map[string]traits{
	Standard:   {},
	Shared:     {shared: true},
	Late:       {late: true},
	LateShared: {late: true, shared: true},
	Expandable: {expandable: true, shared: true},
	Limited:    {limited: true, shared: true},
	Never:      {never: true},
}

// Setup creates the classes and adds the provisioner to mgr. Volumes go under dir.
func Setup(ctx context.Context, mgr ctrl.Manager, dir string) error {
	for name, t := range classes {
		if err := mgr.GetClient().Create(ctx, storageClass(name, t)); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
	}
	err := ctrl.NewControllerManagedBy(mgr).For(&corev1.PersistentVolumeClaim{}).
		Complete(&provisioner{Client: mgr.GetClient(), dir: dir})
	if err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.PersistentVolume{}).
		Complete(&eraser{Client: mgr.GetClient(), live: mgr.GetAPIReader(), dir: dir})
}

func storageClass(name string, t traits) *storagev1.StorageClass {
	mode := storagev1.VolumeBindingImmediate
	if t.late {
		mode = storagev1.VolumeBindingWaitForFirstConsumer
	}
	return &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{
			"storageclass.kubernetes.io/is-default-class": strconv.FormatBool(name == Standard),
		}},
		Provisioner:          Name,
		VolumeBindingMode:    &mode,
		AllowVolumeExpansion: &t.expandable,
		Parameters: map[string]string{
			"shared":  strconv.FormatBool(t.shared),
			"limited": strconv.FormatBool(t.limited),
			"never":   strconv.FormatBool(t.never),
		},
	}
}
