package apitest

import (
	"context"
	"errors"
	"sync"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/snapshotter"
)

// Cut is the duty of making a snapshot ready. While it is paused, the snapshot has a creation time all the same.
const Cut = Provision << 1

// Failing is a change to a snapshot class that has each of its snapshots fail.
func Failing(class *snapshotv1.VolumeSnapshotClass) {
	class.Parameters = map[string]string{"fail": "true"}
}

// The stand-in ends with the process.
var startSnapshotter = sync.OnceValue(func() error {
	_, err := snapshotter.Start(plane.config, Scheme, emptySnapshots{})
	return err
})

// NewSnapshotClass creates a snapshot class that deletes, for a driver of NewClass. Every test of the package sees the
// class, and the CRDs of snapshots from the first call on. In this namespace, a claim that is made of a snapshot is
// from now on provisioned only if external-provisioner would do so.
func (n *Namespace) NewSnapshotClass(driver string, changes ...func(*snapshotv1.VolumeSnapshotClass)) string {
	n.t.Helper()
	must(n.t, startSnapshotter())
	class := &snapshotv1.VolumeSnapshotClass{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "class-"}, Driver: driver, DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete,
	}
	for _, change := range changes {
		change(class)
	}
	must(n.t, n.Client.Create(n.t.Context(), class))
	n.Pause(Provision, lacksItsSnapshot)
	return class.Name
}

func lacksItsSnapshot(obj client.Object) bool {
	ctx, claim, class := context.Background(), obj.(*corev1.PersistentVolumeClaim), &storagev1.StorageClass{}
	if claim.Spec.DataSource == nil || claim.Spec.VolumeName != "" {
		return false
	}
	err := plane.client.Get(ctx, client.ObjectKey{Name: *claim.Spec.StorageClassName}, class)
	if err == nil {
		_, err = snapshotter.Source(ctx, plane.client, claim, class.Parameters[driverParameter])
	}
	return err != nil
}

// emptySnapshots is a stand-in for a driver, whose snapshots have nothing behind them.
type emptySnapshots struct{}

func (emptySnapshots) Cut(ctx context.Context, content *snapshotv1.VolumeSnapshotContent, parameters map[string]string) (snapshotter.Cut, error) {
	if parameters["fail"] != "" {
		return snapshotter.Cut{}, errors.New("the pool has no room for a snapshot")
	}
	ref, volume, snapshot := content.Spec.VolumeSnapshotRef, &corev1.PersistentVolume{}, &snapshotv1.VolumeSnapshot{}
	err := errors.Join(
		plane.client.Get(ctx, client.ObjectKey{Name: *content.Spec.Source.VolumeHandle}, volume),
		plane.client.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, snapshot),
	)
	return snapshotter.Cut{
		Handle: content.Name, Time: content.CreationTimestamp.Time, Size: volume.Spec.Capacity.Storage().Value(), Ready: !paused(Cut, snapshot),
	}, err
}

func (emptySnapshots) Erase(context.Context, string) error { return nil }
