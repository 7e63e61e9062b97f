package check

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/chartutil"

	"github.com/helm-remediator/helm-remediator/internal/check/render"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// leaf is a chart value that is not a mapping, with its path.
type leaf struct {
	path  []string
	value any
}

func leavesOf(value any, intoLists bool, path ...string) (leaves []leaf) {
	if mapping, ok := value.(map[string]any); ok {
		for _, key := range slices.Sorted(maps.Keys(mapping)) {
			leaves = append(leaves, leavesOf(mapping[key], intoLists, append(slices.Clone(path), key)...)...)
		}
		return leaves
	}
	if list, ok := value.([]any); ok && intoLists {
		for i, item := range list {
			leaves = append(leaves, leavesOf(item, true, append(slices.Clone(path), fmt.Sprint(i))...)...)
		}
		return leaves
	}
	return []leaf{{path, value}}
}

func (l leaf) text() string {
	// Encoding cannot fail, because the value was decoded from JSON.
	text, _ := json.Marshal(l.value)
	return string(text)
}

func (l leaf) nested() map[string]any {
	value := l.value
	for _, key := range slices.Backward(l.path) {
		value = map[string]any{key: value}
	}
	return value.(map[string]any)
}

func byPath(leaves []leaf) map[string]leaf {
	all := map[string]leaf{}
	for _, l := range leaves {
		all[strings.Join(l.path, "\x00")] = l
	}
	return all
}

// maxRenders bounds the search for one blocker's value.
const maxRenders = 20

// nameValues finds the chart values that have the same effect as a pin's patch. It sets each candidate and renders again.
func nameValues(job render.Job, rendered *render.Result, pin *remediate.Pin, secrets *mask.Mask) {
	if pin.Kept == nil {
		return
	}
	find := func(r *render.Result) *kube.Object {
		if i := slices.IndexFunc(r.Objects, func(obj *kube.Object) bool {
			return kube.RefTo(obj).Is(kube.RefTo(pin.Kept)) && obj.GetName() == pin.Kept.GetName() &&
				(pin.Kept.GetNamespace() == "" || obj.GetNamespace() == pin.Kept.GetNamespace())
		}); i >= 0 {
			return r.Objects[i]
		}
		return &kube.Object{}
	}
	tried := map[string]bool{}
	for _, candidate := range candidates(job, rendered, find(rendered), pin) {
		line := strings.Join(candidate.path, ".") + ": " + candidate.text()
		if tried[line] || len(tried) == maxRenders {
			continue
		}
		tried[line] = true
		trial := job
		trial.Values = chartutil.MergeMaps(job.Values, candidate.nested())
		if result, err := trial.Run(); err == nil && find(result).Object != nil && kube.Same(find(result), pin.Kept, pin.Paths...) {
			if _, hidden := secrets.Field(strings.Join(candidate.path, "."), candidate.value); hidden {
				line = strings.Join(candidate.path, ".") + ": (as it is deployed)"
			}
			pin.Values = append(pin.Values, secrets.Key(line))
		}
	}
}

// candidates are the values that equal something in the refused fields, and then those that differ from the deployed ones.
func candidates(job render.Job, rendered *render.Result, refused *kube.Object, pin *remediate.Pin) (all []leaf) {
	values := leavesOf(rendered.Values, false)
	for _, path := range pin.Paths {
		kept := byPath(leavesOf(kube.Value(pin.Kept, path), true))
		swaps := map[string]any{leaf{value: kube.Value(refused, path)}.text(): kube.Value(pin.Kept, path)}
		for at, now := range byPath(leavesOf(kube.Value(refused, path), true)) {
			swaps[now.text()] = kept[at].value
		}
		for _, value := range values {
			if swap := (leaf{value.path, swaps[value.text()]}); swap.value != nil && swap.text() != value.text() {
				all = append(all, swap)
			}
		}
	}
	deployed := byPath(leavesOf(chartutil.MergeMaps(job.Past.Defaults, job.Past.Values), false))
	for _, value := range values {
		if before := (leaf{value.path, deployed[strings.Join(value.path, "\x00")].value}); before.text() != value.text() {
			all = append(all, before)
		}
	}
	return all
}
