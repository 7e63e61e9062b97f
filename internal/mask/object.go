package mask

import (
	"encoding/base64"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
)

// Leaves yields the texts and numbers of decoded JSON, each with its path. A list's items share the list's path.
func Leaves(value any) iter.Seq2[string, string] {
	return func(yield func(path, text string) bool) { walk("", value, yield) }
}

func walk(path string, value any, yield func(path, text string) bool) bool {
	switch typed := value.(type) {
	case nil, bool:
		return true
	case map[string]any:
		for key, field := range typed {
			if !walk(path+"."+key, field, yield) {
				return false
			}
		}
		return true
	case []any:
		return !slices.ContainsFunc(typed, func(item any) bool { return !walk(path, item, yield) })
	case float64:
		// A template prints a large number with an exponent, and JSON without.
		if !yield(path, strconv.FormatFloat(typed, 'f', -1, 64)) {
			return false
		}
	}
	return yield(path, fmt.Sprint(value))
}

// AddSecret learns the values of a Secret in decoded JSON.
func (m *Mask) AddSecret(secret map[string]any) {
	for _, text := range Leaves(secret["stringData"]) {
		m.Add(text)
	}
	for _, text := range Leaves(secret["data"]) {
		if data, err := base64.StdEncoding.DecodeString(text); err == nil {
			text = string(data)
		}
		m.Add(text)
	}
}

// Object returns a masked copy of an object. A Secret shows none of its values, wherever they have come from.
func (m *Mask) Object(object map[string]any) map[string]any {
	masked, _ := m.Field("", object)
	copied := masked.(map[string]any)
	if object["kind"] == "Secret" {
		for _, field := range []string{"data", "stringData"} {
			values, _ := copied[field].(map[string]any)
			for key := range values {
				values[key] = Hidden
			}
		}
	}
	return copied
}

// Field returns a masked copy of the decoded JSON at a path, and whether anything in it was hidden.
func (m *Mask) Field(path string, value any) (_ any, changed bool) {
	switch typed := value.(type) {
	case nil, bool:
		return value, false
	case map[string]any:
		copied := map[string]any{}
		for _, key := range slices.Sorted(maps.Keys(typed)) {
			shown := m.Key(key)
			for _, taken := copied[shown]; taken; _, taken = copied[shown] {
				shown += Hidden
			}
			field, hidden := m.Field(path+"."+key, typed[key])
			copied[shown], changed = field, changed || hidden || shown != key
		}
		return copied, changed
	case []any:
		copied := make([]any, len(typed))
		for i := range typed {
			item, hidden := m.Field(path, typed[i])
			copied[i], changed = item, changed || hidden
		}
		return copied, changed
	}
	for _, text := range Leaves(value) {
		if masked := m.Value(path, text); masked != text {
			return masked, true
		}
	}
	return value, false
}
