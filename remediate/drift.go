package remediate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// noteDrift says who has changed the refused fields, where that was not the chart.
func noteDrift(b *remedy.Blocker, obj release.Object) {
	var said []string
	for _, path := range b.Fields {
		f, listed := cmp.Or(b.Row, &remedy.Kind{}).Field(path)
		if !listed {
			f.Path = path
		}
		others := slices.DeleteFunc(kube.ManagersOf(b.Live, strings.Split(path, ".")...), func(manager string) bool {
			return release.IsHelm(manager) || manager == v1alpha1.Component
		})
		if obj.New || len(others) == 0 || kube.Value(obj.Want, path) == nil {
			continue
		}
		if kube.Same(obj.Base, obj.Want, f.Paths()...) {
			b.Drifted = append(b.Drifted, path)
			said = append(said, fmt.Sprintf("The chart has not changed %s: %s has.", path, strings.Join(others, " or ")))
		} else if !kube.Contains(kube.Value(b.Live, path), kube.Value(obj.Base, path)) {
			said = append(said, fmt.Sprintf("Before the chart did, %s had changed %s.", strings.Join(others, " or "), path))
		}
	}
	b.Cause = kube.Sentences(said...)
}

// withAuthors adds the real fields to advice that tells a person to revert the chart's change, since the server often names only their parent.
// It replaces the advice if the chart has changed none of them.
func (p *planner) withAuthors(advice string, obj release.Object, live *kube.Object, refused []string) string {
	switch authors := obj.AuthorsOf(live, refused); {
	// With force, even an object that nobody has changed can be refused.
	case len(authors.Chart) == 0 && (len(authors.Others) > 0 || !obj.Changes() && p.Target.Method != release.Replace):
		return kube.Sentences("The chart has nothing to revert.", cmp.Or(authors.OfOthers(), "The live object differs from the chart's."),
			"Put the live value into the chart's values, or undo that change on the live object.")
	case len(authors.Chart) > 0 && !slices.Equal(authors.Chart, refused):
		return kube.Sentences(advice, authors.OfChart())
	}
	return advice
}
