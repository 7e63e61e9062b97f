//go:build e2e

package actors

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// sharingAConsumer installs a second release beside f's. Each has one claim, and a writer of neither mounts both.
func sharingAConsumer(f *fixture.Fixture) (other *fixture.Fixture, before *fixture.Baseline) {
	f.T.Helper()
	other = fixture.New(f.T, harness.Helm3, harness.Options{Name: "other", Namespace: f.Namespace})
	f.Install(harness.Templates(charts.SharedClaim("data", charts.RWO)), f.OwnShard(), fixture.Allow("migrate-pvc"))
	other.Install(harness.Templates(charts.SharedClaim("logs", charts.RWO)), f.OwnShard(), fixture.Allow("migrate-pvc"))
	f.Apply(harness.Writer("web", "data", "logs"))
	return other, f.Baseline().Hammer("web", "data", "logs")
}

func expectBothMigrated(f, other *fixture.Fixture, before *fixture.Baseline) {
	f.T.Helper()
	f.Repaired()
	other.Repaired()
	f.Expect(f.Deployment("web").Spec.Replicas).To(HaveValue(BeEquivalentTo(1)))
	before.Intact()
	for _, claim := range []string{"data", "logs"} {
		f.Expect(f.Claim(claim).Status.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
	}
	var locks coordinationv1.LeaseList
	f.List(&locks)
	f.Expect(locks.Items).To(BeEmpty())
}

func TestSecondPlanWaitsForItsTurn(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	meanwhile := f.ControllerHeldAt("Start the final copy of data")
	other, before := sharingAConsumer(f)
	f.Publish(harness.Templates(charts.SharedClaim("data", charts.RWX)))
	meanwhile(func() {
		other.Publish(harness.Templates(charts.SharedClaim("logs", charts.RWX)))
		other.AwaitEvent(v1alpha1.ReasonPlanWaiting, f.Await(v1alpha1.PhaseRunning).Name)
		var claims corev1.PersistentVolumeClaimList
		f.List(&claims, client.MatchingLabels{v1alpha1.PlanLabel: other.Await(v1alpha1.PhaseRunning).Status.PlanID})
		f.Expect(claims.Items).To(BeEmpty(), "the waiting plan's claims")
		f.Expect(harness.Object[corev1.PersistentVolume](f.Release, before.Volumes["logs"].Name).Spec).To(Equal(before.Volumes["logs"].Spec))
	})
	expectBothMigrated(f, other, before)
}

// The controller starts with both releases stalled, so that both plans reach for the consumer together.
func TestTwoPlansAtOnce(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	other, before := sharingAConsumer(f)
	f.Publish(harness.Templates(charts.SharedClaim("data", charts.RWX)))
	other.Publish(harness.Templates(charts.SharedClaim("logs", charts.RWX)))
	f.WaitStalled()
	other.WaitStalled()
	f.OwnController()
	expectBothMigrated(f, other, before)

	events := append(f.Events(v1alpha1.Component), other.Events(v1alpha1.Component)...)
	events = slices.DeleteFunc(events, func(e corev1.Event) bool {
		return e.Reason != v1alpha1.ReasonConsumerStopped && e.Reason != v1alpha1.ReasonConsumerStarted
	})
	slices.SortFunc(events, func(a, b corev1.Event) int { return a.EventTime.Compare(b.EventTime.Time) })
	stopped, started := HaveField("Reason", v1alpha1.ReasonConsumerStopped), HaveField("Reason", v1alpha1.ReasonConsumerStarted)
	f.Expect(events).To(HaveExactElements(stopped, started, stopped, started))
}

func TestJobStartsAroundTheStop(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		step    string
		stopped bool
	}{
		"just-before":  {"Check who uses", false},
		"in-the-stop":  {"Wait until no pod mounts", true},
		"at-the-fence": {"Fence", true},
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture.UnderOneHelm(t, harness.Options{})
			meanwhile := f.ControllerHeldAt(c.step)
			before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
			pods := f.PodUIDs("web")
			var letEnd func()
			meanwhile(func() {
				if c.stopped {
					f.WaitUntil("the application to be down", func(g Gomega) { g.Expect(f.PodUIDs("web")).To(BeEmpty()) })
				}
				letEnd = f.ProlongMigration()
			})

			f.AwaitEvent(v1alpha1.ReasonPostponed, "long")
			awaitServing(before)
			f.ExpectSteady("the application to run beside the Job", func(g Gomega) {
				g.Expect(f.Deployment("web").Spec.Replicas).To(HaveValue(BeEquivalentTo(1)))
				g.Expect(f.Claim("data").Status.Phase).To(Equal(corev1.ClaimBound))
			})
			if !c.stopped {
				f.Expect(f.PodUIDs("web")).To(Equal(pods))
			}

			letEnd()
			f.Repaired()
			before.Intact()
			f.Expect(f.FilesIn(f.ClaimDir("data"))).To(ContainElement("end"), "what was written while the Job ran")
			f.WaitUntil("the Job to have ended by itself", func(g Gomega) {
				g.Expect(harness.Object[batchv1.Job](f.Release, "long").Status).To(And(
					HaveField("Succeeded", BeEquivalentTo(1)), HaveField("Failed", BeZero())))
			})
		})
	}
}
