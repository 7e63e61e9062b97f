package merges

import (
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// An outcome is the worst that a merge has done.
type outcome string

const (
	erased    outcome = "claim erased"
	unmounted outcome = "starts empty"
	broken    outcome = "failed"
	stalled   outcome = "stalled, with a plan"
	// leftBehind is for the claim of an application that is gone. Users may want that or not, so either verdict is right.
	leftBehind outcome = "claim left behind"
	applied    outcome = "applied"
	nothing    outcome = "no upgrade"
)

// outcomes are ordered from the worst to the best.
var outcomes = []outcome{erased, unmounted, broken, stalled, leftBehind, applied, nothing}

const falseAllClear = "a false all-clear"

// A judgement compares a report with the states before and after the merge.
type judgement struct {
	report        *report
	before, after state
	// restless is set if each further reconcile changes something.
	restless bool
	// plans are the controller's, by release.
	plans map[string]*v1alpha1.Remediation

	outcome outcome
	events  []string
	// faults are harms that check has not foretold, and alarms are harms that it has foretold in vain.
	faults, alarms []string
}

func (j *judgement) saw(o outcome, format string, args ...any) {
	if slices.Index(outcomes, o) < slices.Index(outcomes, j.outcome) {
		j.outcome = o
	}
	j.events = append(j.events, fmt.Sprintf(format, args...))
}

// expect records a fault unless check has said what it should have.
func (j *judgement) expect(said bool, format string, args ...any) {
	if !said {
		j.faults = append(j.faults, fmt.Sprintf(format, args...))
	}
}

func (j *judgement) isAtLeast(o outcome) bool {
	return slices.Index(outcomes, j.outcome) <= slices.Index(outcomes, o)
}

func (j *judgement) judge() {
	j.outcome = nothing
	j.failures()
	j.claims(j.isAtLeast(stalled))
	j.changes()
	j.outages()
	switch exit := j.report.exit; {
	case exit == 0:
		j.expect(!j.isAtLeast(stalled), falseAllClear)
	case exit == 3 && !j.isAtLeast(stalled), exit == 1 && !j.isAtLeast(broken), exit == 4 && !j.isAtLeast(broken) && j.outcome != leftBehind:
		j.alarms = append(j.alarms, fmt.Sprintf("check exits with %d, and the outcome is: %s", exit, j.outcome))
	}
}

func (j *judgement) failures() {
	if j.restless {
		j.saw(broken, "Flux does not come to an end")
	}
	for _, obj := range all[conditions.Getter](j.after) {
		if !hasFailed(obj) {
			continue
		}
		why := conditions.GetMessage(obj, meta.ReadyCondition)
		switch o := obj.(type) {
		case *helmv2.HelmRelease:
			j.failedRelease(o, why)
		case *kustomizev1.Kustomization:
			j.saw(broken, "%s has failed: %.400s", nameOf(o), why)
			j.expect(entryFor(j.report.Kustomizations, keyOf(o)).warns() || j.isNoFirstFailure(o), "check has not foretold that %s fails", nameOf(o))
		default:
			j.saw(broken, "%s has failed: %.400s", nameOf(o), why)
		}
	}
	for _, pod := range all[*corev1.Pod](j.after) {
		if j.after.cannotStart(pod) {
			j.saw(broken, "%s lacks its claim", nameOf(pod))
		}
	}
}

// isNoFirstFailure reports whether a Kustomization only waits for one that has failed.
func (j *judgement) isNoFirstFailure(k *kustomizev1.Kustomization) bool {
	return slices.ContainsFunc(k.Spec.DependsOn, func(ref meta.DependencyReference) bool {
		other := find[*kustomizev1.Kustomization](j.after, k.Namespace, ref.Name)
		return other != nil && hasFailed(other)
	})
}

func (j *judgement) failedRelease(hr *helmv2.HelmRelease, why string) {
	said, plan := entryFor(j.report.Releases, keyOf(hr)), j.plans[keyOf(hr)]
	if conditions.IsFalse(hr, helmv2.ReleasedCondition) {
		why = conditions.GetMessage(hr, helmv2.ReleasedCondition)
	}
	j.expect(said.warns(), "check has not foretold that %s fails", nameOf(hr))
	if plan == nil || plan.Status.Phase == v1alpha1.PhaseBlocked {
		j.saw(broken, "%s has failed, and no plan can repair it: %.400s", nameOf(hr), why)
		j.expect(said.Verdict != "Repairable", "check has promised a repair of %s", nameOf(hr))
		return
	}
	j.saw(stalled, "%s has the plan %s (%s): %.400s", nameOf(hr), plan.Status.PlanID, plan.Status.Remedies, why)
	if said.Verdict != "Repairable" {
		return
	}
	// The ID of a new release's plan depends on a UID that check cannot know.
	j.expect(said.PlanID == plan.Status.PlanID || said.New && said.PlanID == "", "check has given %s the plan ID %q", nameOf(hr), said.PlanID)
	if plan.Status.WaitReason == v1alpha1.WaitWindowClosed {
		j.saw(stalled, "the plan waits for its window")
		j.expect(strings.Contains(said.Waits, windowDay), "check has not said when %s is repaired", nameOf(hr))
	}
}

// claims looks at the data. If something has also failed, its verdict may determine the exit code.
func (j *judgement) claims(failed bool) {
	for _, old := range all[*corev1.PersistentVolumeClaim](j.before) {
		named, exit := names(j.report.text, keyOf(old)), j.report.exit
		claim, users := find[*corev1.PersistentVolumeClaim](j.after, old.Namespace, old.Name), j.before.podsOn(old)
		switch {
		// Each class erases the volume of a deleted claim, as soon as no pod holds it.
		case claim == nil || claim.UID != old.UID || claim.DeletionTimestamp != nil:
			j.saw(erased, "%s is erased", nameOf(old))
			j.expect(named && (exit == 4 || exit == 1 && failed), "check has not foretold, with exit code 4, that %s is erased", nameOf(old))
		case len(users) == 0 || len(j.after.podsOn(claim)) > 0 || j.isScaledDown(old, users[0]):
		case slices.ContainsFunc(all[*corev1.Pod](j.after), func(pod *corev1.Pod) bool { return pod.Labels["app"] == users[0].Labels["app"] }):
			j.saw(unmounted, "the application runs without %s", nameOf(old))
			j.expect(named && (exit == 4 || exit != 0 && failed), "check has not foretold that nothing mounts %s", nameOf(old))
		default:
			j.saw(leftBehind, "%s has outlived its application", nameOf(old))
		}
	}
}

// isScaledDown reports whether a pod's StatefulSet would mount the claim again if it had more replicas.
func (j *judgement) isScaledDown(claim *corev1.PersistentVolumeClaim, pod *corev1.Pod) bool {
	set := find[*appsv1.StatefulSet](j.after, pod.Namespace, pod.Labels["release"])
	return set != nil && set.Spec.VolumeClaimTemplates[0].Name+"-"+pod.Name == claim.Name
}

func (j *judgement) changes() {
	// Where check cannot build or render, it cannot know what lies below.
	complete := j.report.exit == 0 || j.report.exit == 3
	for _, old := range all[*helmv2.HelmRelease](j.before) {
		said := entryFor(j.report.Releases, keyOf(old))
		switch hr := find[*helmv2.HelmRelease](j.after, old.Namespace, old.Name); {
		case hr == nil:
			j.saw(applied, "%s is removed", nameOf(old))
			j.expect(said.Removed || !complete, "check has not said that %s is removed", nameOf(old))
		case hr.UID != old.UID:
			j.saw(applied, "%s is made anew", nameOf(old))
		case releasedOf(hr) != releasedOf(old):
			j.saw(applied, "%s is upgraded, to %.80s", nameOf(old), releasedOf(hr))
			j.expect(!said.Unchanged && (said.Verdict != "" || !complete), "check has said that %s is unchanged", nameOf(old))
		}
	}
	for _, hr := range all[*helmv2.HelmRelease](j.after) {
		if find[*helmv2.HelmRelease](j.before, hr.Namespace, hr.Name) == nil {
			j.saw(applied, "%s is new", nameOf(hr))
			j.expect(entryFor(j.report.Releases, keyOf(hr)).New || !complete, "check has not said that %s is new", nameOf(hr))
		}
	}
	for _, old := range all[*kustomizev1.Kustomization](j.before) {
		said := entryFor(j.report.Kustomizations, keyOf(old))
		if k := find[*kustomizev1.Kustomization](j.after, old.Namespace, old.Name); k == nil {
			j.expect(said.Removed || !complete, "check has not said that %s is removed", nameOf(old))
		} else {
			j.expect(!said.Unchanged || builtOf(k) == builtOf(old), "check has said that %s is unchanged", nameOf(old))
		}
	}
}

// outages finds the Services that a stalled upgrade has cut off from their pods.
func (j *judgement) outages() {
	for _, service := range all[*corev1.Service](j.after) {
		release := service.Labels["helm.toolkit.fluxcd.io/namespace"] + "/" + service.Labels["helm.toolkit.fluxcd.io/name"]
		said := entryFor(j.report.Releases, release)
		if said.Verdict != "Repairable" || slices.ContainsFunc(all[*corev1.Pod](j.after), func(pod *corev1.Pod) bool {
			return pod.Namespace == service.Namespace && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels))
		}) {
			continue
		}
		j.saw(stalled, "%s has no endpoints", nameOf(service))
		j.expect(strings.Contains(strings.Join(said.Outages, " "), service.Name), "check has not foretold the outage of %s", nameOf(service))
	}
}
