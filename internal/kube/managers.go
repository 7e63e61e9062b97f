package kube

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// ManagersOf returns the field managers that have written a field.
func ManagersOf(obj metav1.Object, path ...string) []string {
	keys := make([]string, len(path))
	for i, name := range path {
		keys[i] = "f:" + name
	}
	var managers []string
	for _, entry := range obj.GetManagedFields() {
		var fields map[string]any
		if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		if _, found, _ := unstructured.NestedFieldNoCopy(fields, keys...); found {
			managers = append(managers, entry.Manager)
		}
	}
	return managers
}
