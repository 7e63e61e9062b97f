package claim_test

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func limit(value string) apitest.Edit {
	return apitest.Annotation(v1alpha1.MaxDowntimeAnnotation, value)
}

// runTo runs the plan until it waits with these words.
func (m migration) runTo(words string) *step.Pause {
	pause := m.Until(func(*step.Pause) bool { return strings.Contains(m.Status.Message, words) })
	m.Expect(pause).To(HaveField("Stuck", BeEmpty()), m.Status.Message)
	return pause
}

// lookAfter lets time pass, and runs the plan until it waits.
func (m migration) lookAfter(d time.Duration) {
	m.Clock.Step(d)
	m.Until(func(*step.Pause) bool { return true })
}

// expectResting asserts that the application is back on its old volume, and is not stopped again before it has had its time there.
func (m migration) expectResting(pause time.Duration) {
	m.runTo("the application to run for " + pause.String())
	m.Expect(m.replicas()).To(Equal(1))
	m.Expect(m.claim()).To(And(HaveField("UID", m.original.UID), HaveField("Status.Phase", corev1.ClaimBound)))
	m.Expect(m.NS.Pods(apitest.Movers)).To(BeEmpty())
	m.Clock.Step(pause)
}

func TestStopThatWouldExceedItsLimitIsTriedAgain(t *testing.T) {
	m, s := standingAt(t, "check-users")
	m.Limit, s.slow = "1m", true
	m.runTo("the mover is running")
	m.lookAfter(30 * time.Second)
	m.Expect(m.replicas()).To(BeZero(), "a limit takes the place of the estimate")

	ready := m.NS.Pause(apitest.Ready)
	m.lookAfter(28 * time.Second)
	m.runTo("to be Ready")
	m.lookAfter(time.Minute)
	m.Expect(m.Status.Message).To(ContainSubstring("to be Ready"), "two stops never make one outage")
	ready()
	m.expectResting(10 * time.Second)
	m.Expect(m.Events).To(ContainElement(And(HaveField("Reason", v1alpha1.ReasonPostponed), HaveField("Message", ContainSubstring("max-downtime of 1m0s")))))

	m.runTo("the mover is running")
	m.Expect(m.NS.Pods(isStandby)[0].Spec.Containers[0].Args).To(ContainElement("--reclaim"))
	s.slow = false
	m.Finish()
	m.expectMoved(1)
}

func TestLimitThatIsNeverKeptFailsThePlan(t *testing.T) {
	m, s := standingAt(t, "check-users")
	m.Limit, s.slow = "1m", true
	for try := 1; try <= 3; try++ {
		m.runTo("the mover is running")
		if m.lookAfter(time.Minute); try < 3 {
			m.expectResting(time.Duration(try) * 10 * time.Second)
		}
	}
	m.Expect(m.Play()).To(BeEmpty())
	m.Expect(m.Status.Run.Stop).To(And(HaveField("Phase", v1alpha1.PhaseFailed), HaveField("Cause", ContainSubstring("in each of 3 tries"))))
	m.expectUnmoved()
}

func TestWarmStopGoesBackFarPastItsEstimate(t *testing.T) {
	m, s := standingAt(t, "await-standby")
	s.slow, s.roundTime = true, 15*time.Second
	for try, allowed := range []time.Duration{time.Minute, 2 * time.Minute} {
		m.runTo("the mover is running")
		m.lookAfter(allowed / 2)
		m.Expect(m.replicas()).To(BeZero())
		m.lookAfter(allowed / 2)
		m.expectResting(time.Duration(try+1) * 10 * time.Second)
	}
	m.runTo("the mover is running")
	m.lookAfter(5 * time.Minute)
	m.Expect(m.replicas()).To(BeZero(), "nobody has asked for the plan to fail rather than take long")
	s.slow = false
	m.Finish()
	m.expectMoved(1)
}

func TestColdCopyIsCutShortOnlyByALimit(t *testing.T) {
	m, to := onDriver(t, "topolvm.io")
	m.Plan(to)
	m.DoUpTo("start-final")
	exit := m.NS.Pause(apitest.Exit, apitest.Movers)
	m.runTo("the mover is running")
	m.lookAfter(5 * time.Minute)
	m.Expect(m.replicas()).To(BeZero())

	// The next mover must not start beside one that is slow to end.
	shutDown := m.NS.Pause(apitest.Shutdown, apitest.Movers)
	m.Limit = "5m"
	m.runTo("to go")
	m.Expect(m.replicas()).To(Equal(1))
	m.Expect(m.mover().DeletionGracePeriodSeconds).To(HaveValue(BeEquivalentTo(1)))
	shutDown()
	m.expectResting(10 * time.Second)
	exit()
	m.Finish()
	m.expectMoved(1)
}

func TestSlowShutdownCountsTowardsTheLimit(t *testing.T) {
	m := migrationAt(t, "check-users")
	m.Limit = "30s"
	shutDown := m.NS.Pause(apitest.Shutdown, func(pod client.Object) bool { return !apitest.Movers(pod) })
	m.runTo("to stop")
	m.lookAfter(30 * time.Second)
	m.Expect(m.Status.Run.Retreat.Cause).To(MatchRegexp(`max-downtime of 30s \(waiting for pod web-.* to stop`))
	shutDown()
	m.expectResting(10 * time.Second)
}

func TestWaitBeforeTheCutOverCountsTowardsTheLimit(t *testing.T) {
	m := migrationAt(t, "cut-over")
	m.Limit, m.Doubt = "30s", errors.New("the chart has no artifact")
	m.runTo("cannot tell whether")
	m.lookAfter(30 * time.Second)
	m.Expect(m.Status.Run.Retreats).To(Equal(1))
	m.Doubt = nil
	m.expectResting(10 * time.Second)
	m.Finish()
	m.expectMoved(1)
}

func TestMoverThatMayNotBeDeletedKeepsNoApplicationDown(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		plan     func(*testing.T) migration
		resource string
	}{
		"a standby mover": {resource: "pods", plan: func(t *testing.T) migration {
			m, s := standingAt(t, "start-final")
			s.slow = true
			return m
		}},
		"a Job for the last pass": {resource: "jobs", plan: func(t *testing.T) migration {
			m, to := onDriver(t, "topolvm.io")
			m.Plan(to)
			m.DoUpTo("start-final")
			return m
		}},
		"a flush": {resource: "jobs", plan: func(t *testing.T) migration {
			m := snapshotted(t)
			m.DoUpTo("start-flush")
			return m
		}},
	} {
		t.Run(name, func(t *testing.T) {
			m := c.plan(t)
			m.NS.Pause(apitest.Exit, apitest.Movers)
			m.runTo("the mover is running")
			lift := m.NS.RefuseToDelete(c.resource, "'"+v1alpha1.RoleLabel+"' in oldObject.metadata.labels")
			m.Limit = "1m"
			m.Clock.Step(time.Minute)
			m.Until(func(*step.Pause) bool { return strings.Contains(m.Status.Message, "the test's policy says no") })
			m.Expect(m.replicas()).To(Equal(1))
			for range 3 {
				m.lookAfter(time.Minute)
				m.Expect(m.replicas()).To(Equal(1), "another try could take this mover's report for its own")
			}
			lift()
			m.Abort()
			m.expectUnmoved()
		})
	}
}

func TestTriesAreCountedAcrossWindows(t *testing.T) {
	m, s := standingAt(t, "check-users")
	m.Limit, s.slow = "1m", true
	m.runTo("the mover is running")
	m.lookAfter(time.Minute)
	m.runTo("the application to run for 10s")

	m.Record("copy-warm").Kept = true
	steps, err := m.Frozen.Steps(step.NewNotes(nil), remedytest.Mover)
	m.Expect(err).NotTo(HaveOccurred())
	_, notes, _ := step.CarryOver(&m.Status, steps, steps)
	m.Expect(notes).To(ContainElement(ContainSubstring(`"missed":1`)))
}

func TestPlanSaysWhatItsLimitMeans(t *testing.T) {
	m, to := onDriver(t, "topolvm.io")
	m.Release.Update(limit("30s"), apitest.Annotation(v1alpha1.AllowAnnotation, string(v1alpha1.MigratePVC)))
	plan := m.Plan(to)
	m.ExpectCure(v1alpha1.MigratePVC, "If a stop would exceed 30s", "start-up comes on top")
	m.Expect(plan.Warnings).To(BeEmpty())
	m.Expect(policy.ConsentTo(m.Release.Get(), plan)).To(Equal(v1alpha1.AllowAnnotation))

	m.Release.Update(limit("10s"))
	plan = m.Look()
	m.Expect(plan.Warnings).To(ConsistOf(ContainSubstring("may need 26s, because a mover has to start, and all of its data is copied in the stop")))
	m.Expect(policy.ConsentTo(m.Release.Get(), plan)).To(BeEmpty(), "somebody has to read the warning")

	m.Release.Update(limit("30"))
	m.Look()
	m.ExpectBlocked(`"30" in helm-remediator.dev/max-downtime is not a duration`)
}

func TestLimitThatIsSpoiltLaterStopsNothing(t *testing.T) {
	m := migrationAt(t, "check-users")
	m.Limit = "half a minute"
	m.runTo("a valid limit")
	m.Expect(m.replicas()).To(Equal(1))
}

func TestLimitThatIsSpoiltInAStopEndsIt(t *testing.T) {
	m, s := standingAt(t, "check-users")
	m.Limit, s.slow = "1h", true
	m.runTo("the mover is running")
	m.Limit = "3s"
	m.lookAfter(3 * time.Second)
	m.Expect(m.Status.Run.Retreats).To(Equal(1))
}

func TestStopThatIsSureToBeCutShortIsNotMade(t *testing.T) {
	m, s := standingAt(t, "await-standby")
	m.Limit, s.roundTime = "30s", 5*time.Minute
	m.Expect(m.Play()).To(BeEmpty())
	m.Expect(m.Status.Run.Stop.Cause).To(ContainSubstring("would take about 5m0s"))
	m.Expect(m.Record("stop").State).To(Equal(v1alpha1.StepPending))
	m.expectUnmoved()
}

func TestLimitCannotCoverAStopByHand(t *testing.T) {
	m, _ := operated(t)
	m.Limit = "30s"
	m.ExpectFailure("await-user", "only you can stop and start Deployment")
	m.Release.Update(limit("30s"))
	m.Look()
	m.ExpectBlocked("only you can stop and start Deployment")
}

func TestNextTryGoesOnIfNoMoverCanFollowTheApplication(t *testing.T) {
	m, s := standingAt(t, "check-users")
	m.Limit, s.slow = "1m", true
	m.runTo("the mover is running")
	apitest.Change(m.NS, "web", func(d *appsv1.Deployment) { d.Spec.Template.Spec.NodeName = "node2" })
	m.lookAfter(time.Minute)
	m.expectResting(10 * time.Second)
	start := m.NS.Pause(apitest.Start, apitest.Movers)
	for _, role := range []string{"standby", "again"} {
		m.Until(func(*step.Pause) bool {
			return slices.ContainsFunc(m.NS.Pods(apitest.Movers), func(pod corev1.Pod) bool {
				return strings.HasPrefix(pod.Name, "data-"+role) && pod.Spec.NodeName != ""
			})
		})
		m.setStatus(m.mover(), func(status *corev1.PodStatus) {
			status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
		})
	}
	follower := m.mover()
	m.lookAfter(time.Second)
	m.lookAfter(10 * time.Second)
	m.Expect(m.mover()).To(And(HaveField("UID", follower.UID), HaveField("DeletionTimestamp", BeNil())), "its node may be full only for a moment")

	m.Clock.Step(30 * time.Second)
	m.Until(func(*step.Pause) bool {
		return slices.ContainsFunc(m.NS.Pods(apitest.Movers), func(pod corev1.Pod) bool { return pod.UID != follower.UID })
	})
	m.Expect(m.moverArgs("again")[0]).To(Equal("prepare"))
	m.Expect(kube.JSON(m.mover().Spec.Affinity)).To(ContainSubstring(strconv.Quote(apitest.NodeName)))
	m.Expect(m.mover().Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution).To(BeNil(), "the first node may have been drained")
	m.lookAfter(time.Minute)
	m.Expect(m.replicas()).To(Equal(1), "no stop is made before a mover has reached the new volume")
	start()
	m.Until(func(*step.Pause) bool { return m.Record("start-final").State == v1alpha1.StepDone })
	m.Expect(m.moverArgs("final")).To(ContainElement("--epoch=1"), "no mover would have seen the other node crash")
	m.Finish()
	m.Expect(m.Record("catch-up").Message).To(ContainSubstring("Left the changes to data to the last pass"))
	m.expectMoved(1)
}

func TestStopWithoutAStandbyMoverIsEstimatedLonger(t *testing.T) {
	m, to := onDriver(t, someDriver)
	m.Release.Update(limit("10s"))
	m.Expect(m.Plan(to).Warnings).To(BeEmpty())
	apitest.Change(m.NS, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(0)) })
	m.NS.Settle()
	m.Expect(m.Look().Warnings).To(ConsistOf(ContainSubstring("may need 15s, because a mover has to start in it")))
}
