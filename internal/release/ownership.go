package release

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Helm knows a release's objects by this label and these annotations.
const (
	ManagedByLabel      = "app.kubernetes.io/managed-by"
	NameAnnotation      = "meta.helm.sh/release-name"
	NamespaceAnnotation = "meta.helm.sh/release-namespace"
)

// Own adds the label and annotations that Helm puts on an object when it applies it. They are not in the manifest.
func Own(obj metav1.Object, namespace, name string) {
	obj.SetLabels(labels.Merge(obj.GetLabels(), labels.Set{ManagedByLabel: "Helm"}))
	obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), labels.Set{NameAnnotation: name, NamespaceAnnotation: namespace}))
}

// Owns reports whether an object has the label and annotations of a Helm release.
func Owns(obj metav1.Object, namespace, name string) bool {
	notes := obj.GetAnnotations()
	return obj.GetLabels()[ManagedByLabel] == "Helm" && notes[NameAnnotation] == name && notes[NamespaceAnnotation] == namespace
}

// IsKept reports whether Helm leaves an object in place when its release no longer has it.
func IsKept(obj metav1.Object) bool {
	return strings.EqualFold(strings.TrimSpace(obj.GetAnnotations()[PolicyAnnotation]), Keep)
}

// IsKeptInUpgrade is IsKept for an upgrade, in which Helm accepts only the exact word "keep".
func IsKeptInUpgrade(obj metav1.Object) bool { return obj.GetAnnotations()[PolicyAnnotation] == Keep }

// With the value Keep, PolicyAnnotation keeps Helm from deleting an object.
const (
	PolicyAnnotation = "helm.sh/resource-policy"
	Keep             = "keep"
)

// IsLiveIn reports whether one of Helm's records may be that of an installed release with objects in a namespace.
func IsLiveIn(ctx context.Context, c client.Reader, record metav1.Object, namespace string) (bool, error) {
	if status := record.GetLabels()["status"]; status == "uninstalled" || status == "superseded" {
		return false, nil
	}
	if record.GetNamespace() == namespace {
		return true, nil
	}
	var secret corev1.Secret
	if err := c.Get(ctx, client.ObjectKey{Namespace: record.GetNamespace(), Name: record.GetName()}, &secret); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	var stored struct{ Namespace string }
	return decode(secret.Data["release"], &stored) != nil || stored.Namespace == namespace, nil
}
