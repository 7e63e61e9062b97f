package remediate

import (
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/release"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
	"github.com/helm-remediator/helm-remediator/remediate/volume"
)

// blocker is an object whose update is refused over a value that a create would accept.
type blocker struct {
	replace.Change
	live *unstructured.Unstructured
	// kind is nil for a kind that is not in the table.
	kind *kind
	// advice is set where no remedy applies.
	advice string
	// statefulSet is set on a claim that is to follow that StatefulSet's template.
	statefulSet string
}

func (b *blocker) remedy() v1alpha1.Remedy { return remedyFor(b.Kind, b.Fields[0]) }

func (b *blocker) graft() *unstructured.Unstructured {
	return replace.Graft(b.live, b.Target, b.Fields)
}

// changed reports whether the target, with its defaults, differs from the live object in a field.
func (b *blocker) changed(f field) bool {
	live, target := b.live, b.Target
	if b.Kind == "Job" {
		live, target = withoutGenerated(live), withoutGenerated(target)
	}
	for _, path := range f.paths() {
		if !equality.Semantic.DeepEqual(replace.Value(live, path), replace.Value(target, path)) {
			return true
		}
	}
	return false
}

// identity is what a plan's ID covers of a blocker. The mark of the last replacement makes the same change,
// made again later, a new plan.
func (b *blocker) identity(remedy v1alpha1.Remedy, method release.Method) string {
	parts := []any{b.String(), remedy, b.Fields, b.live.GetAnnotations()[v1alpha1.PlanAnnotation]}
	// Helm creates a Job without the mark, and force wipes it.
	if b.Kind == "Job" || method == release.Replace {
		parts = append(parts, b.UID)
	}
	if b.Target != nil && !b.kind.private {
		for _, path := range b.Fields {
			parts = append(parts, replace.Value(b.Target, path))
		}
	}
	return compact(parts)
}

func (b *blocker) changes() []v1alpha1.Change {
	if b.Target == nil || b.kind.private || b.Kind == "ConfigMap" {
		return nil
	}
	var changes []v1alpha1.Change
	for _, path := range b.Fields {
		change := v1alpha1.Change{Field: path, Old: show(b.live, path), New: show(b.Target, path)}
		if change.Old == change.New && path == "spec.volumeClaimTemplates" {
			change.New += ", with other labels, annotations or options"
		}
		if change.Old != change.New {
			changes = append(changes, change)
		}
	}
	return changes
}

// show prints a field's value for reading.
func show(obj *unstructured.Unstructured, path string) string {
	var text string
	switch value := replace.Value(obj, path).(type) {
	case nil:
		return "(unset)"
	case string:
		text = value
	case []any:
		var parts []string
		for _, item := range value {
			if template, ok := item.(map[string]any); ok && path == "spec.volumeClaimTemplates" {
				claim := replace.As[corev1.PersistentVolumeClaim](&unstructured.Unstructured{Object: template})
				item = claim.Name + " (" + volume.Describe(claim) + ")"
			}
			parts = append(parts, fmt.Sprint(item))
		}
		text = strings.Join(parts, ", ")
	case map[string]any:
		text = compact(value)
		if path == "spec.selector" {
			text = metav1.FormatLabelSelector(replace.As[metav1.LabelSelector](&unstructured.Unstructured{Object: value}))
		} else if strings.HasSuffix(strings.ToLower(path), "strategy") {
			text = fmt.Sprint(value["type"])
		}
	default:
		text = fmt.Sprint(value)
	}
	if text == "" {
		return `""`
	}
	return step.Shorten(text, 200)
}

func compact(value any) string {
	// What was decoded from JSON encodes again.
	data, _ := json.Marshal(value)
	return string(data)
}
