package merges

import (
	"cmp"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"

	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
)

// sample has one pull request of each kind that a check of single HelmReleases gets wrong.
var sample = []struct {
	name    string
	layout  layout
	edit    edit
	outcome outcome
	// event is a part of what must happen, and printed is a part of the report.
	event, printed string
}{
	{"removed-app", example, removeApp, erased, "shop-data is erased", ""},
	{"renamed-release", flat, renameRelease, erased, "shop-data is erased", ""},
	{"patch", teams, changeInPatch, stalled, "migrate-pvc", ""},
	{"variable", example, changeVariable, stalled, "migrate-pvc", ""},
	{"tag", sylva, moveTag, stalled, "migrate-pvc", ""},
	{"existing-claim", flat, changeExistingClaim, broken, "flux-system has failed", "shop-files"},
	{"statefulset", flat, becomeStatefulSet, unmounted, "runs without", ""},
	{"selector", flat, changeSelector, stalled, "has no endpoints", ""},
	{"window", flat, changeInWindow, stalled, "waits for its window", ""},
	{"readme", teams, changeReadme, nothing, "", ""},
}

// TestMerges plays the sample, or E2E_MERGES cases from the seed E2E_SEED on.
func TestMerges(t *testing.T) {
	r, results := newRig(t), &tally{counts: map[[2]string]int{}}
	t.Cleanup(func() { t.Log(results.String()) })
	if os.Getenv("E2E_MERGES") != "" {
		first := number(t, "E2E_SEED")
		for seed := first; seed < first+number(t, "E2E_MERGES"); seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				results.play(t, r, draw(seed))
			})
		}
		return
	}
	for _, c := range sample {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			d := &draft{}
			d.lay(c.name, c.layout)
			c.edit(d, d.apps[0])
			j := results.play(t, r, d)
			if j.outcome != c.outcome || !strings.Contains(strings.Join(j.events, "\n"), c.event) {
				t.Errorf("the outcome is %q, and should be %q with %q", j.outcome, c.outcome, c.event)
			}
			if len(j.alarms) > 0 || !strings.Contains(j.report.text, c.printed) {
				t.Errorf("the report should have no false alarm, and name %q: %v", c.printed, j.alarms)
			}
			if c.outcome == nothing && slices.ContainsFunc(slices.Concat(j.report.Releases, j.report.Kustomizations), func(e entry) bool { return !e.Unchanged }) {
				t.Error("check should say that everything is unchanged")
			}
			allClear := &judgement{report: &report{}, before: j.before, after: j.after, plans: j.plans}
			if allClear.judge(); slices.Contains(allClear.faults, falseAllClear) != (c.outcome != nothing) {
				t.Errorf("the oracle finds these faults in an all-clear: %v", allClear.faults)
			}
		})
	}
}

func TestSeedRepeatsItsCase(t *testing.T) {
	commits := func(seed uint64) []gitserver.Files {
		d := draw(seed)
		base := d.render("git", "helm")
		for _, change := range d.changes {
			change()
		}
		return []gitserver.Files{base.files, d.render("git", "helm").files}
	}
	for seed := range uint64(50) {
		if !reflect.DeepEqual(commits(seed), commits(seed)) {
			t.Errorf("the seed %d gives two different cases", seed)
		}
	}
}

func number(t *testing.T, setting string) uint64 {
	n, err := strconv.ParseUint(cmp.Or(os.Getenv(setting), "1"), 10, 64)
	if err != nil {
		t.Fatalf("%s: %v", setting, err)
	}
	return n
}

// A tally counts the cases by outcome and verdict.
type tally struct {
	mu                    sync.Mutex
	counts                map[[2]string]int
	faults, alarms, races []string
}

func (y *tally) play(t *testing.T, r *rig, d *draft) *judgement {
	if d.needsRealFlux && !hasRealHelm() {
		t.Skip("set HELM_CONTROLLER_BIN: the stand-in has no post-renderers")
	}
	story := fmt.Sprintf("%s (%s): %s.", d.name, d.layout, strings.Join(d.story, "; "))
	t.Log(story)
	j := r.play(t, d)
	t.Logf("check says %s, and the outcome is: %s\n%s", j.report.Verdict, j.outcome, strings.Join(j.events, "\n"))
	for _, fault := range j.faults {
		t.Error(fault)
	}
	t.Cleanup(func() {
		if t.Failed() || len(j.alarms) > 0 {
			t.Logf("The report:\n%s", j.report.text)
		}
	})
	y.mu.Lock()
	defer y.mu.Unlock()
	y.counts[[2]string{string(j.outcome), j.report.Verdict}]++
	if len(j.faults) > 0 {
		y.faults = append(y.faults, story+"\n    "+strings.Join(j.faults, "\n    "))
	}
	if len(j.alarms) > 0 && d.racy {
		y.races = append(y.races, story+"\n    "+strings.Join(j.alarms, "\n    "))
	} else if len(j.alarms) > 0 {
		y.alarms = append(y.alarms, story+"\n    "+strings.Join(j.alarms, "\n    "))
	}
	return j
}

func (y *tally) String() string {
	verdicts := []string{"Clear", "Repairable", "Blocked", "Error"}
	text := "\noutcome\t" + strings.Join(verdicts, "\t") + "\n"
	for _, o := range outcomes {
		text += string(o)
		for _, verdict := range verdicts {
			text += fmt.Sprint("\t", y.counts[[2]string{string(o), verdict}])
		}
		text += "\n"
	}
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = table.Write([]byte(text)) // a Builder does not fail
	_ = table.Flush()
	return out.String() + listed("Cases with faults", y.faults) + listed("False alarms where the controllers race", y.races) + listed("Other false alarms", y.alarms)
}

func listed(title string, cases []string) string {
	return fmt.Sprintf("%s: %d\n%s\n", title, len(cases), strings.Join(cases, "\n"))
}
