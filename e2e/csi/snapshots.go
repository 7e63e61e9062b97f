package csi

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/csi/driver"
	"github.com/helm-remediator/helm-remediator/e2e/csi/sidecar"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/snapshotter"
)

// A SnapshotClass describes a VolumeSnapshotClass. Only a disk that is Thin can have snapshots.
type SnapshotClass struct {
	driver.SnapshotParameters
	// Name is as in Class.
	Name string
	// Driver is the Driver of a Class. Every test sees the snapshot class, so choose a name that is the test's own.
	Driver          string
	Default, Retain bool
}

// NewSnapshotClass creates a snapshot class, which lasts as long as the driver, and returns its name. The cluster has
// the CRDs of snapshots from the first call on.
func (c *Cluster) NewSnapshotClass(t testing.TB, class SnapshotClass) string {
	t.Helper()
	g := gomega.NewWithT(t)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopSnapshotter == nil {
		var err error
		c.stopSnapshotter, err = snapshotter.Start(harness.Config, harness.Scheme, sidecar.Snapshots{Driver: c.driver})
		g.Expect(err).NotTo(gomega.HaveOccurred())
	}
	object := &snapshotv1.VolumeSnapshotClass{
		ObjectMeta: metav1.ObjectMeta{
			Name: class.Name, GenerateName: "csi-", Annotations: map[string]string{snapshotter.DefaultClass: strconv.FormatBool(class.Default)},
		},
		Driver: class.Driver, Parameters: class.Map(), DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete,
	}
	if class.Retain {
		object.DeletionPolicy = snapshotv1.VolumeSnapshotContentRetain
	}
	g.Expect(client.IgnoreAlreadyExists(harness.Client.Create(t.Context(), object))).To(gomega.Succeed())
	return object.Name
}

// ExpectNoSnapshots waits until nothing is left of a namespace's snapshots, in the cluster or in the storage. The
// driver keeps a snapshot for as long as a volume made of it exists, so those are gone too.
func (c *Cluster) ExpectNoSnapshots(t testing.TB, namespace string) {
	t.Helper()
	c.mu.Lock()
	offered := c.stopSnapshotter != nil
	c.mu.Unlock()
	if !offered {
		return
	}
	harness.Eventually(t, "the snapshots to go", func(g gomega.Gomega) {
		var snapshots snapshotv1.VolumeSnapshotList
		var contents snapshotv1.VolumeSnapshotContentList
		g.Expect(harness.Client.List(t.Context(), &snapshots, client.InNamespace(namespace))).To(gomega.Succeed())
		g.Expect(harness.Client.List(t.Context(), &contents)).To(gomega.Succeed())
		g.Expect(snapshots.Items).To(gomega.BeEmpty())
		g.Expect(contents.Items).NotTo(gomega.ContainElement(gomega.HaveField("Spec.VolumeSnapshotRef.Namespace", namespace)))
		g.Expect(c.driver.Snapshots(namespace)).To(gomega.BeEmpty(), "stored snapshots")
	})
}

// removeSnapshots is for when the stand-in has stopped, and its finalizers would stay for good.
func removeSnapshots(ctx context.Context) error {
	c := harness.Client
	var snapshots snapshotv1.VolumeSnapshotList
	var contents snapshotv1.VolumeSnapshotContentList
	err := errors.Join(c.List(ctx, &snapshots), c.List(ctx, &contents), c.DeleteAllOf(ctx, &snapshotv1.VolumeSnapshotClass{}))
	if meta.IsNoMatchError(err) {
		return nil
	}
	release := fmt.Appendf(nil, `{"metadata": {"$deleteFromPrimitiveList/finalizers": [%q]}}`, snapshotter.ClaimFinalizer)
	for _, snapshot := range snapshots.Items {
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
			Namespace: snapshot.Namespace, Name: ptr.Deref(snapshot.Spec.Source.PersistentVolumeClaimName, snapshot.Name),
		}}
		err = errors.Join(err, client.IgnoreNotFound(c.Patch(ctx, claim, client.RawPatch(types.StrategicMergePatchType, release))), remove(ctx, &snapshot))
	}
	for _, content := range contents.Items {
		err = errors.Join(err, remove(ctx, &content))
	}
	return err
}
