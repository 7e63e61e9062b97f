package remediate

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// identity returns what a plan's ID covers of a blocker.
// It includes the ID of the last plan that replaced the object, so that the same change, made again later, gets a new ID.
func identity(b *remedy.Blocker, listed v1alpha1.Blocker, method release.Method) string {
	parts := []any{listed.String(), cmp.Or(b.IdentifiedAs, listed.Remedy), listed.Fields, b.Live.GetAnnotations()[v1alpha1.PlanAnnotation]}
	// Where the object will not carry that ID, as after Helm's force, its UID serves the same purpose.
	if b.Row != nil && b.Row.Unmarked || method == release.Replace {
		parts = append(parts, b.UID)
	}
	if b.Shown != nil {
		parts = append(parts, b.Shown)
	} else if hasPublicValues(b) {
		for _, path := range b.Fields {
			parts = append(parts, kube.Value(b.Target, path))
		}
	}
	for _, cost := range b.Costs {
		parts = append(parts, cost)
	}
	return kube.JSON(parts)
}

func hasPublicValues(b *remedy.Blocker) bool {
	return b.Target != nil && b.Row != nil && !b.Row.Private
}

func changes(b *remedy.Blocker) (changes []v1alpha1.Change) {
	if b.Shown != nil || !hasPublicValues(b) || b.Row.HideValues {
		return b.Shown
	}
	for _, path := range b.Fields {
		f, _ := b.Row.Field(path)
		change := v1alpha1.Change{Field: path, Old: show(f, kube.Value(b.Live, path)), New: show(f, kube.Value(b.Target, path))}
		if change.Old == change.New && f.Otherwise != "" {
			change.New += ", " + f.Otherwise
		}
		if change.Old != change.New {
			changes = append(changes, change)
		}
	}
	return changes
}

// show prints a field's value for reading.
func show(f remedy.Field, value any) string {
	var text string
	switch typed := value.(type) {
	case nil:
		return "(unset)"
	case []any:
		var parts []string
		for _, item := range typed {
			parts = append(parts, fmt.Sprint(item))
		}
		text = strings.Join(parts, ", ")
	case map[string]any:
		text = kube.JSON(typed)
	default:
		text = fmt.Sprint(typed)
	}
	if f.Show != nil {
		text = f.Show(value)
	}
	return kube.Shorten(cmp.Or(text, `""`), 200)
}
