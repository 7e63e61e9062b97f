package claim_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestPlanGivesWayToAJob(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"stop", "await-stopped", "check-way"} {
		t.Run("before "+name, func(t *testing.T) {
			m := migrationAt(t, name)
			exit := m.NS.Pause(apitest.Exit, remedytest.JobPods)
			// With a node's name, it does not wait for the scheduler, which the fence would stop.
			m.NS.Create(remedytest.Job("nodeName: "+apitest.NodeName, "data"))
			m.NS.Eventually("the Job's pod", func(g Gomega) { g.Expect(m.NS.Pods(remedytest.JobPods)).To(HaveLen(1)) })

			m.Until(func(*step.Pause) bool { return m.Record("await-jobs").State == v1alpha1.StepRunning })
			m.Expect(m.Status.Message).To(HaveSuffix("waiting for Job setup to end"))
			m.Expect(m.Events).To(ContainElement(And(HaveField("Reason", v1alpha1.ReasonPostponed), HaveField("Type", corev1.EventTypeWarning))))
			m.Expect(m.claim()).To(And(HaveField("UID", m.original.UID), HaveField("Status.Phase", corev1.ClaimBound)))
			m.Expect(m.replicas()).To(Equal(1))

			exit()
			m.Finish()
			m.expectMoved(1)
			m.Expect(m.Status.Run.Retreats).To(Equal(1))
		})
	}
}

func TestJobBehindTheFenceGetsTheNewVolume(t *testing.T) {
	m := migrationAt(t, "check-way")
	m.NS.Create(remedytest.Job("", "data"))
	m.NS.Eventually("the Job's pod to be turned away", func(g Gomega) {
		g.Expect(m.NS.Pods(remedytest.JobPods)).To(ConsistOf(HaveField("Status.Conditions", ContainElement(HaveField("Message", "claim data is Lost")))))
	})
	m.Finish()
	m.expectMoved(1)
	m.Expect(m.Status.Run.Retreats).To(BeZero())
	m.NS.Eventually("the Job to run", func(g Gomega) {
		g.Expect(apitest.Get[batchv1.Job](m.NS, "setup").Status.Succeeded).To(BeEquivalentTo(1))
	})
}

func TestUndoStartsNoPodBesideTheOldOne(t *testing.T) {
	m := migrationAt(t, "stop")
	shutDown := m.NS.Pause(apitest.Shutdown)
	m.Do("stop")
	m.Expect(m.TryUndo("stop")).To(HaveField("Message", MatchRegexp("waiting for pod web-.* to stop")))
	m.Expect(m.replicas()).To(BeZero())
	shutDown()
	m.Abort()
	m.expectUnmoved()
}

func TestConsumerThatIsScaledInTheStopKeepsThatSize(t *testing.T) {
	m := migrationAt(t, "fence")
	apitest.Change(m.NS, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(2)) })
	m.NS.Eventually("the pods to get in", func(g Gomega) { g.Expect(m.NS.Pods()).To(And(HaveLen(2), HaveEach(Satisfy(consumer.MayWrite)))) })
	m.DoUpTo("start-final")
	m.Expect(m.replicas()).To(BeZero())
	m.Finish()
	m.expectMoved(2)
}

// fragile would lose its own claims on being scaled down, so it is deleted for the stop.
var fragile = remedytest.Workload("StatefulSet", "db", "old",
	"persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}, "+remedytest.Templates(apitest.Standard, "1Gi", "own"), "data")

func TestStatefulSetThatCouldNotReturnBlocks(t *testing.T) {
	r := remedytest.Installed(t, exclusive+fragile)
	r.NS.RefuseToCreate("statefulsets", "true")
	r.Plan(shared + fragile)
	r.ExpectBlocked("would be deleted for the stop, and its return is refused")
}

func TestStatefulSetThatCouldNotReturnIsNotWithdrawn(t *testing.T) {
	r := remedytest.Planned(t, exclusive+fragile, shared+fragile)
	before := apitest.Get[appsv1.StatefulSet](r.NS, "db")
	r.DoUpTo("stop")
	r.NS.RefuseToCreate("statefulsets", "true")
	r.ExpectFailure("stop", "its return is refused")
	r.Expect(apitest.Get[appsv1.StatefulSet](r.NS, "db")).To(And(HaveField("UID", before.UID), HaveField("DeletionTimestamp", BeNil())))
	r.Expect(apitest.Get[corev1.Pod](r.NS, "db-0")).To(Satisfy(kube.PodReady))
}

func TestWithdrawnStatefulSetReturnsWithItsClaims(t *testing.T) {
	r := remedytest.Planned(t, exclusive+fragile, shared+fragile)
	before, own := apitest.Get[appsv1.StatefulSet](r.NS, "db"), apitest.Get[corev1.PersistentVolumeClaim](r.NS, "own-db-0")
	r.DoUpTo("fence")
	r.NS.Eventually("the pod to go, and none to follow", func(g Gomega) { g.Expect(r.NS.Pods()).To(BeEmpty()) })
	r.Abort()
	r.NS.Settle()
	r.Expect(apitest.Get[appsv1.StatefulSet](r.NS, "db").Spec).To(Equal(before.Spec))
	r.Expect(apitest.Get[corev1.PersistentVolumeClaim](r.NS, own.Name).UID).To(Equal(own.UID))
}

func TestWithdrawnStatefulSetWithoutItsSnapshotIsStuck(t *testing.T) {
	r := remedytest.Planned(t, exclusive+fragile, shared+fragile)
	r.DoUpTo("fence")
	r.LoseSnapshots()
	r.Expect(r.Play()).To(Equal(v1alpha1.StuckCannotFinish))
	r.Expect(r.Status.Message).To(ContainSubstring("is missing, and so is its snapshot"))
}

func TestConsumerThatIsStartedAgainAndAgainEndsThePlan(t *testing.T) {
	m := migrationAt(t, "await-stopped")
	for round := 0; m.Status.Run.Stop == nil; round++ {
		m.Expect(round).To(BeNumerically("<", 5))
		m.NS.Eventually("the pods to go", func(g Gomega) { g.Expect(m.NS.Pods()).To(BeEmpty()) })
		shutDown := m.NS.Pause(apitest.Shutdown)
		apitest.Change(m.NS, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(1)) })
		m.NS.Eventually("a pod to get in", func(g Gomega) { g.Expect(m.NS.Pods()).To(ConsistOf(Satisfy(consumer.MayWrite))) })
		m.Until(func(*step.Pause) bool { return m.replicas() == 0 || m.Status.Run.Stop != nil })
		shutDown()
	}
	m.Expect(m.Status.Run.Stop.Cause).To(ContainSubstring("again 4 times in the stop"))
	m.Expect(m.Play()).To(BeEmpty())
	m.expectUnmoved()
}

func TestDaemonSetComesBackAsItWas(t *testing.T) {
	daemon := remedytest.Workload("DaemonSet", "agent", "old", "", "data")
	r := remedytest.Planned(t, exclusive+daemon, shared+daemon)
	before := apitest.Get[appsv1.DaemonSet](r.NS, "agent")
	r.DoUpTo("fence")
	r.NS.Eventually("its pod to go, and none to follow", func(g Gomega) { g.Expect(r.NS.Pods()).To(BeEmpty()) })
	r.Abort()
	r.NS.Settle()
	r.Expect(apitest.Get[appsv1.DaemonSet](r.NS, "agent").Spec).To(Equal(before.Spec))
}

func TestAnotherReleaseCorrectsNoDriftInTheStop(t *testing.T) {
	m := migration{Run: remedytest.Installed(t, exclusive)}
	m.NS.Create(remedytest.Web("data"))
	apitest.Change(m.NS, "web", func(d *appsv1.Deployment) {
		d.Labels = map[string]string{kube.NameLabel: "other", kube.NamespaceLabel: m.NS.Name}
	})
	m.NS.Settle()
	m.Plan(shared)
	m.DoUpTo("fence")
	m.Expect(apitest.Get[appsv1.Deployment](m.NS, "web").Annotations).To(HaveKeyWithValue("helm.toolkit.fluxcd.io/driftDetection", "disabled"))
	m.Abort()
	m.Expect(apitest.Get[appsv1.Deployment](m.NS, "web").Annotations).NotTo(HaveKey("helm.toolkit.fluxcd.io/driftDetection"))
	m.Expect(m.replicas()).To(Equal(1))
}

// operated plans for a consumer that an operator owns, and goes on until the user is to stop it.
func operated(t *testing.T) (m migration, scale func(replicas int32)) {
	m = migration{Run: remedytest.Installed(t, exclusive+remedytest.Sealed("ConfigMap", "operator"))}
	m.original = m.claim()
	m.NS.Create(remedytest.Web("data"))
	operator := apitest.Get[corev1.ConfigMap](m.NS, "settings")
	scale = func(replicas int32) {
		apitest.Change(m.NS, "web", func(d *appsv1.Deployment) {
			d.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(operator, corev1.SchemeGroupVersion.WithKind("ConfigMap"))}
			d.Spec.Replicas = &replicas
		})
		m.NS.Eventually("its pods", func(g Gomega) {
			g.Expect(slices.DeleteFunc(m.NS.Pods(), func(pod corev1.Pod) bool { return !consumer.MayWrite(pod) })).To(HaveLen(int(replicas)))
		})
	}
	scale(1)
	m.Plan(shared + remedytest.Sealed("ConfigMap", "operator"))
	m.ExpectCure(v1alpha1.MigratePVC, "Waits until you have stopped Deployment web")
	m.Until(m.awaitsUser)
	return m, scale
}

func (m migration) awaitsUser(*step.Pause) bool {
	return m.Record("await-user").State == v1alpha1.StepRunning
}

// requests are the first words of what the user has been asked to do.
func (m migration) requests() (verbs []string) {
	for _, event := range m.Events {
		if event.Reason == v1alpha1.ReasonActionNeeded {
			verbs = append(verbs, strings.Fields(event.Message)[0])
		}
	}
	return verbs
}

func TestUserIsToldToStartWhatIsStillShuttingDown(t *testing.T) {
	m, _ := operated(t)
	m.Status.Run.Stop = &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted}
	m.Expect(m.Play()).To(BeEmpty())
	m.Expect(m.requests()).To(Equal([]string{"Stop", "Start"}))
	m.Expect(m.Record("await-user")).To(And(HaveField("Left", true), HaveField("Message", ContainSubstring("for you to start"))))
}

func TestOperatorsWorkloadIsNeverScaled(t *testing.T) {
	m, scale := operated(t)
	scale(0)
	m.DoUpTo("await-stopped")
	// The operator starts it again before the fence.
	scale(1)
	m.Until(m.awaitsUser)
	m.Expect(m.replicas()).To(Equal(1))
	scale(0)
	m.Finish()
	m.expectMoved(0)
	m.Expect(m.requests()).To(Equal([]string{"Stop", "Start", "Stop", "Start"}))
}

func TestOperatorsStatefulSetThatWouldLoseClaimsBlocks(t *testing.T) {
	r := remedytest.Installed(t, exclusive+fragile+remedytest.Sealed("ConfigMap", "operator"))
	operator := apitest.Get[corev1.ConfigMap](r.NS, "settings")
	apitest.Change(r.NS, "db", func(set *appsv1.StatefulSet) {
		set.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(operator, corev1.SchemeGroupVersion.WithKind("ConfigMap"))}
	})
	r.Plan(shared + fragile + remedytest.Sealed("ConfigMap", "operator"))
	r.ExpectBlocked("scaling it down would lose claims")
}

func TestCopyThatEndedUnseenIsCaughtUp(t *testing.T) {
	m := migrationAt(t, "copy-warm")
	m.NS.Eventually("the mover to end", func(g Gomega) {
		g.Expect(m.NS.Pods(apitest.Movers)).To(ConsistOf(HaveField("Status.Phase", corev1.PodSucceeded)))
	})
	// The mover has ended at a real time, which the test's clock lags behind.
	m.Clock.Step(5 * time.Minute)
	m.Finish()
	m.Expect(m.Record("catch-up").Message).To(HavePrefix("Copied and verified what had changed"))
}
