//go:build e2e

package schedules

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/helm-remediator/helm-remediator/e2e/csi"
)

// TestSchedules plays a fixed sample, or E2E_SCHEDULES schedules from the seed E2E_SEED on.
func TestSchedules(t *testing.T) {
	t.Parallel()
	// The CSI driver would otherwise come and go with each run that needs it.
	csi.UseOneNode(t)
	var table tally
	t.Cleanup(func() { t.Log(table.String()) })
	for _, s := range chosen(t) {
		t.Run(fmt.Sprint(s.seed, "-", s.scenario.name), func(t *testing.T) {
			t.Parallel()
			p := &play{schedule: s}
			t.Cleanup(func() {
				if !t.Skipped() {
					table.add(s.scenario.name, p.result, t.Failed())
				}
				if t.Failed() {
					t.Logf("The writes and the moves:\n%s", strings.Join(p.log, "\n"))
					t.Logf("%s\nReplay it with: E2E_SEED=%d E2E_SCHEDULES=1 make test-actors", s, s.seed)
				}
			})
			p.run(t)
		})
	}
}

func chosen(t *testing.T) (schedules []schedule) {
	if os.Getenv("E2E_SEED")+os.Getenv("E2E_SCHEDULES") == "" {
		return sample()
	}
	number := func(name string, otherwise int) uint64 {
		n, err := strconv.ParseUint(cmp.Or(os.Getenv(name), strconv.Itoa(otherwise)), 10, 64)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		return n
	}
	first := number("E2E_SEED", 1)
	for i := range number("E2E_SCHEDULES", len(scenarios)) {
		schedules = append(schedules, draw(first+i))
	}
	return schedules
}
