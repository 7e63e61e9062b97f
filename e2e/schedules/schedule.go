// Package schedules lets other actors loose on a running plan, at points drawn from a seed, and checks the
// invariants that must hold whatever they do.
package schedules

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// A schedule is all that a seed decides. The cluster's own timing still varies from run to run.
type schedule struct {
	seed     uint64
	scenario *scenario
	helm     harness.Helm
	moves    []move
}

// A move is one actor's turn. If the actor finds nothing to act on at its write, it tries again at each later one.
// Moves that are left when the plan ends are made at its last write.
type move struct {
	actor *actor
	// at counts the controller's writes from the start of the plan.
	at int
	// down ends the controller for the time of the move. Otherwise its write is held, and sent afterwards.
	down bool
	// choice settles what the actor leaves open, such as a size or one of several objects.
	choice int
}

// draw takes the scenarios in turn, so that any run of seeds covers them evenly.
func draw(seed uint64) schedule {
	random := rand.New(rand.NewPCG(seed, 0))
	s := schedule{
		seed: seed, scenario: scenarios[seed%uint64(len(scenarios))],
		helm: []harness.Helm{harness.Helm3, harness.Helm4}[random.IntN(2)],
	}
	if s.scenario.helm != "" {
		s.helm = s.scenario.helm
	}
	var urn []*actor
	for _, a := range actors {
		if a.fits == nil || a.fits(s.scenario) {
			urn = append(urn, slices.Repeat([]*actor{a}, max(a.weight, 1))...)
		}
	}
	for i := range 1 + random.IntN(3) {
		a := urn[random.IntN(len(urn))]
		urn = slices.DeleteFunc(urn, func(other *actor) bool { return other == a })
		span := s.scenario.writes
		if a.early {
			span = span * 2 / 3
		}
		m := move{actor: a, at: 1 + random.IntN(span), down: random.IntN(2) == 0 || a == crash, choice: random.IntN(60)}
		// Some harm takes two moves in one absence of the controller, such as a commit and a resume.
		if i > 0 && random.IntN(2) == 0 && s.moves[i-1].at <= span {
			m.at = s.moves[i-1].at
		}
		s.moves = append(s.moves, m)
	}
	slices.SortStableFunc(s.moves, func(a, b move) int { return a.at - b.at })
	return s
}

// sample picks few schedules that between them have every scenario, every actor and both Helms.
func sample() (picked []schedule) {
	candidates := 200 * len(scenarios)
	covered := sets.New[string]()
	for {
		var best schedule
		var most sets.Set[string]
		for seed := range uint64(candidates) {
			s := draw(seed + 1)
			if gain := s.features().Difference(covered); gain.Len() > most.Len() ||
				gain.Len() == most.Len() && gain.Len() > 0 && s.scenario.writes < best.scenario.writes {
				best, most = s, gain
			}
		}
		if most.Len() == 0 {
			// The longest go first, so that the short ones fill the end of a parallel run.
			slices.SortStableFunc(picked, func(a, b schedule) int { return b.scenario.writes - a.scenario.writes })
			return picked
		}
		picked, covered = append(picked, best), covered.Union(most)
	}
}

// features leaves out the moves that may come too late, after one that ends the plan.
func (s schedule) features() sets.Set[string] {
	features := sets.New(s.scenario.name, string(s.helm))
	hindered := slices.ContainsFunc(s.moves, func(m move) bool { return !m.actor.harmless })
	for i, m := range s.moves {
		// A stream shows that a plan outlasts it only where the plan has to be carried out.
		if m.actor == stream && hindered {
			continue
		}
		if !m.actor.waits || !slices.ContainsFunc(s.moves[i+1:], func(later move) bool { return !later.actor.gentle }) {
			features.Insert(m.actor.name)
		}
		if !m.actor.gentle {
			break
		}
	}
	return features
}

func (s schedule) String() string {
	text := fmt.Sprintf("seed %d: %s under %s", s.seed, s.scenario.name, s.helm)
	for _, m := range s.moves {
		text += fmt.Sprintf("\n  from write %d: %s", m.at, m)
	}
	return text
}

func (m move) String() string {
	controller := "held"
	if m.down {
		controller = "ended"
	}
	return fmt.Sprintf("%s (choice %d), with the controller %s", m.actor.name, m.choice, controller)
}
