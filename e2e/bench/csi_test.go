//go:build e2e

package bench

import (
	"fmt"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/csi/driver"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/netfs"
)

var benchDisk = csi.Class{Parameters: driver.Parameters{AttachDelay: time.Second}}

// newDisk keeps the writer on one node, where a restart is quickest.
func (b *bench) newDisk(t *testing.T, data benchFiles, class csi.Class) *benchClaim {
	cluster := csi.Use(t)
	c := &benchClaim{Fixture: fixture.New(t, harness.Helm3, harness.Options{}), bench: b, data: data, mode: charts.RWO, cluster: cluster}
	c.Kubectl("cordon", cluster.Node2.Name, cluster.Node3.Name)
	c.class = cluster.NewClass(t, class)
	c.Install(c.chart())
	benchSettled(c.Fixture, "web", 1)
	data.write(c.WithT, c.mount())
	benchFlush(c.WithT, c.mount())
	return c
}

// mount is where the writer's node has its CSI volume.
func (c *benchClaim) mount() string {
	return fmt.Sprintf("%s/pods/%s/volumes/kubernetes.io~csi/%s/mount",
		c.cluster.Node1.KubeletDir, c.Pods(map[string]string{"app": "web"})[0].UID, c.Claim("data").Spec.VolumeName)
}

func (c *benchClaim) downtimeOnCSI(action func()) float64 {
	old, load := c.Claim("data").Spec.VolumeName, harness.Hammer(c.T, c.ServiceAddress("web"))
	action()
	report := load.Stop()
	c.outages = report.Outages
	if current := c.Claim("data").Spec.VolumeName; current != old {
		// The runbook's rsync does not flush.
		benchFlush(c.WithT, c.mount())
		files := c.cluster.Files(c.T, current)
		c.Expect(report.Verify(files)).To(Succeed())
		c.data.check(c.WithT, files)
		c.Expect(os.RemoveAll(files)).To(Succeed())
	}
	return report.LongestGap.Seconds()
}

func (b *bench) diskToDisk(t *testing.T, data benchFiles) {
	c := b.newDisk(t, data, benchDisk)
	var ours, restart, runbook benchSamples
	for range b.runs {
		restart.add(c.downtime(c.restart))
		ours.add(c.migrate(func() { c.class = c.cluster.NewClass(t, benchDisk) }))
		runbook.add(c.runbook(false))
	}
	c.finish("Migration downtime, disk to disk, "+data.String(), ours,
		benchRow{against: "Restart", baseline: restart}, benchRow{against: "Runbook", baseline: runbook})
}

// diskToNetwork has no runbook beside it, whose rsync would take a quarter of an hour each time.
func (b *bench) diskToNetwork(t *testing.T, data benchFiles) {
	var ours, restart benchSamples
	var c *benchClaim
	var phases [5]benchSamples
	for range b.runs {
		t.Run("run", func(t *testing.T) {
			c = b.newDisk(t, data, benchDisk)
			c.phases = phases
			restart.add(c.downtime(c.restart))
			ours.add(c.migrate(func() {
				traits := netfs.Traits{Latency: time.Millisecond}
				c.class, c.mode = c.cluster.NewClass(t, csi.Class{Parameters: driver.Parameters{Shared: true, Network: &traits}}), charts.RWX
			}))
			phases = c.phases
		})
	}
	if c.T = t; !t.Failed() {
		c.finish("Migration downtime, disk to network, "+data.String(), ours, benchRow{against: "Restart", baseline: restart})
	}
}
