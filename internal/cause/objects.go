package cause

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
)

const finalizerAdvice = "Each finalizer has a controller that removes it. See whether that controller runs, and what it waits for. " +
	"Remove a finalizer by hand only if its controller is gone for good, because that skips its clean-up."

func terminating(s *suspect) *Cause {
	switch {
	case s.live == nil || s.live.GetDeletionTimestamp() == nil || s.ref.Is(kube.Pods):
		return nil
	case s.ref.Is(kube.Claims):
		return s.claimTerminating(kube.As[corev1.PersistentVolumeClaim](s.live))
	}
	c := s.heldBack(s.ref, s.live)
	if s.ref.Is(namespaces) {
		for _, kind := range []string{"NamespaceDeletionDiscoveryFailure", "NamespaceContentRemaining", "NamespaceFinalizersRemaining"} {
			if status, _, text := conditionOf(s.live, kind); status == "True" {
				c.Evidence = append(c.Evidence, quote("Kubernetes says", text))
			}
		}
	}
	return c
}

// heldBack returns the cause for an object that is being deleted.
func (f *facts) heldBack(ref kube.Ref, obj metav1.Object) *Cause {
	c := &Cause{
		Reason: Terminating, Object: ref, Message: fmt.Sprintf("%s is being deleted, and is not gone yet.", ref),
		Evidence: []string{fmt.Sprintf("It has been Terminating for %s.", duration.HumanDuration(max(f.now.Sub(obj.GetDeletionTimestamp().Time), 0)))},
		Advice:   finalizerAdvice, Commands: []Command{describe(ref)},
	}
	if finalizers := obj.GetFinalizers(); len(finalizers) > 0 {
		c.Message = fmt.Sprintf("%s is being deleted, and the finalizer %s holds it.", ref, kube.ListSome(finalizers, 3))
	}
	return c
}

// oldHook is for a hook that an earlier run has left behind. Under server-side apply, Helm takes that run's failure for a new one.
func oldHook(s *suspect) *Cause {
	if s.hook == nil || s.live == nil || s.hook.IsDeletedBeforeCreation() || s.isTestFailure() {
		return nil
	}
	// A creation time is rounded down to whole seconds.
	if s.stall(message.HookExists) == nil && (!s.live.GetCreationTimestamp().Add(time.Second).Before(s.hook.Started()) || !hasFailed(s.live)) {
		return nil
	}
	return s.toPlanner(s.ref, fmt.Sprintf("An earlier run has left the hook %s behind, so Helm cannot run it again.", s.ref))
}

func hasFailed(obj *kube.Object) bool {
	status, _, _ := conditionOf(obj, string(batchv1.JobFailed))
	return status == "True" || kube.Text(obj, "status.phase") == string(corev1.PodFailed)
}

func hookEndedLate(s *suspect) *Cause {
	if s.hook == nil || s.hook.Started().IsZero() || s.live == nil || s.isUnderWay() {
		return nil
	}
	if complete, _, _ := conditionOf(s.live, string(batchv1.JobComplete)); complete != "True" && kube.Text(s.live, "status.phase") != string(corev1.PodSucceeded) {
		return nil
	}
	// Helm's wait covers a pull, the init containers and each failed try too.
	var ended *metav1.Time
	if s.ref.Is(kube.Jobs) {
		ended = kube.As[batchv1.Job](s.live).Status.CompletionTime
	}
	if isWorkload(s.ref) && ended == nil {
		for _, pod := range s.namespace().podsOf(s) {
			for _, status := range pod.Status.ContainerStatuses {
				if run := status.State.Terminated; run != nil && run.ExitCode == 0 {
					ended = &run.FinishedAt
				}
			}
		}
	}
	if ended == nil {
		return nil
	}
	took := ended.Sub(s.hook.Started()).Round(time.Second)
	if took < s.timeout() {
		return s.passed(capitalized(s.role()) + " has succeeded since.")
	}
	return &Cause{
		Reason: TimeoutTooShort, Message: fmt.Sprintf("%s has succeeded, but only after Flux had stopped waiting.", capitalized(s.role())),
		Evidence: []string{fmt.Sprintf("It ran for %s, and the timeout is %s.", took, s.timeout())},
		Advice:   "If it was held up by something that is over, a retry is enough. Otherwise raise spec.timeout in the HelmRelease. The hook runs again either way.", Commands: []Command{describe(s.ref)},
	}
}

func resourceNotReady(s *suspect) *Cause {
	if s.live == nil || s.state == "" || s.state == byExpressions || isWorkload(s.ref) || s.ref.Is(kube.Claims) || s.ref.Is(kube.Services) {
		return nil
	}
	c := &Cause{
		Reason: ResourceNotReady, Message: fmt.Sprintf("%s is not ready.", s.ref), Detail: s.state,
		Advice: "Its own controller decides that. Mend what it reports.", Commands: []Command{describe(s.ref)},
	}
	if observed, ok := kube.Value(s.live, "status.observedGeneration").(int64); ok && observed != s.live.GetGeneration() {
		c.Evidence = []string{fmt.Sprintf("It is at generation %d, and its controller has reported on generation %d.", s.live.GetGeneration(), observed)}
		c.Advice, c.Detail = "See whether the controller of this kind runs, and read its log.", ""
	} else if _, reason, _ := conditionOf(s.live, meta.ReadyCondition); reason != "" {
		c.Evidence = []string{"Its Ready condition has the reason " + kube.Shorten(reason, 80) + "."}
	}
	if c.doubtful = s.waiter() == eitherWaiter && !kube.IsBuiltIn(s.ref.GroupKind().Group); c.doubtful {
		c.Evidence = append(c.Evidence, "Before version 1.5, helm-controller does not wait for custom resources. In that case this is not the cause.")
	}
	return c
}

func objectMissing(s *suspect) *Cause {
	// With cleanupOnFail, it was Helm that deleted the attempt's new objects.
	if s.live != nil || s.hook != nil || s.undone || s.cleansUp() || s.object.Want == nil {
		return nil
	}
	return &Cause{
		Reason: ObjectMissing, Message: fmt.Sprintf("The chart has %s, and it does not exist.", s.ref),
		Advice:   "Helm creates it in its next attempt. If it vanishes again, find out what deletes it.",
		Commands: []Command{kubectl(s.ref.Namespace, "get", "events", "--field-selector", "involvedObject.name="+s.ref.Name)},
	}
}

func (s *suspect) cleansUp() bool { return s.hr.GetUpgrade().CleanupOnFail && s.object.New }

// failedAs returns the reason for a Job, a hook or a test that has failed, and what to do once its fault is mended.
func (s *suspect) failedAs() (reason Reason, then string) {
	switch {
	case s.hook == nil:
		return JobFailed, "A Job does not run again by itself, so delete it before Flux's next attempt."
	case s.isTestFailure():
		return TestFailed, "To let the release be Ready in spite of its tests, set spec.test.ignoreFailures."
	}
	return HookFailed, ""
}

// jobFailed is for a Job, a hook or a test whose pods are gone.
func jobFailed(s *suspect) *Cause {
	if !s.runsOnce() || s.live != nil && !hasFailed(s.live) || s.live == nil && (s.hook == nil || s.isUnderWay()) {
		return nil
	}
	reason, then := s.failedAs()
	c := &Cause{
		Reason: reason, Message: capitalized(s.role()) + " has failed, and no pod is left to say why.",
		Advice:   kube.Sentences("Look for its log where your cluster keeps logs, or follow it during the next attempt.", then),
		Commands: []Command{kubectl(s.ref.Namespace, "get", "events", "--field-selector", "involvedObject.name="+s.ref.Name)},
	}
	why := lastEvent(s.events, "BackoffLimitExceeded", "DeadlineExceeded").Message
	if s.live != nil {
		_, _, why = conditionOf(s.live, string(batchv1.JobFailed))
	} else if s.hook.IsDeletedOn("failed") {
		c.Evidence = []string{"Helm has deleted it, because its delete policy has hook-failed."}
	}
	c.Evidence = append(c.Evidence, quote("Kubernetes says", why))
	if strings.Contains(why, "deadline") {
		c.Advice = kube.Sentences("It has run past its activeDeadlineSeconds. Raise that, or find out what it waited for.", then)
	}
	return c
}

func noAddress(s *suspect) *Cause {
	if !s.ref.Is(kube.Services) || s.live == nil {
		return nil
	}
	c := &Cause{
		Reason: NoAddress, Message: fmt.Sprintf("%s is of type LoadBalancer, and has no address.", s.ref),
		Evidence: []string{"Helm's legacy wait does not end without one."},
		Advice:   "See whether the cluster has a load balancer controller, and whether that has an address left. Otherwise choose another type in the values.",
		Commands: []Command{describe(s.ref)},
	}
	if c.doubtful = s.waiter() == eitherWaiter; c.doubtful {
		c.Evidence = append(c.Evidence, "Since version 1.5, helm-controller uses that wait only if it is told to. Otherwise this is not the cause.")
	}
	for _, e := range s.events {
		if e.Type == corev1.EventTypeWarning {
			c.Detail = e.Message
		}
	}
	return c
}

// notReady shows an object that no rule has explained.
func notReady(s *suspect) *Cause {
	// Such a claim only waits for a pod, which has a cause of its own.
	if s.state == "" && (s.hook == nil || s.live == nil) || s.ref.Is(kube.Claims) {
		return nil
	}
	c := &Cause{
		Reason: Unknown, Message: capitalized(s.role()) + " is not ready, and we do not know why.", Evidence: []string{quote("Its state is", s.state)},
		Advice: "Look at it and its events.", Commands: []Command{describe(s.ref)},
	}
	if i := slices.IndexFunc(s.parts, func(part *suspect) bool { return !part.recalled }); i >= 0 {
		part := s.parts[i]
		c.Detail = part.refusal.text
		if part.pod != nil {
			c.Evidence = append(c.Evidence, fmt.Sprintf("Pod %s is %s.", part.pod.Name, cmp.Or(part.pod.Status.Phase, corev1.PodPending)))
			c.Commands = []Command{describe(part.ref)}
		}
	}
	return c
}
