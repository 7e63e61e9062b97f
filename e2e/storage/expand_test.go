//go:build e2e

package storage

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// The test driver grows a file system only when it is mounted anew.
func TestClaimGrowsWhenItsPodRestarts(t *testing.T) {
	if !harness.KubernetesSince(t, "1.32") {
		t.Skip("an older kubelet does not record that it has tried, so the plan would wait for its time limit")
	}
	s := inParallel(t)
	class := s.NewClass(t, csi.Class{Expandable: true})
	chart := func(size string) harness.Chart {
		return harness.Templates(charts.StatefulSet("db", 1, "data "+class+" "+charts.RWO+" "+size))
	}
	s.Install(chart(size), fixture.Allow("orphan-statefulset, expand-pvc"))
	s.Publish(chart("256Mi"))
	s.WaitUntil("the plan to wait for the file system", func(g Gomega) {
		g.Expect(s.Remediations()).To(ConsistOf(HaveField("Status.Message", ContainSubstring("file system"))))
	})
	// The kubelet would otherwise try only at its next periodic look at the pod.
	s.Kubectl("annotate", "pod", "db-0", "looked-at=now")
	s.Expect(s.Repaired().Status.Message).To(ContainSubstring("Restart pod db-0"))
	s.Expect(s.Claim("data-db-0").Status.Capacity.Storage().String()).To(Equal(size))

	s.Kubectl("delete", "pod", "db-0")
	s.WaitUntil("the file system to grow", func(g Gomega) {
		g.Expect(s.Claim("data-db-0").Status.Capacity.Storage().String()).To(Equal("256Mi"))
	})
}
