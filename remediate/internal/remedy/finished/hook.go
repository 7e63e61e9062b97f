package finished

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Hook deletes what an earlier run of a hook has left behind.
var Hook = &remedy.Remedy{Name: v1alpha1.DeleteHook, Detect: detectHook, Suspects: suspectsHook, Explain: explainHook, Plan: planHook, Steps: hookSteps}

func explainHook(message.Refusal) remedy.Explanation {
	return remedy.Explanation{
		Does: "An earlier run of this Helm hook has left it behind. It must be deleted once it has ended, and the end of its log is kept. " +
			"Helm then creates it, and it runs again.",
		Cause: remedy.HookAdvice,
	}
}

func suspectsHook(failure string) bool {
	return slices.ContainsFunc(message.Stalls(failure), message.Stall.IsHook)
}

// detectHook runs only if the attempt has failed at a hook. It then finds every hook that would be in the retry's way.
func detectHook(ctx context.Context, d *remedy.Draft) (findings remedy.Findings, _ error) {
	if d.Previews {
		return foreseeHooks(ctx, d)
	}
	if !slices.ContainsFunc(d.Target.Hooks, release.Hook.Failed) {
		return findings, nil
	}
	for _, h := range d.Target.Hooks {
		want := d.Target.HookObject(h)
		if want == nil || !h.Failed() && (h.IsDeletedBeforeCreation() || !h.RunsOnUpgrade()) {
			continue
		}
		live, err := kube.RefTo(want).Get(ctx, d.Client)
		switch {
		case apierrors.IsForbidden(err) && (!h.Failed() || wasRefused(d, h)):
			if h.Failed() {
				findings.Problemf("Helm cannot create the hook %s %s because an old one exists, and we may not look at it. %s %s",
					h.Kind, h.Name, remedy.AllKindsOptIn, remedy.HookAdvice)
			}
			continue
		case err != nil && !apierrors.IsForbidden(err) && !meta.IsNoMatchError(err):
			return findings, err
		case h.Failed() && failedByItself(d, h, live):
			findings.Unrelated = true
			return findings, nil
		case live == nil:
			continue
		}
		if !h.Failed() && d.Target.Method == release.ServerSideApply && !hasFailed(live) {
			if err := d.Target.Method.DryRun(ctx, d.Client, release.Object{Want: want}, live); err != nil && !kube.IsAnswer(err) {
				return findings, err
			} else if kube.NamedPaths(err) == nil {
				continue
			}
		}
		if b := hookBlocker(d, &findings, h, live); b != nil {
			findings.Blockers = append(findings.Blockers, b)
		}
	}
	return findings, nil
}

// wasRefused reports whether the attempt could not create the hook because an old object was there.
func wasRefused(d *remedy.Draft, h release.Hook) bool {
	return slices.ContainsFunc(d.Stalls, func(s message.Stall) bool { return s.Sort == message.HookExists }) ||
		slices.ContainsFunc(d.Hints, func(r message.Refusal) bool {
			return r.Cause == message.Conflict || (r.Immutable || r.Exclusive) && r.Kind == h.Kind && r.Name == h.Name
		})
}

// failedByItself reports whether the hook has really run and failed.
// It has not run if Helm applied it server-side over an old, failed Job, since Helm then takes that Job's outcome for its own.
func failedByItself(d *remedy.Draft, h release.Hook, live *kube.Object) bool {
	switch {
	case h.IsDeletedBeforeCreation():
		return true
	case wasRefused(d, h):
		return false
	case live == nil:
		// The object is gone. If Helm's policy does not explain that, then we or somebody else have deleted an old one.
		return h.IsDeletedOn("failed")
	}
	// A creation time is rounded down to whole seconds.
	return live.GetCreationTimestamp().Add(time.Second).After(h.Started()) || !hasFailed(live)
}

func hasFailed(live *kube.Object) bool {
	if kube.RefTo(live).Is(kube.Jobs) {
		return kube.JobHas(kube.As[batchv1.Job](live), batchv1.JobFailed)
	}
	return kube.RefTo(live).Is(kube.Pods) && kube.Text(live, "status.phase") == string(corev1.PodFailed)
}

// hookBlocker returns the blocker for an old hook. If the object is not ours to delete, it adds a problem and returns nil.
func hookBlocker(d *remedy.Draft, findings *remedy.Findings, h release.Hook, live *kube.Object) *remedy.Blocker {
	b := d.Table.NewBlocker(live)
	b.Unlabelled, b.Row, b.Costs, b.Cause = true, nil, []string{string(b.UID)}, "An earlier run of this hook has left it behind."
	var managers string
	if i := slices.IndexFunc(d.Hints, func(r message.Refusal) bool { return len(r.Managers) > 0 }); i >= 0 && h.Failed() {
		managers = " Its fields are managed by " + strings.Join(d.Hints[i].Managers, " and ") + "."
	}
	switch {
	case !isHookOf(d.Owner, live) || isOtherInstance(live, d.Target.HookObject(h)):
		findings.Problemf("%s has the name of one of the chart's hooks, and is not this release's hook.%s Give one of them another name.", b, managers)
	case !h.RunsOnUpgrade():
		findings.Problemf("Helm cannot create the hook %s because an old one exists. It runs only on an install, and a retry would be an upgrade: "+
			"delete it, and install the release again. %s", b, remedy.HookAdvice)
	case !runs(b.Ref) && (!h.IsDeletedOn("succeeded") || b.HoldsData()) || release.IsKept(live):
		findings.Problemf("Helm cannot create the hook %s %s because an old one exists, and the chart means it to stay.%s %s",
			h.Kind, h.Name, managers, remedy.HookAdvice)
	case !isSafeToDelete(b.Ref):
		findings.Problemf("Helm cannot create the hook %s because an old one exists. Only the controller of its kind knows what a delete would destroy, "+
			"so delete it yourself.%s %s", b, managers, remedy.HookAdvice)
	default:
		return b
	}
	return nil
}

// isSafeToDelete reports whether a delete destroys no more than the object and its pods.
func isSafeToDelete(ref kube.Ref) bool {
	return kube.IsBuiltIn(ref.GroupKind().Group) && !ref.HoldsData()
}

// isOtherInstance reports whether a hook belongs to another release, going by the label with which most charts name theirs.
func isOtherInstance(live, want *kube.Object) bool {
	const label = "app.kubernetes.io/instance"
	is, should := live.GetLabels()[label], want.GetLabels()[label]
	return is != "" && should != "" && is != should
}

// isHookOf reports whether an object can be the release's hook. It accepts one without Flux's labels, since most versions of Flux label no hooks.
func isHookOf(owner kube.Owner, live *kube.Object) bool {
	return live.GetAnnotations()[release.HookAnnotation] != "" && len(live.GetOwnerReferences()) == 0 &&
		(owner.Owns(live) || live.GetLabels()[kube.NameLabel] == "")
}

func planHook(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	if _, ended, err := PodsOf(ctx, d.Client, b.Live); err != nil {
		return "", err
	} else if !ended {
		b.Advice = "It still runs, and a running hook is never deleted for you. The plan goes ahead once it has ended. " +
			"If it hangs, delete it yourself, and have Flux retry. " + remedy.HookAdvice
		return "", nil
	}
	add(d, b)
	if runs(b.Ref) {
		return "It is deleted, and the end of its log is kept in the snapshot. Helm creates it, and it runs again.", nil
	}
	return "It is deleted, as Helm would have done had the hooks succeeded. Helm creates it again.", nil
}

func hookSteps(work json.RawMessage, _ remedy.Setup) ([]step.Step, error) {
	return remedy.EachItem(work, func(t Target) []step.Step {
		if !isSafeToDelete(t.Ref) {
			return nil
		}
		return t.steps("delete-hook", func(env *step.Env, live *kube.Object) bool { return isHookOf(env.Owner, live) })
	})
}
