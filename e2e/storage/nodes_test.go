//go:build e2e

package storage

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func TestDeadNode(t *testing.T) {
	t.Cleanup(func() { expectOneBareNode(t) })
	s := newSite(t)
	s.claim("data", csi.Class{})
	s.Kubectl("cordon", "node1", "node3")
	t.Cleanup(func() { harness.Kubectl(t, "uncordon", "node1") })
	s.Apply(harness.Writer("web", "data"))
	load := harness.Hammer(t, s.ServiceAddress("web"))
	load.WaitMore(20)
	s.Kubectl("uncordon", "node3")

	s.Node2.Kill(t)
	s.Node2.MarkLost(t)
	s.WaitUntil("writes to fail", func(g Gomega) { g.Expect(load.Report().Failed).To(BeNumerically(">", 3)) })
	s.Expect(s.attachments("data")).To(Equal(map[string]bool{"node2": true}))
	s.Node2.MarkOutOfService(t)
	// That spares the test the wait for the pod garbage collector.
	s.Kubectl("delete", "pods", "--field-selector=spec.nodeName=node2", "--force")
	report := load.Stop()
	s.Expect(s.attachments("data")).To(Equal(map[string]bool{"node3": true}))
	s.Expect(report.Verify(s.Files(t, s.volume("data").Name))).To(Succeed())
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
