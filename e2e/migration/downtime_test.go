//go:build e2e

package migration

import (
	"os/exec"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// The mover is frozen after it has been asked for its last pass, which it has most likely made. So the next mover finds no mark.
func TestFrozenMoverIsCutShort(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	if !f.MoversStandBy() {
		t.Skip("no mover stands by on this cluster")
	}
	meanwhile := f.ControllerHeldAt("Copy and verify the changes")
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
	meanwhile(func() {
		container := strings.TrimPrefix(runningMoverPod(f).Status.ContainerStatuses[0].ContainerID, "containerd://")
		said, err := exec.CommandContext(t.Context(), "ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "SIGSTOP", container).CombinedOutput()
		f.Expect(err).NotTo(HaveOccurred(), "%s", said)
		f.Annotate(v1alpha1.MaxDowntimeAnnotation, "5s")
	})
	f.AwaitEvent(v1alpha1.ReasonPostponed, "max-downtime of 5s", "does not answer")
	// A busy machine may not keep so short a limit.
	f.Annotate(v1alpha1.MaxDowntimeAnnotation, "10m")
	f.Expect(f.Repaired().Status.Run.Retreats).To(Equal(1))
	before.Intact()
}
