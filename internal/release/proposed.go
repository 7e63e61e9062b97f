package release

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Proposed returns the target of an upgrade to rendered objects, with the labels that would be added to them.
func (h *History) Proposed(rendered []*unstructured.Unstructured, added map[string]string) (*Target, error) {
	var wanted []*unstructured.Unstructured
	for _, obj := range rendered {
		// `helm template` prints hooks among the rest, but they are never updated.
		if !IsHook(obj) {
			obj = obj.DeepCopy()
			obj.SetLabels(labels.Merge(obj.GetLabels(), added))
			wanted = append(wanted, obj)
		}
	}
	return h.target(wanted)
}

// Foreign says why a target that the user has rendered seems not to be this release's, or returns "".
func (t *Target) Foreign() string {
	shared := len(t.Dropped) == 0
	for _, obj := range t.Objects {
		// A dropped object of the same name counts too, since a Deployment may have become a StatefulSet.
		shared = shared || !obj.New || slices.ContainsFunc(t.Dropped, func(old *unstructured.Unstructured) bool {
			return client.ObjectKeyFromObject(old) == client.ObjectKeyFromObject(obj.Want)
		})
	}
	for _, label := range []string{"app.kubernetes.io/instance", "release"} {
		var had, has bool
		var other string
		for _, old := range t.Dropped {
			had = had || old.GetLabels()[label] == t.ref.Name
		}
		for _, obj := range t.Objects {
			value := obj.Want.GetLabels()[label]
			had, has = had || !obj.New && obj.Base.GetLabels()[label] == t.ref.Name, has || value == t.ref.Name
			if value != "" {
				other = value
			}
		}
		if had && !has && other != "" {
			return fmt.Sprintf("its label %s is %q", label, other)
		}
	}
	if !shared {
		return "it has none of the deployed objects"
	}
	if from, to := t.renamed(); from != "" {
		return fmt.Sprintf("it has %s in place of %s, and nothing else that bears the release's name", to, from)
	}
	return ""
}

// renamed returns one old and new name, if every name that began with the release's name now begins with something else.
func (t *Target) renamed() (from, to string) {
	suffix := func(obj *unstructured.Unstructured) (string, bool) {
		return strings.CutPrefix(obj.GetName(), t.ref.Name+"-")
	}
	if slices.ContainsFunc(t.Objects, func(obj Object) bool { return strings.HasPrefix(obj.Want.GetName(), t.ref.Name) }) {
		return "", ""
	}
	for _, old := range t.Dropped {
		if rest, bears := suffix(old); bears {
			if i := slices.IndexFunc(t.Objects, func(obj Object) bool {
				return obj.New && obj.Want.GetKind() == old.GetKind() && strings.HasSuffix(obj.Want.GetName(), "-"+rest)
			}); i >= 0 {
				return old.GetName(), old.GetKind() + " " + t.Objects[i].Want.GetName()
			}
		}
	}
	return "", ""
}

// Past is what a render takes from Helm's storage.
type Past struct {
	// Latest is the number of the newest revision, and Helm3 is set if Helm 3 has written it.
	Latest int
	Helm3  bool
	// Values are those of the revision that an upgrade starts from, and Defaults are those of its chart.
	Values, Defaults map[string]any
	// Manifest is that revision's.
	Manifest string
}

// Past returns the zero value for a release that is not installed.
func (h *History) Past() (Past, error) {
	if len(h.records) == 0 {
		return Past{}, nil
	}
	last, err := h.records[0].read()
	if err != nil {
		return Past{}, err
	}
	var base struct {
		Manifest string
		Config   map[string]any
		Chart    struct{ Values map[string]any }
	}
	err = h.base().decode(&base)
	return Past{h.records[0].version, last.ApplyMethod == "", base.Config, base.Chart.Values, base.Manifest}, err
}
