package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// Kinds lists what the cluster serves, each in its preferred version. It leaves out an aggregated API that is down.
func (c Cluster) Kinds() (kinds []metav1.APIResource, _ error) {
	lists, err := discovery.NewDiscoveryClient(c.Pods.RESTClient()).ServerPreferredResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, kind := range list.APIResources {
			kind.Group, kind.Version = version.Group, version.Version
			kinds = append(kinds, kind)
		}
	}
	return kinds, nil
}

// KindOf returns the Ref of a resource's objects.
func KindOf(resource metav1.APIResource) Ref {
	return Ref{APIVersion: schema.GroupVersion{Group: resource.Group, Version: resource.Version}.String(), Kind: resource.Kind}
}
