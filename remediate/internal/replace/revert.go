package replace

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
)

// revert takes our change, which led from original to ours, out of live, and keeps all else in live.
// If both we and somebody else have changed a field, it returns that path, and live must be discarded. A list counts as one field.
func revert(live, ours, original map[string]any) (conflict string) {
	for _, key := range sets.List(sets.KeySet(ours).Union(sets.KeySet(original))) {
		now, made, before := live[key], ours[key], original[key]
		inner, isMap := now.(map[string]any)
		switch same := equality.Semantic.DeepEqual; {
		case same(made, before), same(now, before):
		case same(now, made) && before == nil:
			delete(live, key)
		case same(now, made):
			live[key] = runtime.DeepCopyJSONValue(before)
		case !isMap:
			return key
		default:
			madeInner, _ := made.(map[string]any)
			beforeInner, _ := before.(map[string]any)
			if path := revert(inner, madeInner, beforeInner); path != "" {
				return strings.Join([]string{key, path}, ".")
			}
		}
	}
	return ""
}
