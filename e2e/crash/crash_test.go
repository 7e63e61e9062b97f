//go:build e2e

package crash

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/csi"
)

const (
	// crashSpacing is how many writes apart the crashes of one run are, so that it has recovered before the next.
	crashSpacing = 6
	// crashRounds is how often a crash is tried. Some writes, such as a report of progress, are not in every run.
	crashRounds = 3
)

// TestCrashAtWrites learns each scenario's writes from a clean run, and then stops the controller at them: at a
// sample that E2E_SEED picks, or with E2E_FAULTS=all at every one, both before and after.
func TestCrashAtWrites(t *testing.T) {
	t.Parallel()
	all := os.Getenv("E2E_FAULTS") == "all"
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("E2E_SEED"), "1"), 10, 64)
	NewWithT(t).Expect(err).NotTo(HaveOccurred(), "E2E_SEED")

	// The CSI driver would otherwise come and go with each run that needs it.
	csi.UseOneNode(t)
	scenarios := Scenarios()
	tallies := make([]crashTally, len(scenarios))
	t.Cleanup(func() { t.Log(crashTable(tallies)) })
	for i, s := range scenarios {
		t.Run(s.Name, func(t *testing.T) {
			t.Parallel()
			tally := &tallies[i]
			if !t.Run("clean", func(t *testing.T) { tally.clean = s.Play(t, nil) }) || tally.clean.Points == nil {
				return
			}
			tally.scenario = s
			if all {
				tally.crashEverywhere(t)
			} else {
				tally.crashAtSample(t, rand.New(rand.NewPCG(seed, uint64(i))))
			}
		})
	}
}

// crashTally is a scenario's clean run, and the crashes that it has been through.
type crashTally struct {
	scenario Scenario
	clean    Run

	mu     sync.Mutex
	runs   int
	taken  []Crash
	missed []Crash
}

func (c *crashTally) crashAtSample(t *testing.T, random *rand.Rand) {
	var sample []Crash
	for i := random.IntN(crashSpacing); i < len(c.clean.Points); i += crashSpacing {
		sample = append(sample, Crash{c.clean.Points[i], random.IntN(2) == 0})
	}
	t.Run("sample", func(t *testing.T) { c.play(t, sample) })
	c.settle(t, sample)
}

func (c *crashTally) crashEverywhere(t *testing.T) {
	var all []Crash
	for _, point := range c.clean.Points {
		all = append(all, Crash{point, false}, Crash{point, true})
	}
	for round := 1; round <= crashRounds && !t.Failed(); round++ {
		runs := c.spread(c.without(all))
		t.Run(fmt.Sprint("round-", round), func(t *testing.T) {
			for i, crashes := range runs {
				t.Run(fmt.Sprint("run-", i+1), func(t *testing.T) {
					t.Parallel()
					c.play(t, crashes)
				})
			}
		})
	}
	c.settle(t, all)
}

// spread deals crashes, which are in the order of their writes, to as few runs as keep them apart.
func (c *crashTally) spread(crashes []Crash) (runs [][]Crash) {
	place := func(at Crash) int { return slices.Index(c.clean.Points, at.Point) }
	for _, next := range crashes {
		i := slices.IndexFunc(runs, func(run []Crash) bool { return place(next)-place(run[len(run)-1]) >= crashSpacing })
		if i < 0 {
			i, runs = len(runs), append(runs, nil)
		}
		runs[i] = append(runs[i], next)
	}
	return runs
}

func (c *crashTally) play(t *testing.T, crashes []Crash) {
	run := c.scenario.Play(t, crashes)
	if diff := gocmp.Diff(c.clean.Story, run.Story); diff != "" {
		t.Errorf("the events differ from the clean run's (-clean +crashed):\n%s", diff)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.runs++
	c.taken = append(c.taken, run.Taken...)
}

// without returns the crashes that have not been taken.
func (c *crashTally) without(crashes []Crash) []Crash {
	return slices.DeleteFunc(slices.Clone(crashes), func(at Crash) bool { return slices.Contains(c.taken, at) })
}

// settle reports what was not met. If that is much, the writes' names are not the same from run to run.
func (c *crashTally) settle(t *testing.T, wanted []Crash) {
	if t.Failed() {
		return
	}
	c.missed = c.without(wanted)
	for _, at := range c.missed {
		t.Log("not met:", at)
	}
	if len(c.missed) > max(2, len(wanted)/5) || len(c.taken) == 0 {
		t.Errorf("only %d of %d crashes were met", len(c.taken), len(wanted))
	}
}

func crashTable(tallies []crashTally) string {
	const row = "\n%-20s %7v %5v %15v %14v %8v"
	table := fmt.Sprintf(row, "scenario", "writes", "runs", "crashes before", "crashes after", "not met")
	for i := range tallies {
		c, count := &tallies[i], map[bool]int{}
		for _, at := range c.taken {
			count[at.After]++
		}
		if c.scenario.Name != "" {
			table += fmt.Sprintf(row, c.scenario.Name, len(c.clean.Points), c.runs, count[false], count[true], len(c.missed))
		}
	}
	return table
}
