package schedules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
)

// tally counts schedules by scenario and by the actors that really acted, each by how the first plan ended.
type tally struct {
	mu       sync.Mutex
	counts   map[[2]string]int
	outcomes map[string]bool
	checked  int
}

const all, broken = "all", "test failed"

func (t *tally) add(scenario string, r result, failed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts, t.outcomes = map[[2]string]int{}, map[string]bool{}
	}
	outcome := cmp.Or(r.outcome, "not ended")
	t.outcomes[outcome] = true
	t.checked += r.checked
	for _, row := range append([]string{all, scenario}, r.acted...) {
		t.counts[[2]string{row, all}]++
		t.counts[[2]string{row, outcome}]++
		if failed {
			t.counts[[2]string{row, broken}]++
		}
	}
}

func (t *tally) String() string {
	rows := []string{all}
	for _, s := range scenarios {
		rows = append(rows, s.name)
	}
	for _, a := range actors {
		rows = append(rows, a.name)
	}
	columns := slices.Concat([]string{all}, slices.Sorted(maps.Keys(t.outcomes)), []string{broken})
	text := "\nschedules\t" + strings.Join(columns, "\t") + "\n"
	for _, row := range rows {
		text += row
		for _, column := range columns {
			text += fmt.Sprint("\t", t.counts[[2]string{row, column}])
		}
		text += "\n"
	}
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = table.Write([]byte(text)) // a Builder does not fail
	_ = table.Flush()
	return fmt.Sprintf("%s%d messages were compared with the cluster.", &out, t.checked)
}
