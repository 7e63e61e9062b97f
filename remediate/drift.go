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
