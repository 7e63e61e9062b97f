package schedules

import (
	"slices"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	apimeta "k8s.io/apimachinery/pkg/api/meta"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

const (
	glance = 400 * time.Millisecond
	// quietGlances gives a plan that follows the first one time to begin. One that begins later goes unjudged.
	quietGlances = 3
	mostWrites   = 1000
)

// comeToRest serves the controllers until each plan has ended or is Stuck, Flux is idle and the pods have had their
// time to start. It returns the cluster then, and what the writers had acknowledged just before.
func (p *play) comeToRest() (v *view, stuck bool, reports map[string]harness.Report) {
	var secondWrites chan *pending
	if p.second != nil {
		secondWrites = p.second.writes
	}
	ticker := time.NewTicker(glance)
	defer ticker.Stop()
	quiet, seen, deadline := 0, 0, time.Now().Add(harness.Timeout)
	for {
		select {
		case w := <-p.writes:
			p.serve(w)
			continue
		case w := <-secondWrites:
			p.serveSecond(w)
			continue
		case <-ticker.C:
		}
		// A slow plan gets its time, but not one that writes for ever.
		if p.accepted > seen && p.accepted < mostWrites {
			deadline = time.Now().Add(harness.Timeout)
		}
		late := time.Now().After(deadline)
		resting := p.sent > 0 && (seen == p.accepted || isStuck(&p.status) || late)
		if resting {
			resting, stuck = p.atRest()
		}
		if seen, quiet = p.accepted, quiet+1; !resting {
			quiet = 0
		}
		if quiet < quietGlances && !late {
			continue
		}
		reports = map[string]harness.Report{}
		for service, load := range p.loads {
			reports[service] = load.Report()
		}
		if v = p.look(); late || noConsumerLeftStopped(v, p.scenario, &p.deeds, stuck) == nil {
			if !resting {
				p.T.Errorf("BROKEN: the plan has neither ended nor is it Stuck: %s", p.status.Message)
			}
			return v, stuck, reports
		}
	}
}

func (p *play) atRest() (resting, stuck bool) {
	resting = true
	waits := false
	for _, release := range []*puppet{p.puppet, p.second} {
		if release == nil {
			continue
		}
		hr, running := release.Get(), false
		resting = resting && release.fluxIsIdle(hr)
		for _, rem := range release.Remediations() {
			if rem.Status.Phase != v1alpha1.PhaseRunning {
				// A plan that is set aside goes on or ends by itself, unless a person has to resume the release.
				resting = resting && (rem.Status.Run == nil || !rem.Status.Run.SetAside || hr.Spec.Suspend)
				continue
			}
			running = true
			switch {
			case isStuck(&rem.Status):
				stuck = true
			case waitsForItsTurn(&rem.Status):
				waits = true
			default:
				resting = false
			}
		}
		// A plan that was given up leaves its hold, and only an event to say so.
		stuck = stuck || !running && hr.Spec.Suspend && slices.ContainsFunc(release.Story(), func(line string) bool {
			return strings.HasPrefix(line, v1alpha1.ReasonStuck+":")
		})
	}
	return resting && (stuck || !waits && !p.owesRepair()), stuck
}

func isStuck(status *v1alpha1.RemediationStatus) bool {
	stalled := apimeta.FindStatusCondition(status.Conditions, meta.StalledCondition)
	return stalled != nil && stalled.Reason == v1alpha1.ReasonStuck
}

func waitsForItsTurn(status *v1alpha1.RemediationStatus) bool {
	return strings.Contains(status.Message, "which is working on")
}

// fluxIsIdle reports whether the release is suspended, or Flux has finished its attempt at the last commit.
func (p *puppet) fluxIsIdle(hr *helmv2.HelmRelease) bool {
	status := hr.Status
	if status.LastAttemptedGeneration == hr.Generation && status.LastAttemptedRevision == p.Version &&
		strings.Contains(conditions.GetMessage(hr, helmv2.ReleasedCondition), "cannot be imported") {
		// Flux tries for ever what Helm stores nothing of.
		return true
	}
	return hr.Spec.Suspend || status.ObservedGeneration == hr.Generation && status.LastAttemptedGeneration == hr.Generation &&
		status.LastAttemptedRevision == p.Version && !conditions.IsReconciling(hr) && (conditions.IsReady(hr) || conditions.IsStalled(hr))
}
