package schedules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// unseenWrites is how many writes may lie between the controller's look at the cluster and its message about it.
const unseenWrites = 3

// A play is one run of a schedule. All of it happens on the test's goroutine, so that no controller writes
// while an actor acts.
type play struct {
	*puppet
	schedule
	// second is the other release, if the schedule has a second plan.
	second *puppet
	commit commit
	deeds  deeds
	loads  map[string]*harness.Load
	due    []move
	// cuttingOver is set once the controller has decided on a cut-over.
	cuttingOver bool
	// hindered is set once an actor that is not harmless has acted.
	hindered bool
	// streamed counts the commits of a stream, the last of which came in the plan's round streamedRound.
	streamed, streamedRound int
	// accepted counts the writes of both controllers that the server has taken.
	accepted int
	log      []string
	result
}

// A result is what a play adds to the table.
type result struct {
	acted   []string
	outcome string
	// checked counts the messages that were compared with the cluster.
	checked int
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (p *play) run(t *testing.T) {
	p.setUp(t)
	stopWatching := watchPods(t.Context(), p.Release)
	p.commit.blocked, p.commit.edition = true, 1
	p.Publish(p.scenario.chart(p.commit), p.scenario.upgrade...)
	if p.scenario.stalled != nil {
		p.WaitStalled()
		p.scenario.stalled(p.Fixture)
	}
	p.start()

	v, stuck, reports := p.comeToRest()
	if stuck {
		p.outcome = v1alpha1.ReasonStuck
	}
	p.outcome = cmp.Or(p.outcome, "not ended")
	for service, claim := range p.scenario.writers {
		p.broken("no acknowledged write is lost", noWriteLost(t, v, p.scenario.claimInUse(v, claim), reports[service], stuck))
		if p.second != nil {
			p.broken("no acknowledged write is lost", noWriteLost(t, v, sharedClaim, reports[service], stuck))
		}
	}
	p.broken("never two writers", neverTwoWriters(stopWatching(), func(claim string) int64 {
		if p.scenario.workload == db && claim != sharedClaim {
			return 1
		}
		return p.deeds.largest
	}))
	p.broken(carriedOut, p.isCarriedOut())
	p.broken("a newer revision is never reverted", newerRevisionStands(v, &p.deeds))
	p.broken("no consumer is left stopped without Stuck", noConsumerLeftStopped(v, p.scenario, &p.deeds, stuck))
	// A clone that an actor has retained holds its snapshot.
	if p.scenario.snapshots && !stuck && !p.deeds.retained {
		csi.InUse().ExpectNoSnapshots(t, p.Target)
	}
}

func (p *play) broken(invariant string, err error) {
	if err != nil {
		p.T.Errorf("BROKEN: %s: %v", invariant, err)
	}
}

func (p *play) setUp(t *testing.T) {
	if p.scenario.snapshots {
		fixture.OfferSnapshots(t)
	}
	s, f := new(*p.scenario), fixture.New(t, p.helm, harness.Options{})
	if p.scenario = s; s.localise != nil {
		s.localise(s, f)
	}
	p.deeds = deeds{replaced: map[ref]int{}, largest: s.replicas}
	p.puppet = newPuppet(f, s, &p.deeds)
	p.due, p.loads = slices.Clone(p.moves), map[string]*harness.Load{}
	if slices.ContainsFunc(p.moves, func(m move) bool { return m.actor == secondPlan }) {
		p.commit.shared = true
		p.second = newPuppet(fixture.New(t, p.helm, harness.Options{Name: "other", Target: p.Target}), nil, &p.deeds)
		p.second.Install(secondChart(charts.RWO), harness.NoWait, p.second.OwnShard(), fixture.AllowAll)
	}
	p.Install(s.chart(p.commit), append([]harness.Edit{harness.NoWait, p.OwnShard(), fixture.AllowAll}, s.edits...)...)
	if s.replicas > 0 {
		p.WaitUntil("the workload to be ready", func(g gomega.Gomega) {
			g.Expect(p.Pods(nil)).To(gomega.And(gomega.HaveLen(int(s.replicas)), gomega.HaveEach(gomega.HaveField("Status.ContainerStatuses", gomega.ConsistOf(gomega.HaveField("Ready", true))))))
		})
	}
	if s.prepare != nil {
		s.prepare(f)
	}
	for service := range s.writers {
		p.loads[service] = harness.Hammer(t, p.ServiceAddress(service))
	}
}

// serve deals with one write of the release under test, and makes the moves that are due before it.
func (p *play) serve(w *pending) {
	if p.sent > 0 || w.Status != nil && w.Status.Phase == v1alpha1.PhaseRunning {
		p.sent++
	}
	p.cuttingOver = p.cuttingOver || w.Begins("Cut over")
	p.keepStreaming(w)
	last := p.sent > 0 && w.Status != nil && (w.Status.Phase.Finished() || isStuck(w.Status))
	// A controller that ends gets its write through or not, as the first move has it.
	down, served := false, false
	for _, m := range slices.Clone(p.due) {
		if m.at > p.sent && !last {
			break
		}
		v := p.look()
		if !m.actor.can(p, v) {
			continue
		}
		if m.down && !down {
			if served = m.choice%2 == 1; served {
				p.pass(p.puppet, w, true)
			}
			p.end()
			down = true
			if v = p.look(); !m.actor.can(p, v) {
				continue
			}
		}
		p.make(m, v, w, served)
	}
	if down {
		p.start()
	} else {
		p.pass(p.puppet, w, false)
	}
}

func (p *play) make(m move, v *view, w *pending, served bool) {
	p.due = slices.DeleteFunc(p.due, func(other move) bool { return other == m })
	p.before[p.sent] = append(p.before[p.sent], v)
	if p.second != nil {
		p.second.before[p.second.sent] = append(p.second.before[p.second.sent], p.second.look())
	}
	when := "before"
	if served {
		when = "after"
	}
	p.log = append(p.log, fmt.Sprintf(">>> %s, %s write %d: %s", m, when, p.sent, describe(w.Write)))
	m.actor.act(p, v, m.choice)
	p.acted, p.hindered = append(p.acted, m.actor.name), p.hindered || !m.actor.harmless
}

func (p *play) serveSecond(w *pending) {
	p.second.sent++
	p.pass(p.second, w, false)
}

// pass lets a write through. An event is compared with the cluster as it is sent, since later it may well be untrue.
func (p *play) pass(from *puppet, w *pending, lose bool) {
	var untrue error
	message := w.Text("message")
	// An event that a move has held up for too long is sent again later, with the time at which it was true.
	delayed := slices.ContainsFunc(from.status.Undelivered, func(e v1alpha1.Event) bool { return e.Message == message })
	checked := from.told.start != nil && len(statementsIn(message)) > 0 && !delayed
	if checked {
		views := []*view{from.look()}
		for i := from.sent - unseenWrites; i <= from.sent; i++ {
			views = append(views, from.before[i]...)
		}
		from.told.otherPlanRuns = p.second != nil && p.second.status.Phase == v1alpha1.PhaseRunning
		untrue = messageIsTrue(message, &from.told, views...)
	} else if !delayed && slices.Contains(alwaysChecked, w.Text("reason")) {
		p.T.Errorf("the test knows no statement in %q", message)
	}
	if !from.forward(w, lose) {
		return
	}
	p.accepted++
	p.log = append(p.log, fmt.Sprintf("%s %3d %s", from.Name, from.sent, describe(w.Write)))
	if checked {
		p.checked++
		p.broken("no message claims what did not happen", untrue)
	}
	if p.outcome == "" && p.sent > 0 && p.status.Phase.Finished() {
		p.outcome = string(p.status.Phase)
	}
}

func describe(w *fixture.Write) string {
	switch {
	case w.Status != nil:
		return fmt.Sprintf("status %s: %.200s", w.Status.Phase, w.Status.Message)
	case strings.HasPrefix(w.Target, "events/"):
		return fmt.Sprintf("event %s: %.400s", w.Text("reason"), w.Text("message"))
	}
	return w.Method + " " + w.Target
}
