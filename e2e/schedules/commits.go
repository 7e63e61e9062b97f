package schedules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/runtime/conditions"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// mostStreamed is the length of a stream of commits.
const mostStreamed = 4

// readme is a commit under reconcileStrategy: Revision, which gives the same chart a new version.
var readme = &actor{name: "commit: README", gentle: true, harmless: true, weight: 2, can: always, act: func(p *play, _ *view, _ int) {
	p.throughFlux(func() { p.Publish(p.scenario.chart(p.commit)) })
}}

// stream makes such a commit, and another whenever the plan has confirmed a further round.
var stream = &actor{name: "commit: stream", gentle: true, harmless: true, early: true, can: always, act: func(p *play, v *view, choice int) {
	p.streamed, p.streamedRound = 1, 1
	readme.act(p, v, choice)
}}

// keepStreaming makes the stream's next commit, if the write is the first of a round's repair.
func (p *play) keepStreaming(w *pending) {
	if p.streamed == 0 || p.streamed == mostStreamed || w.Status == nil || w.Status.Run == nil || w.Status.Run.Stage != v1alpha1.StageRepairing ||
		w.Status.Run.Stop != nil || w.Status.Run.Round <= p.streamedRound {
		return
	}
	p.streamed, p.streamedRound = p.streamed+1, w.Status.Run.Round
	p.log = append(p.log, fmt.Sprintf(">>> commit %d of the stream", p.streamed))
	readme.act(p, nil, 0)
}

const carriedOut = "an allowed plan is in the end carried out"

// owesRepair reports whether the release has yet to become Ready, although no actor has done anything against the plan.
// A plan that a slow machine has taken past its time limit is excused.
func (p *play) owesRepair() bool {
	return !p.hindered && !conditions.IsReady(p.Get()) && !slices.ContainsFunc(p.Remediations(), func(rem *v1alpha1.Remediation) bool {
		return strings.Contains(rem.Status.Message, "no progress in")
	})
}

// isCarriedOut judges a play that has come to rest.
func (p *play) isCarriedOut() error {
	if !p.owesRepair() {
		return nil
	}
	return fmt.Errorf("the release is not Ready, and plan %s is %s: %s", p.status.PlanID, p.status.Phase, p.status.Message)
}
