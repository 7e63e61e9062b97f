package kube

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Value returns what lies at a dotted path, or nil.
func Value(obj *Object, path string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(path, ".")...)
	return value
}

// Text returns the string at a dotted path, or "".
func Text(obj *Object, path string) string {
	value, _ := Value(obj, path).(string)
	return value
}

// IsBlank reports whether a value is absent, "" or 0.
func IsBlank(value any) bool { return value == nil || value == "" || value == int64(0) }

// Same reports whether two objects agree at each path.
func Same(a, b *Object, paths ...string) bool {
	for _, path := range paths {
		if !equality.Semantic.DeepEqual(Value(a, path), Value(b, path)) {
			return false
		}
	}
	return true
}

// Differences returns the dotted paths at which two objects' contents differ. A list counts as one field.
func Differences(a, b *Object) []string { return differences("", a.Object, b.Object) }

func differences(prefix string, a, b map[string]any) (paths []string) {
	for _, key := range sets.List(sets.KeySet(a).Union(sets.KeySet(b))) {
		if equality.Semantic.DeepEqual(a[key], b[key]) || prefix == "" && slices.Contains([]string{"apiVersion", "metadata", "status"}, key) {
			continue
		}
		if strings.Contains(key, ".") && prefix != "" {
			return []string{strings.TrimSuffix(prefix, ".")}
		}
		innerA, isA := a[key].(map[string]any)
		innerB, isB := b[key].(map[string]any)
		if isA && isB {
			paths = append(paths, differences(prefix+key+".", innerA, innerB)...)
		} else {
			paths = append(paths, prefix+key)
		}
	}
	return paths
}

// Contains reports whether a value has all that another has, and perhaps more, such as defaults.
func Contains(whole, part any) bool { return Lacks(whole, part) == "" }

// Lacks returns the path of something in part that whole does not have.
// It returns "." if the values themselves differ, and "" if nothing is lacking.
func Lacks(whole, part any) string {
	inside := func(key, path string) string { return strings.TrimSuffix(key+"."+path, "..") }
	switch typed := part.(type) {
	case nil:
	case map[string]any:
		have, _ := whole.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(typed)) {
			if path := Lacks(have[key], typed[key]); path != "" {
				return inside(key, path)
			}
		}
	case []any:
		have, _ := whole.([]any)
		if len(have) != len(typed) {
			return "."
		}
		for i := range typed {
			if path := Lacks(have[i], typed[i]); path != "" {
				return inside(strconv.Itoa(i), path)
			}
		}
	default:
		if whole != part {
			return "."
		}
	}
	return ""
}

// Take copies the value at each path into obj, and removes a path that from does not have.
func Take(obj, from *Object, paths ...string) {
	for _, path := range paths {
		Set(obj, path, Value(from, path))
	}
}

// Set writes a value at a dotted path, or removes the path if the value is nil.
func Set(obj *Object, path string, value any) {
	parts := strings.Split(path, ".")
	if value == nil {
		unstructured.RemoveNestedField(obj.Object, parts...)
		return
	}
	if obj.Object == nil {
		obj.Object = map[string]any{}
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

// Unset removes the paths.
func Unset(obj *Object, paths ...string) {
	for _, path := range paths {
		Set(obj, path, nil)
	}
}

// Items returns the mappings in a list, without copying them.
func Items(list any) []map[string]any {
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
func As[T any](obj *Object) *T { return Decode[T](obj.Object) }

// Decode is As for a part of an object.
func Decode[T any](value any) *T {
	typed := new(T)
	content, _ := value.(map[string]any)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(content, typed)
	return typed
}

// Fresh returns a copy without the fields that the server sets, so that it can be created.
func Fresh(obj *Object) *Object {
	fresh := obj.DeepCopy()
	Unset(fresh, "status", "metadata.uid", "metadata.resourceVersion", "metadata.generation", "metadata.managedFields",
		"metadata.creationTimestamp", "metadata.deletionTimestamp", "metadata.deletionGracePeriodSeconds")
	return fresh
}

// JSON encodes a value that was decoded from JSON, which cannot fail.
func JSON(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}
