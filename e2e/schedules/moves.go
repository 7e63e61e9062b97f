package schedules

import (
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// moves are the scenarios in which a claim gets a new name.
var moves = []*scenario{{
	name: "move-claim", writes: 90, moves: true, edits: []harness.Edit{fixture.Moving("data=app")},
	blocker: ref{claimKind, "data"}, heir: ref{claimKind, "app"}, field: "spec.volumeName", workload: web, replicas: 1, writers: map[string]string{"web": "data"},
	templates: func(c commit) []string {
		name := c.pick("data", "app")
		claims := []string{name}
		if c.shared {
			claims = append(claims, sharedClaim)
		}
		writer := charts.Edited(harness.Writer("web", claims...), "spec:\n  selector: {matchLabels", "spec:\n  replicas: 1\n  strategy: {type: Recreate}\n  selector: {matchLabels")
		return []string{c.stamp(charts.SharedClaim(name, charts.RWO), name), charts.WithLabel(c.stampPods(lingering(writer), "web"), "web", "tier: "+c.pick("old", "new"))}
	},
}}

// claimInUse returns the name under which the workload has a claim in the end. That is where its records must be.
func (s *scenario) claimInUse(v *view, claim string) string {
	if volumes := kube.Items(v.value(s.workload, "spec.template.spec.volumes")); s.moves {
		for _, volume := range volumes {
			if name := kube.Text(&kube.Object{Object: volume}, "persistentVolumeClaim.claimName"); name != sharedClaim {
				return name
			}
		}
	}
	return claim
}
