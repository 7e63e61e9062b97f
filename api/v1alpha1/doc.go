// Package v1alpha1 holds the Remediation API, the annotation keys and the event reasons.
// It is the only package of this module that is offered to other programs.
//
// +kubebuilder:object:generate=true
// +groupName=helm-remediator.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion identifies this API.
var GroupVersion = schema.GroupVersion{Group: "helm-remediator.dev", Version: "v1alpha1"}

// AddToScheme registers this API's types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Remediation{}, &RemediationList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
