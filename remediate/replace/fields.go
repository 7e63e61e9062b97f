// Package replace grafts refused fields onto a live object, and deletes and creates it.
package replace

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// Objects are handled unstructured wherever they are written back, so that fields newer than our
// libraries survive. Typed copies are only for reading.
type object = unstructured.Unstructured

// Value returns what lies at a dotted path, or nil.
func Value(obj *unstructured.Unstructured, path string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(path, ".")...)
	return value
}

// Take makes each path in obj what it is in from, absent included.
func Take(obj, from *unstructured.Unstructured, paths ...string) {
	for _, path := range paths {
		set(obj, path, Value(from, path))
	}
}

// set removes the path if value is nil.
func set(obj *object, path string, value any) {
	parts := strings.Split(path, ".")
	if value == nil {
		unstructured.RemoveNestedField(obj.Object, parts...)
		return
	}
	parent := obj.Object
	for _, part := range parts[:len(parts)-1] {
		child, ok := parent[part].(map[string]any)
		if !ok {
			child = map[string]any{}
			parent[part] = child
		}
		parent = child
	}
	parent[parts[len(parts)-1]] = runtime.DeepCopyJSONValue(value)
}

func remove(obj *object, paths ...string) {
	for _, path := range paths {
		set(obj, path, nil)
	}
}

func text(obj *object, path string) string {
	value, _ := Value(obj, path).(string)
	return value
}

// items returns the mappings in a list, without copying them.
func items(list any) []map[string]any {
	all, _ := list.([]any)
	var mappings []map[string]any
	for _, item := range all {
		if mapping, ok := item.(map[string]any); ok {
			mappings = append(mappings, mapping)
		}
	}
	return mappings
}

// As returns a typed copy of an object that the API server has accepted, and which therefore converts.
func As[T any](obj *unstructured.Unstructured) *T {
	typed := new(T)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, typed)
	return typed
}

// Fresh returns a copy without what the server sets, ready to be created.
func Fresh(obj *unstructured.Unstructured) *unstructured.Unstructured {
	fresh := obj.DeepCopy()
	remove(fresh, "status", "metadata.uid", "metadata.resourceVersion", "metadata.generation", "metadata.managedFields",
		"metadata.creationTimestamp", "metadata.deletionTimestamp", "metadata.deletionGracePeriodSeconds")
	if fresh.GetKind() == "PersistentVolumeClaim" {
		annotations := fresh.GetAnnotations()
		for key := range annotations {
			// A new claim that says it is bound is Lost at once.
			if slices.ContainsFunc(bindPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
				delete(annotations, key)
			}
		}
		fresh.SetAnnotations(annotations)
	}
	return fresh
}

var bindPrefixes = []string{"pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/storage-provisioner"}
