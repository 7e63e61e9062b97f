package snapshotter

import (
	"context"
	"errors"
	"fmt"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// callLimit ends a call to the driver, as the real sidecar does.
const callLimit = time.Minute

var errNotReady = errors.New("the snapshot is not ready yet")

// syncContent is the sidecar's part. It deletes nothing while a call to cut has had no final answer.
func (s *standIn) syncContent(ctx context.Context, content *snapshotv1.VolumeSnapshotContent) error {
	status := ptr.Deref(content.Status, snapshotv1.VolumeSnapshotContentStatus{})
	switch {
	case content.DeletionTimestamp != nil && content.Annotations[beingDeleted] != "" && content.Annotations[beingCreated] == "":
		if content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete && status.SnapshotHandle != nil {
			if err := s.storage.Erase(ctx, *status.SnapshotHandle); err != nil {
				return err
			}
		}
		return dropFinalizers(ctx, s, content, contentFinalizer)
	case ptr.Deref(status.ReadyToUse, false):
		return annotate(ctx, s, content, beingCreated, false)
	}
	return s.cut(ctx, content)
}

func (s *standIn) cut(ctx context.Context, content *snapshotv1.VolumeSnapshotContent) error {
	class := &snapshotv1.VolumeSnapshotClass{}
	if err := s.Get(ctx, client.ObjectKey{Name: *content.Spec.VolumeSnapshotClassName}, class); err != nil {
		return err
	}
	if err := annotate(ctx, s, content, beingCreated, true); err != nil {
		return err
	}
	call, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	cut, cause := s.storage.Cut(call, content, class.Parameters)

	before := content.DeepCopy()
	if cause == nil {
		content.Status = &snapshotv1.VolumeSnapshotContentStatus{
			SnapshotHandle: &cut.Handle, CreationTime: new(cut.Time.UnixNano()), RestoreSize: &cut.Size, ReadyToUse: &cut.Ready,
		}
	} else {
		content.Status = new(ptr.Deref(content.Status, snapshotv1.VolumeSnapshotContentStatus{ReadyToUse: new(false)}))
		setError(&content.Status.Error, fmt.Sprintf("Failed to create snapshot: failed to take snapshot of the volume %s: %q", *content.Spec.Source.VolumeHandle, cause))
	}
	if !equality.Semantic.DeepEqual(before.Status, content.Status) {
		if err := s.Status().Patch(ctx, content, client.MergeFrom(before)); err != nil {
			return err
		}
	}
	if cause == nil && !cut.Ready {
		cause = errNotReady
	}
	return errors.Join(cause, annotate(ctx, s, content, beingCreated, errors.Is(cause, ErrUndecided)))
}

func annotate(ctx context.Context, c client.Client, content *snapshotv1.VolumeSnapshotContent, key string, present bool) error {
	if metav1.HasAnnotation(content.ObjectMeta, key) == present {
		return nil
	}
	value := "null"
	if present {
		value = `"yes"`
	}
	return c.Patch(ctx, content, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %s}}}`, key, value)))
}

// worthAnotherCall leaves out the sidecar's own writes, which would have it call a failing driver without a pause.
var worthAnotherCall = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return e.ObjectNew.GetGeneration() != e.ObjectOld.GetGeneration() ||
		e.ObjectNew.GetAnnotations()[beingDeleted] != e.ObjectOld.GetAnnotations()[beingDeleted]
}}
