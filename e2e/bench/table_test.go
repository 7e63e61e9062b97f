//go:build e2e

package bench

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

// benchSamples holds one figure for each run.
type benchSamples []float64

func (s *benchSamples) add(value float64) { *s = append(*s, value) }

func (s benchSamples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s benchSamples) text(unit string) string {
	if len(s) == 0 {
		return ""
	}
	number := func(value float64) string {
		if unit == "s" {
			return fmt.Sprintf("%.2f", value)
		}
		return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0")
	}
	return fmt.Sprintf("%s (%s to %s)", strings.TrimSpace(number(s.median())+" "+unit), number(slices.Min(s)), number(slices.Max(s)))
}

type benchRow struct {
	name, unit string
	ours       benchSamples
	against    string
	baseline   benchSamples
}

func (r benchRow) cells() []string {
	var ratio string
	if len(r.baseline) > 0 && r.baseline.median() > 0 {
		ratio = fmt.Sprintf("%.2f", r.ours.median()/r.baseline.median())
	}
	return []string{r.name, r.ours.text(r.unit), r.against, r.baseline.text(r.unit), ratio}
}

// report also logs the rows, so that a run which is cut short has shown them.
func (b *bench) report(t *testing.T, rows ...benchRow) {
	t.Helper()
	for _, row := range rows {
		t.Log(strings.Join(row.cells(), " | "))
	}
	b.rows = append(b.rows, rows...)
}

func (b *bench) markdown() string {
	var rows [][]string
	for _, row := range b.rows {
		rows = append(rows, row.cells())
	}
	return benchTable(append([]string{"Where the downtime goes"}, benchPhases...), b.breakdowns) +
		benchTable([]string{"Case", "Median (range)", "Baseline", "Its median (range)", "Ratio"}, rows) +
		fmt.Sprintf("\nRuns of each case: %d. CPUs: %d.\n\n", b.runs, runtime.NumCPU())
}

func benchTable(header []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	text := "\n"
	for _, cells := range append([][]string{header, slices.Repeat([]string{"---"}, len(header))}, rows...) {
		text += "| " + strings.Join(cells, " | ") + " |\n"
	}
	return text
}

func TestRowsOfTheTable(t *testing.T) {
	g := NewWithT(t)
	row := benchRow{name: "a", unit: "s", ours: benchSamples{9, 1, 2}, against: "b", baseline: benchSamples{3, 5}}
	g.Expect(row.cells()).To(HaveExactElements("a", "2.00 s (1.00 to 9.00)", "b", "4.00 s (3.00 to 5.00)", "0.50"))
	noRatio := benchRow{name: "a", ours: benchSamples{0, 0, 1}, baseline: benchSamples{0}}
	g.Expect(noRatio.cells()).To(HaveExactElements("a", "0 (0 to 1)", "", "0 (0 to 0)", ""))
}
