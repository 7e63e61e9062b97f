package cause

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/runtime/conditions"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/listing"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// LookTime bounds how long one release's look takes a worker.
const LookTime = 20 * time.Second

// MayStandStill reports whether a release's last attempt has failed, and nothing else keeps Flux from another.
// After an uninstall, a retry would be an install, for which no plan is made.
func MayStandStill(hr *helmv2.HelmRelease) bool {
	hr = flux.Unheld(hr)
	return flux.IsRefused(hr) && !flux.IsDrifted(hr) && hr.DeletionTimestamp == nil && flux.NotCurrent(hr) == "" &&
		!conditions.HasAnyReason(hr, helmv2.RemediatedCondition, helmv2.UninstallSucceededReason, helmv2.UninstallFailedReason)
}

// Surveyor makes the look by which the planner finds a release's standstill.
type Surveyor struct {
	Release *helmv2.HelmRelease
	// Holding is set for the look of a running plan, which sees through its own hold.
	Holding bool
	Share   listing.Share
	// Found is what Find has returned in the last survey, or nil.
	Found *Diagnosis
}

// Survey is for remediate.Upgrade.
func (s *Surveyor) Survey(ctx context.Context, request remediate.Request) (remediate.Standstill, error) {
	// A plan that has given up may have left a claim missing. That would pass for a cure, and the retry would start the application empty.
	abandoned := flux.IsHeld(s.Release) && !s.Holding
	if abandoned || !MayStandStill(s.Release) {
		return remediate.Standstill{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, LookTime)
	defer cancel()
	s.Found = Find(ctx, Request{
		Release: flux.Unheld(s.Release), Cluster: request.Cluster.Client, ActsAsFlux: request.ActsAsFlux, Uninstall: request.Uninstall.AfterUpgrade,
		Planning: &request, Storage: request.Storage, Share: s.Share, Now: time.Now(),
	})
	if len(s.Found.Unseen) > 0 {
		return s.Found.Standstill, fmt.Errorf("%w. %s", remediate.ErrUnseen, s.Found.Unseen[0])
	}
	return s.Found.Standstill, nil
}

// standstill says what a remedy could do about the causes. It asks for more certainty than advice to a person does.
func (f *facts) standstill(causes []Cause) remediate.Standstill {
	if f.attempt == nil || len(f.unseen) > 0 || !MayStandStill(f.hr) {
		return remediate.Standstill{}
	}
	found := remediate.Standstill{
		Revision: f.attempt.Attempt.Revision, Inputs: flux.AttemptedInputs(f.hr), Underway: f.isUnderWay(), Applied: f.isApplied(),
	}
	switch {
	case causes[0].Reason == Passed:
		found.Passed = kube.Sentences(causes[0].Message, f.cleared)
	case f.isUnderWay(), f.endedInWait() && !flux.IsAttempting(f.hr):
		for _, s := range f.suspects {
			found.Pods = append(found.Pods, s.stuckPods()...)
		}
		for _, c := range causes {
			if c.Reason != Progressing && c.Reason != AbandonedPod {
				found.Others = append(found.Others, c.Message)
			}
		}
	}
	return found
}

// isApplied reports whether Helm has applied all of the attempt's objects, and Flux has left them in place.
func (f *facts) isApplied() bool {
	return !f.undone && (f.endedInWait() || strings.Contains(f.failure, "post-upgrade hooks failed"))
}

// stuckPods returns a StatefulSet's pods that are not Ready, provided that deleting them is all that the set needs.
func (s *suspect) stuckPods() (pods []client.ObjectKey) {
	if s.topic != aboutObject || s.hook != nil || len(s.parts) >= maxPods || s.first(aboutObject) != nil {
		return nil
	}
	for _, part := range s.parts {
		if part.recalled {
			continue
		}
		if part.topic != aboutPod || abandonedPod(part) == nil || part.mayBeStarting() || !part.isMendedByAttempt() {
			return nil
		}
		pods = append(pods, client.ObjectKeyFromObject(part.pod))
	}
	// A set creates no pod while a lower one is not Ready.
	slices.SortFunc(pods, func(a, b client.ObjectKey) int { return kube.Ordinal(a.Name) - kube.Ordinal(b.Name) })
	return pods
}

// mayBeStarting reports whether a pod runs, and has had less time than Flux would give it. A database may be in the middle of its recovery.
func (s *suspect) mayBeStarting() bool {
	return (s.own.Reason == ProbeFailing || s.own.Reason == StillRunning) && s.now.Sub(s.condition(corev1.PodReady).LastTransitionTime.Time) < s.timeout()
}

// isMendedByAttempt reports whether the attempt's own template does away with a pod's fault. After a rollback, and early in
// an attempt, the set has another template, and the attempt may well be the one that has made the pod.
func (s *suspect) isMendedByAttempt() bool {
	if !s.undone && !s.isUnderWay() {
		return true
	}
	template := kube.Decode[corev1.PodTemplateSpec](kube.Value(s.top().object.Want, "spec.template"))
	differs := slices.Contains([]Reason{MissingReference, OutOfMemory, Unschedulable}, s.own.Reason)
	for key, value := range template.Annotations {
		differs = differs || s.pod.Annotations[key] != value
	}
	for _, containers := range [][]corev1.Container{template.Spec.InitContainers, template.Spec.Containers} {
		for i, c := range containers {
			was := specOf(&s.pod.Spec, c.Name)
			differs = differs || c.Image != was.Image || !slices.Equal(c.Command, was.Command) || !slices.Equal(c.Args, was.Args) ||
				slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.ValueFrom == nil && !slices.Contains(was.Env, v) })
			if c.ImagePullPolicy == "" {
				// A manifest lacks the API server's defaults.
				containers[i].ImagePullPolicy = was.ImagePullPolicy
			}
		}
	}
	return differs && !outlasts(s, template)
}
