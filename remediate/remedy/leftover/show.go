package leftover

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/release"
)

// A value that is moved into a Secret was one all along.
var soundsSecret = regexp.MustCompile(`(?i)secret|passw|token|credential|authorization|[_-]key|apikey`)

// shown is the plan's diff: each stray, and what takes its place.
func shown(live, wanted *kube.Object, strays []stray, private bool) (changes []v1alpha1.Change) {
	for _, s := range strays {
		var instead []string
		for _, at := range s.successors(live, wanted) {
			text := compact(at.get(wanted.Object))
			if last := at[len(at)-1]; last.item == "" {
				text = last.key + ": " + text
			}
			instead = append(instead, text)
		}
		change := v1alpha1.Change{Field: s.name, Old: compact(s.value), New: strings.Join(instead, ", ")}
		if private || soundsSecret.MatchString(change.Field+change.Old+change.New) {
			change.Old, change.New = "(not shown)", ""
		}
		change.Old, change.New = kube.Shorten(change.Old, 200), kube.Shorten(cmp.Or(change.New, "(unset)"), 200)
		changes = append(changes, change)
	}
	return changes
}

func compact(value any) string {
	// What was decoded from JSON encodes again.
	data, _ := json.Marshal(value)
	return string(data)
}

// whoSet names the strays' managers.
func whoSet(live *kube.Object, strays []stray) string {
	var managers []string
	for _, entry := range live.GetManagedFields() {
		var fields map[string]any
		if entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil && !release.IsHelm(entry.Manager) &&
			!slices.Contains(managers, entry.Manager) && slices.ContainsFunc(strays, func(s stray) bool { return s.isIn(fields) }) {
			managers = append(managers, entry.Manager)
		}
	}
	if len(managers) == 0 {
		return "The chart does not have it, and Helm's merge leaves it in place."
	}
	return fmt.Sprintf("The chart does not have it: %s has set it, and Helm's merge leaves it in place.", strings.Join(managers, " or "))
}

// isIn follows the path through a manager's fields.
func (p path) isIn(fields map[string]any) bool {
	for _, h := range p {
		next, found := fields["f:"+h.key]
		if h.item != "" {
			found = false
			for name, inner := range fields {
				var item map[string]any
				if keys, isItem := strings.CutPrefix(name, "k:"); isItem && json.Unmarshal([]byte(keys), &item) == nil && h.picks(item) {
					next, found = inner, true
				}
			}
		}
		if !found {
			return false
		}
		fields, _ = next.(map[string]any)
	}
	return true
}
