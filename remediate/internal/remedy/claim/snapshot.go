package claim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/copier"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// snapshotting is the strategy for a volume that cannot be read beside its application. It makes the first copy from a snapshot.
type snapshotting struct{}

func (snapshotting) name() string { return "snapshot-copy" }

// fits leaves the claim to a cold copy if anything is missing for a snapshot, and notes what that is.
func (s snapshotting) fits(ctx context.Context, c *candidate) (bool, error) {
	if c.driver() == "" || c.draft.Offered.NoSnapshot {
		return false, nil
	}
	class, err := c.snapshotClass(ctx)
	if class == "" || err != nil {
		return false, c.doWithoutSnapshot(err)
	}
	// The cold copy reports a consumer that cannot be stopped. Without a workload to keep running, a snapshot would gain nothing,
	// and no pod would show on which node its volume can be made.
	if use, err := c.usage(ctx); err != nil || !use.Serves {
		return false, step.IgnoreFinal(err)
	}
	c.Snapshot = &volume.Snapshot{Class: class}
	if err := s.prove(ctx, c); err != nil {
		c.Snapshot = nil
		return false, c.doWithoutSnapshot(err)
	}
	return true, nil
}

func (c *candidate) doWithoutSnapshot(why error) error {
	if step.IsFinal(why) {
		c.noSnapshot = fmt.Sprintf(" A snapshot would shorten that, but %s.", kube.Shorten(why.Error(), 300))
	}
	return step.IgnoreFinal(why)
}

const defaultSnapshotClass = "snapshot.storage.kubernetes.io/is-default-class"

// snapshotClass names the VolumeSnapshotClass to use. It returns "" and no error if the driver has none at all.
func (c *candidate) snapshotClass(ctx context.Context) (string, error) {
	var classes snapshotv1.VolumeSnapshotClassList
	switch err := c.draft.Own.List(ctx, &classes); {
	case apimeta.IsNoMatchError(err), apierrors.IsNotFound(err):
		return "", nil
	case apierrors.IsForbidden(err):
		return "", step.Failf("VolumeSnapshotClasses may not be listed")
	case err != nil:
		return "", err
	}
	var all, deleting, defaults []string
	for _, class := range classes.Items {
		if class.Driver != c.driver() {
			continue
		}
		all = append(all, class.Name)
		if class.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete {
			deleting = append(deleting, class.Name)
			if class.Annotations[defaultSnapshotClass] == "true" {
				defaults = append(defaults, class.Name)
			}
		}
	}
	switch {
	case len(all) == 0:
		return "", nil
	case len(deleting) == 0:
		return "", step.Failf("no VolumeSnapshotClass of the driver has deletionPolicy Delete, so the snapshot would stay")
	case len(deleting) == 1:
		return deleting[0], nil
	case len(defaults) == 1:
		return defaults[0], nil
	}
	// Classes differ in where a snapshot goes, and so in its price.
	return "", step.Failf("exactly one of the VolumeSnapshotClasses %s must be marked as the default", strings.Join(deleting, ", "))
}

// prove checks that the snapshot and its volume would be accepted. That volume has gone before the backup claim comes, so it needs no more quota.
func (snapshotting) prove(ctx context.Context, c *candidate) error {
	d, name := c.draft, ptr.Deref(c.live.Spec.StorageClassName, "")
	class := &storagev1.StorageClass{}
	if name != "" {
		if _, err := kube.Find(ctx, d.Own, "", name, class); err != nil {
			return err
		}
	}
	if class.Provisioner != cmp.Or(c.volume.Annotations[volume.ProvisionedBy], c.driver()) {
		return step.Failf("the claim's present storage class does not provision volumes of %s", c.driver())
	}
	if _, err := checkNames(class, c.driver()); err != nil {
		return step.Failf("class %s builds a parameter from the claim, and could not make a volume of the snapshot", name)
	}
	c.Snapshot.BindsAtOnce = bindsAtOnce(class)
	c.Snapshot.Retains = ptr.Deref(class.ReclaimPolicy, "") == corev1.PersistentVolumeReclaimRetain
	if !d.OtherIdentity {
		if missing, err := kube.Missing(ctx, d.Client, volume.Snapshots.In(c.Namespace).Needs("get", "create", "delete")); err != nil {
			return err
		} else if len(missing) > 0 {
			return step.Failf("the release's account may not %s", strings.Join(missing, ", "))
		}
	}
	if err := d.Client.Create(ctx, c.NewSnapshot("dry-run"), client.DryRunAll); err != nil && (!d.OtherIdentity || !kube.IsUnauthorized(err)) {
		return fmt.Errorf("it is refused: %w", err)
	}
	if err := d.Client.Create(ctx, c.Clone(c.live, "dry-run", nil), client.DryRunAll); err != nil {
		return fmt.Errorf("a claim for its volume is refused: %w", err)
	}
	return nil
}

func (s snapshotting) plan(ctx context.Context, c *candidate) (string, error) {
	use, note, err := copying{}.prove(ctx, c, c.live)
	if err != nil {
		return "", err
	}
	readsAll, err := c.whyReadAll(ctx, use)
	if err != nil {
		return "", err
	}
	if err := c.checkLimit(use); err != nil {
		return "", err
	}
	// A later claim may still tie this one to a workload that allows no first stop.
	c.blocker.Conclude = func() string {
		readsAll := cmp.Or(readsAll, c.group().whyNoPause())
		stop, cost := moverStop, "two stops"
		if c.Snapshot.InStop = readsAll == ""; c.Snapshot.InStop {
			c.Estimate = stop.time
		} else {
			stop, cost = c.wholeVolume("read"), "snapshot"
		}
		c.blocker.Costs = append(c.blocker.Costs, cost)
		c.warnOfOverrun(use, stop)
		return s.impact(c, use, readsAll) + note
	}
	return "", nil
}

// whyNoPause says why the consumers cannot be stopped and started again before the cut-over, or returns "".
func (g *group) whyNoPause() string {
	switch {
	case slices.ContainsFunc(g.Consumers, byHand):
		return "an operator's workload allows no stop for the snapshot"
	case g.hasMove():
		// A workload that a move has repaired may use the new name, and would not start before its data is there.
		return "another claim of the application is moved, which allows no stop for the snapshot"
	}
	return ""
}

// whyReadAll says why the last pass has to read the whole volume even after a stop for the snapshot, or returns "". That stop is then left out.
func (c *candidate) whyReadAll(ctx context.Context, use consumer.Usage) (string, error) {
	switch {
	case c.isBlock():
		return "a raw block volume does not show what has changed", nil
	case c.isOnNetwork():
		return "the old volume is on the network", nil
	}
	for _, pod := range append(use.Pods, use.Pod) {
		if why, err := copier.WhyRestamped(ctx, c.draft.Client, pod, c.Name, &c.volume); why != "" || err != nil {
			return why, err
		}
	}
	return "", nil
}

func (snapshotting) impact(c *candidate, use consumer.Usage, readsAll string) string {
	size, who := c.live.Status.Capacity.Storage(), c.stopped(use)
	// The first stop takes in the workloads of the group's other claims too.
	text := fmt.Sprintf("Stops %s twice, because %s. The first stop is for a snapshot, from which up to %s are copied while the application runs. "+
		"The second is for the last changes. Each takes a restart and up to about %s.", c.stopped(consumer.Usage{Consumers: c.group().Consumers}), c.whyCold(), size, moverStop.time)
	if readsAll != "" {
		text = fmt.Sprintf("Copies up to %s from a snapshot while the application runs, because %s. The stop of %s is for the changes, "+
			"but all data is read to find them, because %s.%s", size, c.whyCold(), cmp.Or(who, "the application"), readsAll, c.wholeVolumeText())
	}
	text += fmt.Sprintf(" The snapshot, of class %s, and a volume of %s that is made of it are removed before the last stop.", c.Snapshot.Class, size)
	if c.Mover.Fallback {
		text += " If the snapshot fails, the whole copy is made in that stop." + c.wholeVolumeText()
	}
	return text + c.sideEffects(use, true)
}
