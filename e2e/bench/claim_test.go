//go:build e2e

package bench

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// benchClaim is a writer, "web", whose claim "data" is moved again and again.
type benchClaim struct {
	*fixture.Fixture
	bench *bench
	data  benchFiles
	// busy has the writer rewrite the one file.
	busy        bool
	class, mode string
	// cluster is set if the class is the CSI driver's.
	cluster *csi.Cluster
	phases  [5]benchSamples
	// outages are those of the last action on a CSI volume.
	outages []time.Duration
}

const benchBusyFile = "d000/f00000"

func (b *bench) newClaim(t *testing.T, data benchFiles, busy bool) *benchClaim {
	c := &benchClaim{Fixture: fixture.New(t, harness.Helm3, harness.Options{}), bench: b, data: data, class: provisioner.Shared, mode: charts.RWO}
	c.Install(c.chart())
	data.write(c.WithT, c.ClaimDir("data"))
	if c.busy = busy; busy {
		c.Install(c.chart())
		benchSettled(c.Fixture, "web", 1)
	}
	return c
}

func (c *benchClaim) chart() harness.Chart {
	writer := harness.Writer("web", "data")
	if c.busy {
		writer = charts.Edited(writer, "args: [", "args: [-rewrite=/data/"+benchBusyFile+", ")
	}
	// ext4 has one inode for each 16 KiB.
	size := fmt.Sprintf("%dGi", 2+c.data.count>>16)
	return harness.Templates(harness.Claim("data", c.class, c.mode, size), writer)
}

func (b *bench) claim(t *testing.T, data benchFiles) {
	c := b.newClaim(t, data, false)
	var ours, restart, runbook, checked benchSamples
	for range b.runs {
		restart.add(c.downtime(c.restart))
		runbook.add(c.runbook(false))
		checked.add(c.runbook(true))
		ours.add(c.migrate(c.otherMode))
	}
	c.finish("Migration downtime, "+data.String(), ours,
		benchRow{against: "Restart", baseline: restart},
		benchRow{against: "Runbook", baseline: runbook},
		benchRow{against: "Runbook with checksums", baseline: checked})
}

// manyFiles shows what each file adds to the stop. A mover can watch that many only on a file system of their own.
func (b *bench) manyFiles(t *testing.T) {
	data := benchFiles{count: b.shrunk(500_000)}
	t.Run("Local", func(t *testing.T) {
		c := b.newClaim(t, data, false)
		c.againstRestart("Migration downtime, ", c.otherMode)
	})
	t.Run("Disk", func(t *testing.T) {
		c := b.newDisk(t, data, benchDisk)
		c.againstRestart("Migration downtime, disk to disk, ", func() { c.class = c.cluster.NewClass(t, benchDisk) })
	})
}

func (c *benchClaim) againstRestart(name string, change func()) {
	var ours, restart benchSamples
	for range c.bench.runs {
		restart.add(c.downtime(c.restart))
		ours.add(c.migrate(change))
	}
	c.finish(name+c.data.String(), ours, benchRow{against: "Restart", baseline: restart})
}

func (b *bench) busyClaim(t *testing.T) {
	mib := b.shrunk(500)
	c := b.newClaim(t, benchFiles{count: 1, size: mib << 20}, true)
	var ours, checked benchSamples
	for range b.runs {
		checked.add(c.runbook(true))
		ours.add(c.migrate(c.otherMode))
	}
	c.finish(fmt.Sprintf("Migration downtime, one %d MiB file under constant writes", mib), ours,
		benchRow{against: "Runbook with checksums", baseline: checked})
}

func (c *benchClaim) finish(name string, ours benchSamples, rows ...benchRow) {
	for _, row := range rows {
		row.name, row.unit, row.ours = name, "s", ours
		c.bench.report(c.T, row)
	}
	cells := []string{name}
	for _, phase := range c.phases {
		cells = append(cells, phase.text("s"))
	}
	c.bench.breakdowns = append(c.bench.breakdowns, cells)
	if c.cluster == nil {
		c.stopWriter()
		c.bench.discard(c.WithT, c.ClaimDir("data"))
	}
}

// downtime returns the longest gap that a client sees over an action. If that has moved the data, the copy is checked
// and the old volume discarded.
func (c *benchClaim) downtime(action func()) float64 {
	benchSettled(c.Fixture, "web", 1)
	c.bench.flush(c.WithT)
	if c.cluster != nil {
		return c.downtimeOnCSI(action)
	}
	old, load := c.ClaimDir("data"), harness.Hammer(c.T, c.ServiceAddress("web"))
	action()
	report, current := load.Stop(), c.ClaimDir("data")
	c.Expect(report.Verify(current)).To(Succeed())
	if current != old {
		if c.busy {
			benchCheckRewritten(c.WithT, filepath.Join(old, benchBusyFile), filepath.Join(current, benchBusyFile))
		} else {
			c.data.check(c.WithT, current)
		}
		c.bench.discard(c.WithT, old)
	}
	return report.LongestGap.Seconds()
}

func (c *benchClaim) otherMode() {
	c.mode = map[string]string{charts.RWO: charts.RWX, charts.RWX: charts.RWO}[c.mode]
}

func (c *benchClaim) approve(change func()) {
	change()
	known := c.Remediations()
	c.Publish(c.chart())
	// Standing consent would not cover the way back.
	c.Approve(c.Await(v1alpha1.PhaseAwaitingApproval, known...))
}

func (c *benchClaim) migrate(change func()) float64 {
	var done *v1alpha1.Remediation
	known := c.Remediations()
	gap := c.downtime(func() {
		c.approve(change)
		done = c.Repaired(known...)
	})
	c.Expect(done.Status.Backups).To(HaveLen(1))
	c.Expect(c.Client.Delete(c.T.Context(), c.Claim(done.Status.Backups[0].Name))).To(Succeed())
	c.notePhases(done.Status.Steps, gap)
	return gap
}

// benchPhases each last from the start of one of benchPhaseSteps to that of the next. The last is the rest of the gap:
// the pod's start, its readiness probe and the Service's routing.
var (
	benchPhases     = []string{"Stop", "Fence", "Last pass", "Cut-over", "Start"}
	benchPhaseSteps = []string{"Stop Deployment", "Fence ", "Start the final copy", "Check the way is clear", "Start Deployment"}
)

func (c *benchClaim) notePhases(steps []v1alpha1.Step, gap float64) {
	var bounds []int
	for _, prefix := range benchPhaseSteps {
		i := slices.IndexFunc(steps, func(s v1alpha1.Step) bool {
			return strings.HasPrefix(s.Name, prefix) && !strings.HasPrefix(s.ID, "snapshot-")
		})
		c.Expect(i).NotTo(Equal(-1), "no step's name starts with %q", prefix)
		bounds = append(bounds, i)
	}
	last := len(bounds) - 1
	for i := range last {
		took := steps[bounds[i+1]].StartedAt.Sub(steps[bounds[i]].StartedAt.Time).Seconds()
		c.phases[i].add(took)
		gap -= took
	}
	c.phases[last].add(gap)

	var profile []string
	first := slices.IndexFunc(steps, func(s v1alpha1.Step) bool { return strings.HasPrefix(s.Name, benchPhaseSteps[0]) })
	for _, s := range steps[first : bounds[last]+1] {
		profile = append(profile, fmt.Sprintf("%s %d ms", s.Name, s.UpdatedAt.Sub(s.StartedAt.Time).Milliseconds()))
	}
	c.T.Log(strings.Join(profile, "; "))
}
