package versions

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
)

// effect is what a write does to a field. Its words are stored in plans, and are part of their IDs.
type effect string

const (
	adds    effect = "adds"
	alters  effect = "changes"
	removes effect = "removes"
)

// change is a field that a write adds, changes or removes.
// It holds no value, since a webhook may write a secret one, or a different one each time.
type change struct {
	Effect effect `json:"effect"`
	// Path has [] for any item of a list, and * for any key of a map.
	Path string `json:"path"`
}

func (c change) String() string { return string(c.Effect) + " " + c.Path }

// describe names changes by effect, as in "adds spec.a, spec.b; removes spec.c".
func describe(changes []change) string {
	var clauses []string
	for _, e := range []effect{adds, alters, removes} {
		var paths []string
		for _, c := range changes {
			if c.Effect == e {
				paths = append(paths, c.Path)
			}
		}
		slices.Sort(paths)
		if len(paths) > 0 {
			clauses = append(clauses, string(e)+" "+strings.Join(slices.Compact(paths), ", "))
		}
	}
	return strings.Join(clauses, "; ")
}

// place is a path in an object, with the schema of what lies there, if it has one.
type place struct {
	path   string
	schema *apiextensionsv1.JSONSchemaProps
}

func (p place) field(name string) place {
	outer := ptr.Deref(p.schema, apiextensionsv1.JSONSchemaProps{})
	var inner *apiextensionsv1.JSONSchemaProps
	if declared, ok := outer.Properties[name]; ok {
		inner = &declared
	} else if outer.AdditionalProperties != nil {
		name, inner = "*", outer.AdditionalProperties.Schema
	}
	return place{strings.TrimPrefix(p.path+"."+name, "."), inner}
}

func (p place) item() place {
	items := ptr.Deref(p.schema, apiextensionsv1.JSONSchemaProps{}).Items
	return place{p.path + "[]", ptr.Deref(items, apiextensionsv1.JSONSchemaPropsOrArray{}).Schema}
}

// compare reports each difference between two values, with what was there before. A map that is added is reported field by field.
func (p place) compare(before, after any, report func(c change, was any)) {
	oldMap, wasMap := before.(map[string]any)
	newMap, isMap := after.(map[string]any)
	oldList, wasList := before.([]any)
	newList, isList := after.([]any)
	switch {
	case wasMap && isMap:
		for _, name := range slices.Sorted(maps.Keys(oldMap)) {
			if now, kept := newMap[name]; kept {
				p.field(name).compare(oldMap[name], now, report)
			} else {
				report(change{removes, p.field(name).path}, oldMap[name])
			}
		}
		for name, now := range newMap {
			if _, had := oldMap[name]; had {
				continue
			}
			if inside, _ := now.(map[string]any); len(inside) > 0 {
				p.field(name).compare(map[string]any{}, now, report)
			} else {
				report(change{adds, p.field(name).path}, nil)
			}
		}
	case wasList && isList && len(oldList) == len(newList):
		for i := range oldList {
			p.item().compare(oldList[i], newList[i], report)
		}
	case !reflect.DeepEqual(before, after):
		report(change{alters, p.path}, before)
	}
}

// shapeOf returns a value's structure without its contents. A schema's defaults and pruning treat values of the same shape alike.
func shapeOf(value any) string {
	var parts []string
	switch typed := value.(type) {
	case nil:
		return "null"
	case map[string]any:
		for name, inside := range typed {
			parts = append(parts, name+":"+shapeOf(inside))
		}
	case []any:
		for _, inside := range typed {
			parts = append(parts, shapeOf(inside))
		}
	default:
		return "value"
	}
	slices.Sort(parts)
	return "{" + strings.Join(slices.Compact(parts), ",") + "}"
}
