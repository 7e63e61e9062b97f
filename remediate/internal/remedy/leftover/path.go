package leftover

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// A segment leads into a mapping by a key, or into a list to the item that has some value under that key.
type segment struct {
	key string
	// item is empty for a mapping.
	item string
}

// identity returns what identifies a list's item in a merge, or "".
func identity(item any, key string) string {
	mapping, _ := item.(map[string]any)
	if mapping[key] == nil {
		return ""
	}
	if protocol := mapping["protocol"]; protocol != nil && protocol != "TCP" {
		return fmt.Sprint(mapping[key], "/", protocol)
	}
	return fmt.Sprint(mapping[key])
}

func (h segment) picks(item any) bool { return identity(item, h.key) == h.item }

type path []segment

func (p path) then(h segment) path { return append(slices.Clone(p), h) }

func (p path) String() string {
	var text strings.Builder
	for _, h := range p {
		if h.item == "" {
			text.WriteString("." + h.key)
		} else {
			fmt.Fprintf(&text, "[%s=%s]", h.key, h.item)
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}

// dotted returns the start of the path, as far as package kube can follow it.
func (p path) dotted() string {
	if i := slices.IndexFunc(p, func(h segment) bool { return h.item != "" || strings.Contains(h.key, ".") }); i >= 0 {
		p = p[:i]
	}
	return p.String()
}

func (p path) get(value any) any {
	for _, h := range p {
		mapping, _ := value.(map[string]any)
		list, _ := value.([]any)
		value = mapping[h.key]
		if h.item != "" {
			if i := slices.IndexFunc(list, h.picks); i >= 0 {
				value = list[i]
			}
		}
	}
	return value
}

// put sets the value at the path inside in, or removes it if the value is nil. It returns the result, and may change in.
func (p path) put(in, value any) any {
	if len(p) == 0 {
		return runtime.DeepCopyJSONValue(value)
	}
	h, inner := p[0], p[1:].put(p[:1].get(in), value)
	if h.item == "" {
		mapping, _ := in.(map[string]any)
		if mapping == nil {
			mapping = map[string]any{}
		}
		mapping[h.key] = inner
		if inner == nil {
			delete(mapping, h.key)
		}
		return mapping
	}
	list, _ := in.([]any)
	switch i := slices.IndexFunc(list, h.picks); {
	case inner == nil:
		return slices.DeleteFunc(list, h.picks)
	case i < 0:
		return append(list, inner)
	default:
		list[i] = inner
		return list
	}
}

// A leftover is a field or a list item that the live object has, and that the chart's object lacks.
type leftover struct {
	path
	name  string
	value any
	// key is the merge key of the value's items, if the value is a list that is merged.
	key string
}

func (s leftover) addTo(wanted *kube.Object) *kube.Object {
	with := wanted.DeepCopy()
	s.put(with.Object, s.value)
	return with
}

func (s leftover) removeFromWanted(wanted *kube.Object) *kube.Object {
	s.put(wanted.Object, nil)
	return wanted
}

// parts splits a leftover that has several fields or items into one leftover for each.
func (s leftover) parts() (parts []leftover) {
	if s.path[len(s.path)-1].item != "" {
		// A list item is never split, since nobody has asked for what would be left of it.
		return nil
	}
	for _, h := range segmentsOf(s.value, s.key) {
		at := s.then(h)
		parts = append(parts, leftover{path: at, name: at.String(), value: path{h}.get(s.value)})
	}
	if len(parts) < 2 || len(parts) > maxLeftovers {
		return nil
	}
	return parts
}

func segmentsOf(value any, key string) (segments []segment) {
	switch typed := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(typed)) {
			segments = append(segments, segment{key: key})
		}
	case []any:
		for _, item := range typed {
			if identity(item, key) == "" {
				return nil
			}
			segments = append(segments, segment{key, identity(item, key)})
		}
	}
	return segments
}

// successors returns the paths next to the leftover that the chart's object has, and that the live one lacks.
func (s leftover) successors(live, wanted *kube.Object) (paths []path) {
	parent, last := s.path[:len(s.path)-1], s.path[len(s.path)-1]
	for _, h := range segmentsOf(parent.get(wanted.Object), last.key) {
		if at := parent.then(h); at.get(live.Object) == nil {
			paths = append(paths, at)
		}
	}
	return paths
}

// neighbours returns the paths at which the chart's object differs from another, nearest to the leftover first.
func (s leftover) neighbours(obj, wanted *kube.Object) (paths []path) {
	for depth := len(s.path) - 1; depth > 0; depth-- {
		parent := s.path[:depth]
		for _, h := range segmentsOf(parent.get(wanted.Object), s.path[depth].key) {
			if at := parent.then(h); h != s.path[depth] && !kube.Contains(at.get(obj.Object), at.get(wanted.Object)) {
				paths = append(paths, at)
			}
		}
	}
	return paths
}

// taken returns a copy of an object that has the chart's values at some paths.
func taken(obj, wanted *kube.Object, paths ...path) *kube.Object {
	obj = obj.DeepCopy()
	for _, at := range paths {
		at.put(obj.Object, at.get(wanted.Object))
	}
	return obj
}

// leftoversOf returns what a live object has beyond the chart's object, as the server has defaulted that.
func leftoversOf(live, wanted *kube.Object) (leftovers []leftover) {
	var schema strategicpatch.LookupPatchMeta
	if typed, err := scheme.Scheme.New(live.GroupVersionKind()); err == nil {
		schema, _ = strategicpatch.NewPatchMetaFromStruct(typed)
	}
	var walk func(at path, schema strategicpatch.LookupPatchMeta, key string)
	walk = func(at path, schema strategicpatch.LookupPatchMeta, key string) {
		for _, h := range segmentsOf(at.get(live.Object), key) {
			next, inner, innerKey := at.then(h), schema, ""
			if h.item == "" {
				if h.key == "metadata" || len(at) == 0 && h.key == "status" {
					continue
				}
				inner, innerKey = lookUp(schema, h.key, next.get(live.Object))
			}
			if next.get(wanted.Object) == nil {
				leftovers = append(leftovers, leftover{next, next.String(), next.get(live.Object), innerKey})
			} else {
				walk(next, inner, innerKey)
			}
		}
	}
	walk(nil, schema, "")
	return leftovers
}

// lookUp returns a field's schema, and its merge key if it is a list. A custom kind has no schema here, and its lists are mostly merged by name.
func lookUp(schema strategicpatch.LookupPatchMeta, field string, value any) (strategicpatch.LookupPatchMeta, string) {
	if schema == nil {
		return nil, "name"
	}
	find := schema.LookupPatchMetadataForStruct
	if _, isList := value.([]any); isList {
		find = schema.LookupPatchMetadataForSlice
	}
	inner, meta, err := find(field)
	if err != nil {
		return nil, ""
	}
	return inner, meta.GetPatchMergeKey()
}
