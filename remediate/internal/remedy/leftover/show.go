package leftover

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// plain matches the keys whose values are names or amounts. Any other value may be a password, as in an env value or a command.
var plain = regexp.MustCompile(`^(name|claimName|secretName|fieldPath|apiVersion|type|protocol|scheme|port|targetPort|cpu|memory|m(in|ax)[A-Z]\w+)$`)

const notShown = "(not shown)"

// masked returns a value that lies under a key, without the texts that are not plain.
func masked(key string, value any) any {
	switch typed := value.(type) {
	case string:
		if !plain.MatchString(key) {
			return notShown
		}
	case []any:
		all := make([]any, len(typed))
		for i, item := range typed {
			all[i] = masked(key, item)
		}
		return all
	case map[string]any:
		all := map[string]any{}
		for key, field := range typed {
			all[key] = masked(key, field)
		}
		return all
	}
	return value
}

// shown returns the plan's diff. It has each leftover with what takes its place, and each partner.
func shown(live, wanted *kube.Object, leftovers []leftover, partners []path, private bool) (changes []v1alpha1.Change) {
	text := func(at path, obj *kube.Object) string {
		switch value := at.get(obj.Object); {
		case value == nil:
			return ""
		case private:
			return notShown
		default:
			return kube.JSON(masked(at[len(at)-1].key, value))
		}
	}
	add := func(at path, instead string) {
		changes = append(changes, v1alpha1.Change{
			Field: at.String(), Old: kube.Shorten(cmp.Or(text(at, live), "(unset)"), 200), New: kube.Shorten(cmp.Or(instead, "(unset)"), 200),
		})
	}
	for _, s := range leftovers {
		var instead []string
		for _, at := range s.successors(live, wanted) {
			if last := at[len(at)-1]; last.item == "" {
				instead = append(instead, last.key+": "+text(at, wanted))
			} else {
				instead = append(instead, text(at, wanted))
			}
		}
		add(s.path, strings.Join(instead, ", "))
	}
	for _, at := range partners {
		add(at, text(at, wanted))
	}
	return changes
}

// whoSet returns a sentence that names the leftovers' field managers.
func whoSet(live *kube.Object, leftovers []leftover) string {
	var managers []string
	for _, entry := range live.GetManagedFields() {
		var fields map[string]any
		if entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil && !release.IsHelm(entry.Manager) &&
			!slices.Contains(managers, entry.Manager) && slices.ContainsFunc(leftovers, func(s leftover) bool { return s.isIn(fields) }) {
			managers = append(managers, entry.Manager)
		}
	}
	if len(managers) == 0 {
		return "The chart does not have it, and Helm's merge leaves it in place."
	}
	return fmt.Sprintf("The chart does not have it: %s has set it, and Helm's merge leaves it in place.", strings.Join(managers, " or "))
}

// isIn reports whether a manager's set of fields contains the path.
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
