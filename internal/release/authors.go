package release

import (
	"regexp"
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Authors says who has changed what below the paths that the server has refused. It holds no value.
type Authors struct {
	// Chart are the fields in which the object differs from the deployed revision's. It is empty for a new object.
	Chart []string
	// Others are the fields that anybody but Helm has set on the live object, each with its field manager.
	Others []string
}

var index = regexp.MustCompile(`\[[^]]*\]`)

// AuthorsOf compares the object with the deployed revision's, and reads the managedFields of live, which may be nil.
func (o Object) AuthorsOf(live *kube.Object, refused []string) (a Authors) {
	if o.New {
		return a
	}
	within := func(inner, outer string) bool {
		return inner == outer || strings.HasPrefix(inner, outer+".") || strings.HasPrefix(inner, outer+"[")
	}
	concerns := func(path string) bool {
		return !within(path, "metadata") && !within(path, "status") && (len(refused) == 0 || slices.ContainsFunc(refused, func(named string) bool {
			// A rule on a custom resource's root has no path.
			named = index.ReplaceAllString(named, "[]")
			return named == "" || named == "<nil>" || within(path, named) || within(named, path)
		}))
	}
	a.Chart = slices.DeleteFunc(kube.Differences(o.Base, o.Want), func(path string) bool { return !concerns(path) })
	if live == nil {
		return a
	}
	for _, entry := range live.GetManagedFields() {
		if IsHelm(entry.Manager) || entry.Manager == v1alpha1.Component {
			continue
		}
		if fields := slices.DeleteFunc(kube.FieldsOf(entry), func(path string) bool { return !concerns(path) }); len(fields) > 0 {
			a.Others = append(a.Others, entry.Manager+" has set "+kube.ListSome(fields, 3))
		}
	}
	return a
}

// OfChart returns a sentence on the chart's changes, or "".
func (a Authors) OfChart() string {
	if len(a.Chart) == 0 {
		return ""
	}
	return "The chart has changed " + kube.ListSome(a.Chart, 5) + "."
}

// OfOthers returns a sentence on everybody else's changes, or "".
func (a Authors) OfOthers() string {
	if len(a.Others) == 0 {
		return ""
	}
	return "On the live object, " + strings.Join(a.Others, ", and ") + "."
}
