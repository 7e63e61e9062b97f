package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// helm-controller puts these labels on every object of a release.
const (
	NameLabel      = "helm.toolkit.fluxcd.io/name"
	NamespaceLabel = "helm.toolkit.fluxcd.io/namespace"
)

// Cluster is the cluster that a release is on. No client is cached.
type Cluster struct {
	// Client has the identity that helm-controller uses for the release.
	Client client.Client
	// Pods has the same identity, and reads logs.
	Pods corev1client.CoreV1Interface
	// Attach has the same identity, and talks to a mover.
	Attach Attach
	// Own has the controller's own identity. It writes PersistentVolumes and nothing else.
	Own client.Client
}

// Owner is the HelmRelease that we act for.
type Owner struct {
	Namespace, Name string
	UID             types.UID
}

// Labels returns the labels of the release's objects.
func (o Owner) Labels() map[string]string {
	return map[string]string{NameLabel: o.Name, NamespaceLabel: o.Namespace}
}

// Owns reports whether an object is labelled as the release's.
func (o Owner) Owns(obj metav1.Object) bool {
	labels := obj.GetLabels()
	return labels[NameLabel] == o.Name && labels[NamespaceLabel] == o.Namespace
}
