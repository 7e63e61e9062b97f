package replace

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// helmHas is a stand-in that tells what Helm has done since the plan was made.
type helmHas struct {
	step.World
	done release.Newer
}

func (h helmHas) Helm(context.Context) (release.Newer, error) { return h.done, nil }

func TestWhenAnUndoGivesWayToHelm(t *testing.T) {
	const goes, waits, leaves = "goes ahead", "waits", "leaves"
	for name, c := range map[string]struct {
		helm   release.Newer
		late   bool
		relies func(*kube.Object) bool
		// want is indexed by State.
		want [3]string
	}{
		"nothing has happened":   {want: [3]string{goes, goes, goes}},
		"upgraded":               {helm: release.Newer{Upgraded: 3}, want: [3]string{leaves, leaves, leaves}},
		"busy":                   {helm: release.Newer{Busy: true}, want: [3]string{waits, waits, goes}},
		"busy past the limit":    {helm: release.Newer{Busy: true}, late: true, want: [3]string{leaves, goes, goes}},
		"failed":                 {helm: release.Newer{Tried: 3}, want: [3]string{leaves, goes, goes}},
		"failed with old values": {helm: release.Newer{Tried: 3}, relies: func(*kube.Object) bool { return false }, want: [3]string{goes, goes, goes}},
	} {
		g := NewWithT(t)
		for state, want := range c.want {
			result, err := UnlessUpgraded(t.Context(), &step.Env{World: helmHas{done: c.helm}, Late: c.late}, kube.Services, State(state), c.relies)
			g.Expect(err).NotTo(HaveOccurred())
			got := goes
			if !result.Done {
				got = waits
			} else if result.Left {
				got = leaves
			}
			g.Expect(got).To(Equal(want), "%s, state %d", name, state)
		}
	}
}
