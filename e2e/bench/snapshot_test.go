//go:build e2e

package bench

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/csi"
)

// snapshots measures the two stops on a driver that allows no warm copy, at two sizes, beside one cold copy.
// The test driver takes the name of a real one that attaches its volumes, or of one that does not.
func (b *bench) snapshots(t *testing.T, attaches bool) {
	class, volumes := benchDisk, "attached"
	if class.Driver, class.Thin = "linstor.csi.linbit.com", true; !attaches {
		class.Driver, class.Unattached, volumes = "topolvm.io", true, "unattached"
	}
	csi.Use(t).NewSnapshotClass(t, csi.SnapshotClass{Driver: class.Driver})
	var firsts, seconds []benchSamples
	for _, data := range []benchFiles{b.files(256<<20, 12_500), b.files(1<<30, 50_000)} {
		t.Run(data.String(), func(t *testing.T) {
			c := b.newDisk(t, data, class)
			move := func() { c.class = c.cluster.NewClass(t, class) }
			var first, second, restart, cold benchSamples
			for range b.runs {
				restart.add(c.downtime(c.restart))
				c.migrate(move)
				c.Expect(c.outages).To(HaveLen(2))
				first.add(c.outages[0].Seconds())
				second.add(c.outages[1].Seconds())
			}
			name := "Copy from a snapshot, " + volumes + ", " + data.String()
			b.report(t, benchRow{name: name + ", first stop", unit: "s", ours: first, against: "Restart", baseline: restart})
			c.finish(name+", second stop", second, benchRow{against: "Restart", baseline: restart})
			c.Annotate(v1alpha1.ColdCopyAnnotation, v1alpha1.ColdCopyNoSnapshot)
			cold.add(c.migrate(move))
			b.report(t, benchRow{name: name + ", second stop", unit: "s", ours: second, against: "Cold copy", baseline: cold})
			firsts, seconds = append(firsts, first), append(seconds, second)
		})
	}
	if len(firsts) == 2 {
		b.report(t,
			benchRow{name: "First stop with four times the data, " + volumes, unit: "s", ours: firsts[1], against: "The smaller volume", baseline: firsts[0]},
			benchRow{name: "Second stop with four times the data, " + volumes, unit: "s", ours: seconds[1], against: "The smaller volume", baseline: seconds[0]})
	}
}
