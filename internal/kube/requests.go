package kube

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Find reads an object, and reports whether it exists.
func Find(ctx context.Context, c client.Reader, namespace, name string, into client.Object) (bool, error) {
	err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// Delete deletes the object that was read, and never a newer one of the same name. It skips an object that is being deleted already.
func Delete(ctx context.Context, c client.Writer, obj client.Object, opts ...client.DeleteOption) error {
	if obj.GetDeletionTimestamp() != nil {
		return nil
	}
	uid := obj.GetUID()
	opts = append([]client.DeleteOption{
		client.Preconditions{UID: &uid}, client.PropagationPolicy(metav1.DeletePropagationBackground),
	}, opts...)
	if err := c.Delete(ctx, obj, opts...); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s: %w", obj.GetName(), err)
	}
	return nil
}

// Hasten deletes a pod that was read with a grace period of so many seconds, even if it is being deleted already.
func Hasten(ctx context.Context, c client.Writer, pod *corev1.Pod, seconds int64) error {
	return client.IgnoreNotFound(c.Delete(ctx, pod, client.GracePeriodSeconds(seconds), client.Preconditions{UID: &pod.UID}))
}

// Patch calls change and sends the difference that it makes. The patch fails if anybody has written to the object since it was read.
func Patch(ctx context.Context, c client.Writer, obj client.Object, change func()) error {
	before := obj.DeepCopyObject().(client.Object)
	change()
	if data, err := client.MergeFrom(before).Data(obj); err != nil || string(data) == "{}" {
		return err
	}
	return c.Patch(ctx, obj, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// AsRead makes a delete fail if anybody has written to the object since it was read.
func AsRead(obj client.Object) client.DeleteOption {
	return client.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())}
}
