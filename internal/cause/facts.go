package cause

import (
	"cmp"
	"slices"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// facts are all that the rules may know.
type facts struct {
	hr  *helmv2.HelmRelease
	now time.Time
	// actsAsFlux is set if the dry runs had helm-controller's identity for the release.
	actsAsFlux bool

	// failure is the error of the last attempt or test, and the next three are what its text says.
	failure  string
	stalls   []message.Stall
	refusals []message.Refusal
	named    []message.Object

	// attempt is the revision that has failed or is under way. It is nil if Helm's storage does not show it.
	attempt *release.Target
	// chart has the attempt's objects and hooks by their IDs.
	chart      map[string]chartObject
	storedSize int
	// undone is set if the attempt was rolled back or uninstalled, so that the cluster no longer shows its outcome.
	undone bool
	// cleared says what shows that the failure is over. It counts only if no suspect has a cause.
	cleared string
	// unsure is set if something that the attempt may have failed on could not be judged. The failure then never counts as over.
	unsure bool
	// served has the versions in which the cluster serves the kinds that the error calls unknown.
	served map[string][]string

	namespaces map[string]*namespace
	// found has the objects that others refer to. The value is nil for one that does not exist, and one that could not
	// be read has no entry. Of a ConfigMap or a Secret, only the keys are kept.
	found    map[kube.Ref]*kube.Object
	suspects []*suspect
	unseen   []string
}

type chartObject struct {
	*kube.Object
	isHook bool
}

// suspect is something that may be the cause: the release, a unit that it waits for, a refusal, an object or a pod.
type suspect struct {
	*facts
	topic topic
	ref   kube.Ref
	// remote is set if it is on the cluster of spec.kubeConfig.
	remote bool
	// awaited is set if Flux's error names it.
	awaited bool

	// live is nil if the object does not exist. Object is what Helm has sent, and is empty if that is not known.
	live   *kube.Object
	object release.Object
	hook   *release.Hook
	// state is why kstatus does not call the object ready. It is "" for one that is only under suspicion.
	state string
	// parts are the object's pods, and the refusal to create one.
	parts  []*suspect
	parent *suspect

	pod *corev1.Pod
	// recalled is set for a pod that is gone, and whose status is made from its events.
	recalled bool
	events   []corev1.Event
	// own is the pod's own cause, for the rules about revisions.
	own *Cause

	refusal refusal
	unit    unit
}

func (s *suspect) top() *suspect { return cmp.Or(s.parent, s) }

var helmReleases = kube.Ref{APIVersion: helmv2.GroupVersion.String(), Kind: helmv2.HelmReleaseKind}

func (f *facts) self() kube.Ref { return helmReleases.In(f.hr.Namespace).Named(f.hr.Name) }

func (f *facts) readyReason() string { return conditions.GetReason(f.hr, meta.ReadyCondition) }

func (f *facts) readyMessage() string { return conditions.GetMessage(f.hr, meta.ReadyCondition) }

// hasGivenUp reports whether an attempt has failed, and Flux will make no other.
func (f *facts) hasGivenUp() bool {
	return f.failure != "" && f.hr.DeletionTimestamp == nil && (conditions.IsStalled(f.hr) || f.hr.Spec.Suspend)
}

func (f *facts) isTestFailure() bool {
	return conditions.IsFalse(f.hr, helmv2.TestSuccessCondition) && !conditions.IsFalse(f.hr, helmv2.ReleasedCondition)
}

// isUnderWay reports whether the facts are those of an attempt that has not ended.
func (f *facts) isUnderWay() bool {
	return flux.IsAttempting(f.hr) && f.attempt != nil && f.attempt.Attempt.Pending
}

// isYoung reports whether an attempt that is under way has only just begun, and follows no failure.
func (f *facts) isYoung() bool {
	return f.now.Sub(f.started()) < 2*time.Minute && !conditions.IsFalse(f.hr, helmv2.ReleasedCondition)
}

// stall returns what the error's text says of one sort, or nil.
func (f *facts) stall(sorts ...message.Sort) *message.Stall {
	if i := slices.IndexFunc(f.stalls, func(s message.Stall) bool { return slices.Contains(sorts, s.Sort) }); i >= 0 {
		return &f.stalls[i]
	}
	return nil
}

// action says whether the attempt was an install or an upgrade. Flux writes its conditions before the rest of its status, so those come first.
func (f *facts) action() helmv2.ReleaseAction {
	for _, action := range []helmv2.ReleaseAction{helmv2.ReleaseActionInstall, helmv2.ReleaseActionUpgrade} {
		if strings.HasPrefix(f.failure, "Helm "+string(action)+" failed") {
			return action
		}
	}
	return f.hr.Status.LastAttemptedReleaseAction
}

// waiter is how Flux has waited for the objects.
type waiter int

const (
	// eitherWaiter is the case where the error names no object, and the release names no strategy.
	eitherWaiter waiter = iota
	// poller goes by kstatus.
	poller
	// legacy is Helm 3's wait. It asks for a load balancer's address, and ignores custom resources.
	legacy
)

func (f *facts) waiter() waiter {
	switch strategy := f.hr.GetWaitStrategy(); {
	case strategy == helmv2.WaitStrategyLegacy:
		return legacy
	// Server-side apply and the poller have come in one version, and one feature gate turns both off.
	case strategy != "", len(f.named) > 0, f.attempt != nil && f.attempt.Method == release.ServerSideApply:
		return poller
	}
	return eitherWaiter
}

// timeout returns how long Flux waits for each hook, and for the objects.
func (f *facts) timeout() time.Duration {
	switch {
	case f.isTestFailure():
		return f.hr.GetTest().GetTimeout(f.hr.GetTimeout()).Duration
	case f.action() == helmv2.ReleaseActionInstall:
		return f.hr.GetInstall().GetTimeout(f.hr.GetTimeout()).Duration
	}
	return f.hr.GetUpgrade().GetTimeout(f.hr.GetTimeout()).Duration
}

// started returns when the attempt began. Older events belong to another one.
func (f *facts) started() time.Time {
	if f.attempt != nil && !f.attempt.Attempt.Started.IsZero() {
		// An event's time is rounded down to whole seconds.
		return f.attempt.Attempt.Started.Truncate(time.Second)
	}
	if failed := flux.FailedCondition(f.hr); failed != nil {
		return failed.LastTransitionTime.Add(-f.timeout() - time.Minute)
	}
	return f.now
}

// isMissing reports whether an object is known not to exist.
func (f *facts) isMissing(ref kube.Ref) bool {
	obj, known := f.found[ref]
	return known && obj == nil
}

// laterHook names a Job that Helm would have run after its wait, or returns "".
func (f *facts) laterHook() string {
	if f.attempt == nil {
		return ""
	}
	for _, hook := range f.attempt.Hooks {
		if hook.Kind == kube.Jobs.Kind && hook.LastRun.Phase == "" && slices.Contains(hook.Events, "post-"+string(f.action())) {
			return hook.Name
		}
	}
	return ""
}

// role names a hook with its event, as in "the pre-upgrade hook Job shop/migrate".
func (s *suspect) role() string {
	switch {
	case s.hook == nil:
		return s.ref.String()
	case s.isTestFailure():
		return "the test " + s.ref.String()
	}
	events := slices.DeleteFunc(slices.Clone(s.hook.Events), func(event string) bool {
		return !strings.HasSuffix(event, string(s.action())) || s.hr.DeletionTimestamp != nil
	})
	return kube.Sentences("the", strings.Join(events, " and "), "hook", s.ref.String())
}

func capitalized(text string) string { return strings.ToUpper(text[:1]) + text[1:] }

// quote introduces what a part of Kubernetes has said, and returns "" if that is nothing.
func quote(who, text string) string {
	if text == "" {
		return ""
	}
	return who + ": " + strings.TrimSuffix(kube.Shorten(text, 350), ".") + "."
}

// wording pairs a phrase of an error with what to do about it.
type wording struct{ phrase, advice string }

// adviceBy returns the advice for the first phrase that a text has, in either case.
func adviceBy(text, otherwise string, all ...wording) string {
	text = strings.ToLower(text)
	for _, w := range all {
		if strings.Contains(text, w.phrase) {
			return w.advice
		}
	}
	return otherwise
}
