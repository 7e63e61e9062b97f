package csi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/csi/driver"
	"github.com/helm-remediator/helm-remediator/e2e/csi/sidecar"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// stop takes back as much of start as was done.
func (c *Cluster) stop() error {
	var stopping errgroup.Group
	for _, node := range []*harness.Node{c.Node2, c.Node3} {
		if node != nil {
			stopping.Go(node.Remove)
		}
	}
	first := c.services[c.Node1]
	if first != nil && os.Getenv("E2E_KEEP") == "" {
		stopping.Go(func() error { return awaitNoMounts(first) })
	}
	err := stopping.Wait()
	for _, servers := range c.installed {
		for _, stop := range servers {
			stop()
		}
	}
	if first != nil {
		err = errors.Join(err, first.UnmountAll())
	}
	if c.stopSidecars != nil {
		err = errors.Join(err, c.stopSidecars())
	}
	if c.stopSnapshotter != nil {
		err = errors.Join(err, c.stopSnapshotter())
	}
	if c.driver != nil {
		err = errors.Join(err, c.driver.Close())
	}
	return errors.Join(err, removeObjects(context.Background()))
}

// awaitNoMounts is for the node that stays, whose kubelet cannot finish deleting a pod without the driver.
func awaitNoMounts(node *driver.Node) error {
	err := wait.PollUntilContextTimeout(context.Background(), 100*time.Millisecond, harness.Timeout, true,
		func(context.Context) (bool, error) { return len(node.Mounts()) == 0, nil })
	if err != nil {
		return fmt.Errorf("the kubelet has not unmounted %v: %w", node.Mounts(), err)
	}
	return nil
}

// removeObjects deletes the drivers, with their classes, attachments, volumes and snapshots, and takes node1 out of its zone.
func removeObjects(ctx context.Context) error {
	c, ours := harness.Client, client.HasLabels{sidecar.Label}
	var drivers storagev1.CSIDriverList
	var attachments storagev1.VolumeAttachmentList
	var volumes corev1.PersistentVolumeList
	err := errors.Join(c.List(ctx, &drivers, ours), c.List(ctx, &attachments), c.List(ctx, &volumes))
	names := sets.New[string]()
	for _, d := range drivers.Items {
		names.Insert(d.Name)
	}
	for _, attachment := range attachments.Items {
		if names.Has(attachment.Spec.Attacher) {
			err = errors.Join(err, remove(ctx, &attachment))
		}
	}
	for _, volume := range volumes.Items {
		if volume.Spec.CSI != nil && names.Has(volume.Spec.CSI.Driver) {
			err = errors.Join(err, remove(ctx, &volume))
		}
	}
	first := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: harness.FirstNode().Name}}
	return errors.Join(err, c.DeleteAllOf(ctx, &storagev1.StorageClass{}, ours), c.DeleteAllOf(ctx, &storagev1.CSIDriver{}, ours),
		removeSnapshots(ctx), patch(ctx, first, fmt.Sprintf(`{"metadata": {"labels": {%q: null}}}`, driver.ZoneKey)))
}

func patch(ctx context.Context, object client.Object, text string) error {
	return client.IgnoreNotFound(harness.Client.Patch(ctx, object, client.RawPatch(types.MergePatchType, []byte(text))))
}

// remove does not wait for finalizers.
func remove(ctx context.Context, object client.Object) error {
	return errors.Join(client.IgnoreNotFound(harness.Client.Delete(ctx, object)), patch(ctx, object, `{"metadata": {"finalizers": null}}`))
}
