package kube

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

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

// FieldsOf returns the dotted paths that a field manager has written. An item of a list is "[]", since its key may be secret.
func FieldsOf(entry metav1.ManagedFieldsEntry) (paths []string) {
	var visit func(path string, fields map[string]any)
	visit = func(path string, fields map[string]any) {
		delete(fields, ".")
		if len(fields) == 0 && path != "" {
			paths = append(paths, path[1:])
		}
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			inner, _ := fields[key].(map[string]any)
			if name, isField := strings.CutPrefix(key, "f:"); isField {
				visit(path+"."+name, inner)
			} else {
				visit(path+"[]", inner)
			}
		}
	}
	var fields map[string]any
	if entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil {
		visit("", fields)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
