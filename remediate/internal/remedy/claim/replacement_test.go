package claim_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// runningMover plays the plan until a mover runs that is none of those given.
func (m migration) runningMover(known ...corev1.Pod) (running corev1.Pod) {
	m.Until(func(*step.Pause) bool {
		m.Clock.Step(time.Second)
		pods := m.NS.Pods(apitest.Movers)
		m.Expect(len(pods)).To(BeNumerically("<=", 1), "two movers never run at once")
		if len(pods) == 0 || slices.ContainsFunc(known, func(pod corev1.Pod) bool { return pod.UID == pods[0].UID }) {
			return false
		}
		running = pods[0]
		return running.Status.Phase == corev1.PodRunning
	})
	m.Expect(m.Status.Run.Stop).To(BeNil())
	return running
}

func (m migration) setStatus(pod corev1.Pod, change func(*corev1.PodStatus)) {
	m.NS.Eventually("the pod's status", func(g Gomega) {
		live := apitest.Get[corev1.Pod](m.NS, pod.Name)
		change(&live.Status)
		g.Expect(m.NS.Client.Status().Update(context.Background(), live)).To(Succeed())
	})
}

func ended(podReason string, exit corev1.ContainerStateTerminated) func(migration, corev1.Pod) {
	return func(m migration, pod corev1.Pod) {
		m.setStatus(pod, func(status *corev1.PodStatus) {
			status.Phase, status.Reason = corev1.PodFailed, podReason
			status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &exit}
		})
	}
}

func evict(m migration, pod corev1.Pod) {
	m.Expect(m.NS.Client.SubResource("eviction").Create(context.Background(), &pod, &policyv1.Eviction{})).To(Succeed())
}

func deleteByForce(m migration, pod corev1.Pod) {
	m.Expect(m.NS.Client.Delete(context.Background(), &pod, client.GracePeriodSeconds(0))).To(Succeed())
}

func TestMoverThatIsCutShortIsReplaced(t *testing.T) {
	t.Parallel()
	stopped := corev1.ContainerStateTerminated{ExitCode: 1, Message: `{"error": "the mover stopped: terminated signal received", "files": 0, "bytes": 0}`}
	for name, c := range map[string]struct {
		at    string
		fault func(migration, corev1.Pod)
	}{
		"evicted":           {"copy-warm", evict},
		"deleted by force":  {"copy-warm", deleteByForce},
		"node pressure":     {"copy-warm", ended("Evicted", stopped)},
		"node shutdown":     {"copy-warm", ended("Terminated", stopped)},
		"node restart":      {"copy-warm", ended("", corev1.ContainerStateTerminated{ExitCode: 255, Reason: "Unknown"})},
		"while catching up": {"catch-up", evict},
		"in the stop":       {"copy-final", evict},
	} {
		t.Run(name, func(t *testing.T) {
			m := migrationAt(t, "start-warm")
			// The clock runs fast here, and the stop is not to be cut short.
			m.Limit = "1h"
			before := map[string]string{"copy-warm": "start-warm", "catch-up": "catch-up", "copy-final": "start-final"}[c.at]
			m.DoUpTo(before)
			m.Clock.Step(time.Minute)
			finish := m.NS.Pause(apitest.Exit, apitest.Movers)
			first := m.runningMover()
			m.Expect(first.Annotations).To(HaveKeyWithValue("karpenter.sh/do-not-disrupt", "true"))
			c.fault(m, first)
			m.Expect(m.runningMover(first).Spec.Containers[0].Args).To(Equal(first.Spec.Containers[0].Args))
			m.Expect(m.Record(c.at).State).To(Equal(v1alpha1.StepRunning))
			finish()
			m.Finish()
			m.expectMoved(1)
			m.Expect(m.Events).To(ContainElement(HaveField("Message", ContainSubstring("A new one goes on from there (1 of 3)"))))
		})
	}
}

func TestMoversAreReplacedOnlyAFewTimes(t *testing.T) {
	m := migrationAt(t, "start-warm")
	m.NS.Pause(apitest.Exit, apitest.Movers)
	var evicted []corev1.Pod
	for range 4 {
		evicted = append(evicted, m.runningMover(evicted...))
		evict(m, evicted[len(evicted)-1])
	}
	m.Expect(m.Play()).To(BeEmpty())
	m.Expect(m.Status.Run.Stop.Cause).To(ContainSubstring("cut short 4 times"))
	m.expectUnmoved()
}

func TestMoversOwnFailureIsNotTriedAgain(t *testing.T) {
	t.Parallel()
	for cause, fault := range map[string]func(migration, corev1.Pod){
		"OOMKilled":     ended("", corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}),
		"no space left": ended("", corev1.ContainerStateTerminated{ExitCode: 1, Message: `{"error": "no space left", "files": 0, "bytes": 0}`}),
		"not empty":     ended("Evicted", corev1.ContainerStateTerminated{ExitCode: 1, Message: `{"error": "not empty", "foreignTarget": true, "files": 0, "bytes": 0}`}),
	} {
		t.Run(cause, func(t *testing.T) {
			m := migrationAt(t, "start-warm")
			m.NS.Pause(apitest.Exit, apitest.Movers)
			fault(m, m.runningMover())
			m.ExpectFailure("copy-warm", cause)
		})
	}
}

func TestNextMoverWaitsForTheLastAndForTheApplication(t *testing.T) {
	m := migrationAt(t, "start-warm")
	m.NS.Pause(apitest.Exit, apitest.Movers)
	web, first := apitest.Labelled("app", "web"), m.runningMover()
	start := m.NS.Pause(apitest.Start, web)
	evict(m, m.NS.Pods(web)[0])
	m.NS.Eventually("the application's next pod", func(g Gomega) {
		g.Expect(m.NS.Pods(web)).To(ConsistOf(HaveField("Status.Phase", corev1.PodPending)))
	})
	deleteByForce(m, first)
	// While its Job's finalizer holds the pod, the node may still report its container's end, and nothing is left to wait for.
	m.NS.Eventually("the mover's pod to go", func(g Gomega) { g.Expect(m.NS.Pods(apitest.Movers)).To(BeEmpty()) })
	for _, wait := range []string{"the last mover's container to end", "a pod of the application to mount data"} {
		m.Until(func(*step.Pause) bool { return strings.Contains(m.Status.Message, wait) })
		m.Expect(m.jobs()).To(BeEmpty())
		m.Clock.Step(5 * time.Second)
	}
	start()
	m.runningMover(first)
	m.Abort()
	m.expectUnmoved()
}

func TestJobTakesOverFromAStandbyThatIsEvicted(t *testing.T) {
	t.Parallel()
	for _, at := range []string{"await-standby", "copy-final"} {
		t.Run(at, func(t *testing.T) {
			m, _ := standingAt(t, at)
			// The clock runs fast here, and the stop is not to be cut short.
			m.Limit = "1h"
			finish := m.NS.Pause(apitest.Exit, apitest.Movers)
			standby := m.mover()
			evict(m, standby)
			next := map[string]string{"await-standby": "data-again-", "copy-final": "data-final-"}[at]
			m.Expect(m.runningMover(standby).Name).To(HavePrefix(next))
			finish()
			m.Finish()
			m.expectMoved(1)
		})
	}
}

func park(status *corev1.PodStatus) {
	status.Conditions = []corev1.PodCondition{{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims. not found",
	}}
}

func TestApplicationThatTheSchedulerHasParkedIsLookedAtAgain(t *testing.T) {
	m, web := migrationAt(t, "start"), apitest.Labelled("app", "web")
	start := m.NS.Pause(apitest.Start, web)
	m.Expect(m.Play()).To(BeEmpty())
	m.NS.Eventually("the pod", func(g Gomega) { g.Expect(m.NS.Pods(web)).To(ConsistOf(HaveField("Spec.NodeName", Not(BeEmpty())))) })
	m.setStatus(m.NS.Pods(web)[0], park)
	before := m.claim()
	for range 2 {
		m.Expect(m.Follow()).To(HaveField("For", HaveSuffix("to be Ready")))
		m.Clock.Step(5 * time.Second)
	}
	m.Expect(m.claim()).To(And(HaveField("ResourceVersion", Not(Equal(before.ResourceVersion))), HaveField("Annotations", before.Annotations)))
	start()
	m.Finish()
}

func TestTouchThatACrashHasLeftIsTakenBack(t *testing.T) {
	m := migrationAt(t, "start")
	start := m.NS.Pause(apitest.Start, apitest.Labelled("app", "web"))
	m.Expect(m.Play()).To(BeEmpty())
	const touch = "helm-remediator.dev/nudge"
	apitest.Change(m.NS, "data", func(claim *corev1.PersistentVolumeClaim) { claim.Annotations[touch] = "then" })
	start()
	m.Eventually(m.Follow, time.Minute).Should(BeNil())
	m.Expect(m.claim().Annotations).NotTo(HaveKey(touch))
}

func TestMoverThatTheSchedulerHasParkedIsLookedAtAgain(t *testing.T) {
	m := migrationAt(t, "start-warm")
	start := m.NS.Pause(apitest.Start, apitest.Movers)
	m.Do("start-warm")
	m.NS.Eventually("the mover's claims to be bound", func(g Gomega) {
		g.Expect(m.NS.Pods(apitest.Movers)).To(ConsistOf(HaveField("Spec.NodeName", Not(BeEmpty()))))
	})
	m.setStatus(m.mover(), park)
	staging := func() *corev1.PersistentVolumeClaim {
		return apitest.Get[corev1.PersistentVolumeClaim](m.NS, "data-staging-"+m.Status.PlanID)
	}
	before := staging()
	// The pod's age counts from a real time, which the test's clock lags behind.
	m.lookAfter(5 * time.Minute)
	m.Expect(staging()).To(Equal(before))
	m.lookAfter(5 * time.Second)
	m.Expect(staging()).To(And(HaveField("ResourceVersion", Not(Equal(before.ResourceVersion))), HaveField("Annotations", before.Annotations)))
	start()
}
