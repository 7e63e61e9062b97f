package snapshotter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// syncSnapshot is snapshot-controller's part.
func (s *standIn) syncSnapshot(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot) error {
	content := &snapshotv1.VolumeSnapshotContent{}
	if err := s.Get(ctx, client.ObjectKey{Name: contentName(snapshot)}, content); apierrors.IsNotFound(err) {
		content = nil
	} else if err != nil {
		return err
	}
	restoring, err := s.restoring(ctx, snapshot)
	if err != nil {
		return err
	}
	if !restoring {
		if err := dropFinalizers(ctx, s, snapshot, provisionerFinalizer); err != nil {
			return err
		}
	}
	if snapshot.DeletionTimestamp != nil {
		if content != nil && restoring {
			return nil
		}
		return s.finalize(ctx, snapshot, content)
	}
	class, err := s.classOf(ctx, snapshot)
	if err != nil {
		return s.report(ctx, snapshot, "Failed to get snapshot class with error", err)
	}
	if err := errors.Join(s.releaseClaim(ctx, snapshot), addFinalizer(ctx, s, snapshot, sourceFinalizer)); err != nil {
		return err
	}
	if content == nil {
		if content, err = s.createContent(ctx, snapshot, class); err != nil {
			return s.report(ctx, snapshot, "Failed to create snapshot content with error", err)
		}
	}
	if err := s.mirror(ctx, snapshot, content); err != nil || content.Spec.DeletionPolicy != snapshotv1.VolumeSnapshotContentDelete {
		return err
	}
	return addFinalizer(ctx, s, snapshot, boundFinalizer)
}

func contentName(snapshot *snapshotv1.VolumeSnapshot) string {
	return "snapcontent-" + string(snapshot.UID)
}

func ready(snapshot *snapshotv1.VolumeSnapshot) bool {
	return snapshot.Status != nil && ptr.Deref(snapshot.Status.ReadyToUse, false)
}

// classOf writes the name of the driver's default class into a snapshot that names none.
func (s *standIn) classOf(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot) (*snapshotv1.VolumeSnapshotClass, error) {
	if name := snapshot.Spec.VolumeSnapshotClassName; name != nil {
		class := &snapshotv1.VolumeSnapshotClass{}
		return class, s.Get(ctx, client.ObjectKey{Name: *name}, class)
	}
	claim, err := s.claimOf(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	volume, err := s.volumeOf(ctx, claim)
	if err != nil {
		return nil, err
	}
	var classes snapshotv1.VolumeSnapshotClassList
	if err := s.List(ctx, &classes); err != nil {
		return nil, err
	}
	defaults := slices.DeleteFunc(classes.Items, func(class snapshotv1.VolumeSnapshotClass) bool {
		return class.Annotations[DefaultClass] != "true" || class.Driver != volume.Spec.CSI.Driver
	})
	if len(defaults) != 1 {
		return nil, fmt.Errorf("%d default snapshot classes were found", len(defaults))
	}
	snapshot.Spec.VolumeSnapshotClassName = &defaults[0].Name
	return &defaults[0], s.Update(ctx, snapshot)
}

func (s *standIn) createContent(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot, class *snapshotv1.VolumeSnapshotClass) (*snapshotv1.VolumeSnapshotContent, error) {
	if ready(snapshot) {
		return nil, errors.New("VolumeSnapshotContent is missing")
	}
	claim, err := s.claimOf(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	// The API server refuses a new finalizer on a claim that is being deleted.
	if err := addFinalizer(ctx, s, claim, ClaimFinalizer); err != nil {
		return nil, err
	}
	volume, err := s.volumeOf(ctx, claim)
	if err != nil {
		return nil, err
	}
	content := &snapshotv1.VolumeSnapshotContent{
		ObjectMeta: metav1.ObjectMeta{Name: contentName(snapshot), Finalizers: []string{contentFinalizer}},
		Spec: snapshotv1.VolumeSnapshotContentSpec{
			VolumeSnapshotRef: corev1.ObjectReference{
				APIVersion: snapshotv1.SchemeGroupVersion.String(), Kind: kind, Namespace: snapshot.Namespace, Name: snapshot.Name, UID: snapshot.UID,
			},
			Source:           snapshotv1.VolumeSnapshotContentSource{VolumeHandle: &volume.Spec.CSI.VolumeHandle},
			SourceVolumeMode: volume.Spec.VolumeMode, VolumeSnapshotClassName: &class.Name, DeletionPolicy: class.DeletionPolicy, Driver: class.Driver,
		},
	}
	return content, s.Create(ctx, content)
}

// mirror copies a content's status to its snapshot.
func (s *standIn) mirror(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot, content *snapshotv1.VolumeSnapshotContent) error {
	from := ptr.Deref(content.Status, snapshotv1.VolumeSnapshotContentStatus{})
	status := &snapshotv1.VolumeSnapshotStatus{
		BoundVolumeSnapshotContentName: &content.Name, ReadyToUse: new(ptr.Deref(from.ReadyToUse, false)), Error: from.Error,
	}
	if from.CreationTime != nil {
		status.CreationTime = &metav1.Time{Time: time.Unix(0, *from.CreationTime).Truncate(time.Second)}
	}
	if from.RestoreSize != nil {
		status.RestoreSize = resource.NewQuantity(*from.RestoreSize, resource.BinarySI)
	}
	if equality.Semantic.DeepEqual(snapshot.Status, status) {
		return nil
	}
	snapshot.Status = status
	return s.Status().Update(ctx, snapshot)
}

// report puts an error into the status, and returns it to be tried again.
func (s *standIn) report(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot, what string, cause error) error {
	status := ptr.Deref(snapshot.Status, snapshotv1.VolumeSnapshotStatus{ReadyToUse: new(false)})
	if !setError(&status.Error, fmt.Sprint(what, " ", cause)) {
		return cause
	}
	snapshot.Status = &status
	return errors.Join(cause, s.Status().Update(ctx, snapshot))
}

// setError reports whether the message is new. The same one again must be no write, or it would cut the back-off short.
func setError(field **snapshotv1.VolumeSnapshotError, message string) bool {
	if *field != nil && ptr.Deref((*field).Message, "") == message {
		return false
	}
	*field = &snapshotv1.VolumeSnapshotError{Time: new(metav1.Now()), Message: &message}
	return true
}

// finalize keeps the bound finalizer until a content that is to be deleted has gone.
func (s *standIn) finalize(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot, content *snapshotv1.VolumeSnapshotContent) error {
	finalizers := []string{sourceFinalizer, boundFinalizer}
	if content != nil {
		if err := annotate(ctx, s, content, beingDeleted, true); err != nil {
			return err
		}
		if content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete {
			finalizers = []string{sourceFinalizer}
			if err := s.Delete(ctx, content); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	if err := s.releaseClaim(ctx, snapshot); err != nil {
		return err
	}
	return dropFinalizers(ctx, s, snapshot, finalizers...)
}

func addFinalizer(ctx context.Context, c client.Client, object client.Object, finalizer string) error {
	if !controllerutil.AddFinalizer(object, finalizer) {
		return nil
	}
	return c.Update(ctx, object)
}

func dropFinalizers(ctx context.Context, c client.Client, object client.Object, finalizers ...string) error {
	before := len(object.GetFinalizers())
	for _, finalizer := range finalizers {
		controllerutil.RemoveFinalizer(object, finalizer)
	}
	if len(object.GetFinalizers()) == before {
		return nil
	}
	return client.IgnoreNotFound(c.Update(ctx, object))
}
