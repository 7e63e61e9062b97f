//go:build e2e

package actors

import (
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// A Deployment that is scaled up does not wait for its terminating pod, whatever its strategy.
func TestAbortWhileThePodShutsDown(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	meanwhile := f.ControllerHeldAt("Stop ")
	recreated := charts.Edited(heldWriter, "  selector: {matchLabels", "  strategy: {type: Recreate}\n  selector: {matchLabels")
	before := f.StartOwnMigrationOf(recreated, provisioner.Shared, "1Gi", nil)
	old := f.PodUIDs("web")
	meanwhile(func() { holdWriter(f, f.ClaimDir("data")) })
	awaitShutdown(f)

	abortPlan(f)
	f.AwaitEvent(v1alpha1.ReasonPuttingBack)
	f.ExpectSteady("no successor beside the old pod", func(g Gomega) {
		g.Expect(f.Deployment("web").Spec.Replicas).To(HaveValue(BeZero()))
		g.Expect(f.PodUIDs("web")).To(Equal(old))
	})
	releaseWriter(f)
	f.Expect(f.Await(v1alpha1.PhaseAborted).Status.Message).To(ContainSubstring("Everything was put back"))
	f.ExpectOldVolumes(before)
	before.Intact()
}

func TestShutdownOutlastsTheStepLimit(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	down := controllerDownAt(f, "Wait until no pod mounts")
	f.Install(harness.Templates(heldWriter, charts.SharedClaim("data", charts.RWO)), f.OwnShard(), fixture.Allow("migrate-pvc"))
	before := f.Baseline().Hammer("web", "data")
	holdWriter(f, f.ClaimDir("data"))
	f.Publish(harness.Templates(heldWriter, charts.SharedClaim("data", charts.RWX)))
	down.await()
	awaitShutdown(f)

	// Only this step runs under the short limit, which others might miss on a busy machine.
	const limit = 2 * time.Second
	down.restart(func(o *controller.Options) { o.Limits.Step = limit })
	f.WaitUntil("the plan to wait for the pod", func(g Gomega) {
		g.Expect(f.Await(v1alpha1.PhaseRunning).Status.Message).To(fixture.Containing("pod web-", "to stop"))
	})
	f.ExpectSteadyBeyond(3*limit, "the plan to go on waiting", func(g Gomega) {
		g.Expect(f.Await(v1alpha1.PhaseRunning).Status.Run.Stop).To(BeNil())
		g.Expect(f.Deployment("web").Spec.Replicas).To(HaveValue(BeZero()))
	})
	down.restart()
	releaseWriter(f)
	f.Repaired()
	before.Intact()
	f.Expect(f.Story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonStuck)))
}

func TestDowntimeCountsUntilReady(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	meanwhile := f.ControllerHeldAt("Start the final copy")
	before := f.StartOwnMigrationOf(heldWriter, provisioner.Shared, "1Gi", nil)
	var wasDown time.Time
	meanwhile(func() {
		wasDown = time.Now()
		// The final copy takes the file to the new volume.
		holdWriter(f, before.Volumes["data"].Spec.Local.Path)
	})
	f.WaitUntil("the new pod to run", func(g Gomega) {
		g.Expect(f.Pods(map[string]string{"app": "web"})).To(ConsistOf(HaveField("Status.Phase", corev1.PodRunning)))
	})
	// The time that passes here must show in the downtime.
	f.ExpectSteadyBeyond(6*time.Second, "the plan to last while the pod is not Ready", func(g Gomega) {
		g.Expect(f.Remediations()).To(ConsistOf(HaveField("Status.Phase", v1alpha1.PhaseRunning)))
	})
	atLeast := time.Since(wasDown)
	releaseWriter(f)
	done := f.Repaired()
	before.Intact()

	f.Expect(before.Reports).To(ConsistOf(HaveField("LongestGap", BeNumerically(">=", atLeast))))
	stop := done.Status.Steps[slices.IndexFunc(done.Status.Steps, func(s v1alpha1.Step) bool { return strings.HasPrefix(s.Name, "Stop ") })]
	atMost := done.Status.FinishedAt.Sub(stop.StartedAt.Time)
	// A pod's conditions and the plan's end are stored in whole seconds.
	f.Expect(done.Status.Downtime).To(HaveField("Duration", And(BeNumerically(">=", atLeast-time.Second), BeNumerically("<=", atMost+time.Second))))
}
