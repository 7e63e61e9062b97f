//go:build e2e

package storage

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func impatient(o *controller.Options) { o.Limits.Step = 20 * time.Second }

func TestAttachmentThatHangsInTheStop(t *testing.T) {
	s := inParallel(t)
	a := s.run(writer(on(s.Node2)), csi.Class{}, migrates, s.OwnShard())
	meanwhile := s.ControllerHeldAt("Start the final copy", impatient)
	a.change(s.NewClass(t, csi.Class{}), charts.RWO, size)
	meanwhile(func() {
		backup := "data-backup-" + s.Remediations()[0].Status.PlanID
		s.WaitUntil("the old volume to be detached", func(g Gomega) { g.Expect(s.attachments(backup)).To(BeEmpty()) })
		s.SetUnreachable(t, a.old.Name, true)
	})
	s.AwaitEvent(v1alpha1.ReasonPuttingBack, a.old.Name+" is not yet attached to node node2", "the array does not answer")
	s.AwaitEvent(v1alpha1.ReasonStuck, "the array does not answer", v1alpha1.StuckVolumeNotMounting.Runbook())
	s.SetUnreachable(t, a.old.Name, false)
	s.Expect(s.Await(v1alpha1.PhaseFailed).Status.Message).To(ContainSubstring("Everything was put back"))
	s.Expect(a.expectWhole().Name).To(Equal(a.old.Name))
}

// The application's node dies as it is being stopped, so nothing shows that its pod has ended.
func TestNodeThatDiesInTheStop(t *testing.T) {
	t.Cleanup(func() { expectOneBareNode(t) })
	s := newSite(t)
	s.Kubectl("cordon", "node1", "node3")
	t.Cleanup(func() { harness.Kubectl(t, "uncordon", "node1") })
	a := s.run(harness.Writer("web", "data"), csi.Class{}, migrates, s.OwnShard())
	s.Kubectl("uncordon", "node3")
	meanwhile := s.ControllerHeldAt("Stop ", impatient)
	a.change(s.NewClass(t, csi.Class{}), charts.RWO, size)
	meanwhile(func() {
		s.Node2.Kill(t)
		s.Node2.MarkLost(t)
	})
	s.AwaitEvent(v1alpha1.ReasonStuck, v1alpha1.StuckPodNotStopping.Runbook())
	s.Expect(s.Pods(nil)).To(ConsistOf(HaveField("Spec.NodeName", "node2")), "there is no second writer")
	s.Expect(s.Story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonFenced)))

	s.Node2.MarkOutOfService(t)
	// That spares the test the wait for the pod garbage collector.
	s.Kubectl("delete", "pods", "--field-selector=spec.nodeName=node2", "--force")
	s.Expect(s.Await(v1alpha1.PhaseFailed).Status.Message).To(fixture.Containing("Everything was put back"))
	s.Expect(a.expectWhole().Name).To(Equal(a.old.Name))
	s.Expect(s.attachments("data")).To(Equal(map[string]bool{"node3": true}))
}

// expectOneBareNode checks what the next topic finds.
func expectOneBareNode(t *testing.T) {
	g, dir := NewWithT(t), os.Getenv("CLUSTER_DIR")
	g.Expect(harness.Kubectl(t, "get", "nodes,csidrivers,volumeattachments", "-o", "name")).To(Equal("node/node1\n"))
	g.Expect(filepath.Glob(filepath.Join(dir, "node[0-9]"))).To(BeEmpty())
	g.Expect(os.ReadFile("/proc/self/mountinfo")).NotTo(ContainSubstring("kubernetes.io/csi"))
	devices, err := filepath.Glob("/sys/block/loop*/loop/backing_file")
	g.Expect(err).NotTo(HaveOccurred())
	for _, device := range devices {
		backing, _ := os.ReadFile(device) // somebody else's may have gone since
		g.Expect(string(backing)).NotTo(ContainSubstring(filepath.Base(dir)), device)
	}
}
