package consumer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Stopping is one consumer's part in a stop.
type Stopping struct {
	Consumer
	all  *Stop
	note *note
}

type note struct {
	// Replicas is the size to restore. For a CronJob, Suspended is the value to restore instead.
	Replicas  *int64 `json:"replicas,omitempty"`
	Suspended *bool  `json:"suspended,omitempty"`
	// Serving is set if only the old pods of a rollout were ready.
	Serving *serving `json:"serving,omitempty"`
	// Stopped is set from just before the stop until the start.
	Stopped bool `json:"stopped,omitempty"`
	// DriftDisabled is set while we have taken the consumer out of another release's drift correction.
	DriftDisabled bool `json:"shielded,omitempty"`
	// Ignored is set while we have told the consumer's Kustomization to ignore it.
	Ignored bool `json:"ignored,omitempty"`
	// Abrupt is set if the consumer's pods have no grace period, and so leave the API before their containers have ended.
	Abrupt bool `json:"abrupt,omitempty"`
	// Stops counts the writes that have stopped the consumer since we last started it.
	Stops int `json:"stops,omitempty"`
	// Asked counts how often the user has been asked to stop the consumer.
	Asked int `json:"asked,omitempty"`
	// UserStops is set from when the user has had to stop the consumer until it runs again.
	UserStops bool `json:"userStops,omitempty"`
	// DownSince is set until the downtime has been counted. If the consumer WasReady, that is when it is Ready again.
	DownSince time.Time `json:"downSince,omitzero"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	// StoppedAt is when the present stop took the consumer down. DownSince may be older, if it was never Ready in between.
	StoppedAt time.Time `json:"stoppedAt,omitzero"`
	WasReady  bool      `json:"wasReady,omitempty"`
}

// Of returns a consumer's part in the stop.
func (s *Stop) Of(c Consumer) Stopping {
	return Stopping{c, s, step.Note[note](s.Notes, "consumer/"+c.ID()+"/"+s.ID)}
}

// Key names the consumer together with the claims, since a StatefulSet is stopped once for each replica.
func (s Stopping) Key() string { return s.String() + " for " + s.all.String() }

// stopField returns the field by which the consumer is stopped, and the value that stops it.
func (s Stopping) stopField() (path string, off any) {
	switch {
	case s.Suspends():
		return "spec.suspend", true
	case s.Is(kube.DaemonSets):
		return "spec.template.spec.nodeSelector." + v1alpha1.StoppedSelector, "true"
	}
	return "spec.replicas", int64(0)
}

// before returns the value that the stopField had before the stop.
func (s Stopping) before() any {
	switch {
	case s.Suspends():
		return ptr.Deref(s.note.Suspended, false)
	case s.Is(kube.DaemonSets):
		return nil
	}
	return ptr.Deref(s.note.Replicas, 0)
}

// get returns the consumer, provided that it is the release's, or uses a claim that is.
func (s Stopping) get(ctx context.Context, env *step.Env, pods []corev1.Pod) (*kube.Object, error) {
	live, err := s.Get(ctx, env.Client)
	if live == nil || env.Owner.Owns(live) {
		return live, err
	}
	if err := s.all.CheckOwnership(ctx, env); err != nil {
		return nil, err
	}
	// In a rollout that is stuck, only the old pods may mount the claim.
	if s.note.Stopped || s.uses(live, s.all.Claims...) || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return s.made(&pod) }) {
		return live, nil
	}
	return nil, nil
}

// uses reports whether the consumer's pods would mount one of the claims.
func (c Consumer) uses(live *kube.Object, claims ...string) bool {
	if c.Suspends() {
		return pvc.MountsAny(&kube.As[batchv1.CronJob](live).Spec.JobTemplate.Spec.Template.Spec, claims)
	}
	// The other kinds keep their pod template in the same place.
	set := kube.As[appsv1.StatefulSet](live)
	return pvc.MountsAny(&set.Spec.Template.Spec, claims) || slices.ContainsFunc(claims, func(claim string) bool {
		_, ok := kube.TemplateOf(set, claim)
		return ok
	})
}

// Stop stops the consumer, unless a Job has begun to use the claims.
func (s Stopping) Stop(ctx context.Context, env *step.Env) (step.Result, error) {
	pods, err := s.all.pods(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if !s.note.Stopped && !s.Suspends() {
		if result, err := s.all.unlessJobRuns(ctx, env, pods); !result.Done {
			return result, err
		}
	}
	stopped := s.note.Stopped
	result, err := s.stop(ctx, env, pods)
	if !stopped && step.IsFinal(err) {
		// The stop was refused, so there is nothing to start and no downtime.
		s.note.Stopped, s.note.DownSince, s.note.StoppedAt = false, time.Time{}, time.Time{}
	}
	return result, err
}

// NothingStopped reports that the consumer has not been stopped.
func (s Stopping) NothingStopped() bool { return !s.note.Stopped }

// maxStops bounds how often a consumer is stopped again. Against an autoscaler, each new pod's grace period would extend the time limit for ever.
const maxStops = 4

// stopBy makes the write that stops a running consumer.
func (s Stopping) stopBy(write func() error) error {
	if s.note.Stops >= maxStops {
		return step.Failf("something has started %s again %d times in the stop", s, s.note.Stops)
	}
	err := write()
	if err == nil {
		s.note.Stops++
	}
	return err
}

func (s Stopping) stop(ctx context.Context, env *step.Env, pods []corev1.Pod) (step.Result, error) {
	if err := s.all.CheckOwnership(ctx, env); err != nil {
		return step.Result{}, err
	}
	if s.Orphan {
		return s.orphanDelete(ctx, env, pods)
	}
	live, err := s.get(ctx, env, pods)
	if live == nil {
		return step.SkipUnless(err)
	}
	path, off := s.stopField()
	running := kube.Value(live, path) != off
	if !running && !s.note.Stopped {
		if plan, err := s.stoppedByAnother(ctx, env, live); err != nil {
			return step.Result{}, err
		} else if plan != "" {
			return step.Wait("plan %s to start %s again", plan, s)
		}
	}
	if running && !s.note.Stopped {
		if result, err := s.hide(ctx, env, live); !result.Done {
			return result, err
		}
	}
	// If somebody has started the consumer again, their size is the one to restore.
	if running || !s.note.Stopped {
		if err := s.remember(ctx, env, live, pods); err != nil {
			return step.Result{}, err
		}
	}
	if running {
		if err := s.setOptOuts(ctx, env, live, true); err != nil {
			return step.Result{}, err
		}
		if err := s.stopBy(func() error { return s.set(ctx, env, live, off) }); err != nil {
			return step.Result{}, err
		}
	}
	switch {
	case s.Suspends():
		return step.Done("Suspended %s", s)
	case s.Is(kube.DaemonSets):
		return step.Done("Stopped %s, with the node selector %s", s, v1alpha1.StoppedSelector)
	}
	return step.Done("Scaled %s from %d to 0", s, ptr.Deref(s.note.Replicas, 0))
}

// stoppedByAnother names another plan that is moving a claim of this stopped consumer, or returns "".
// That plan's lock should have kept us away, but locks can be deleted, and plans of format 1 take none.
func (s Stopping) stoppedByAnother(ctx context.Context, env *step.Env, live *kube.Object) (string, error) {
	var staging corev1.PersistentVolumeClaimList
	if err := env.Client.List(ctx, &staging, client.InNamespace(s.Namespace),
		client.MatchingLabels{v1alpha1.RoleLabel: v1alpha1.RoleStaging}); err != nil && !apierrors.IsForbidden(err) {
		return "", err
	}
	for _, claim := range staging.Items {
		if plan := claim.Labels[v1alpha1.PlanLabel]; plan != env.Status.PlanID && s.uses(live, claim.Annotations[v1alpha1.ClaimAnnotation]) {
			return plan, nil
		}
	}
	return "", nil
}

// remember stores how to restore the consumer, before it is changed.
func (s Stopping) remember(ctx context.Context, env *step.Env, live *kube.Object, pods []corev1.Pod) error {
	path, _ := s.stopField()
	if !s.Orphan {
		// The size is also stored as a snapshot, because that outlives the Remediation and its notes.
		size := &kube.Object{}
		size.SetGroupVersionKind(s.GroupVersionKind())
		kube.Take(size, live, "metadata.namespace", "metadata.name", path)
		if err := env.PutSnapshot(ctx, "Size of "+s.String(), []*kube.Object{size}); err != nil {
			return err
		}
	}
	s.note.Stopped, s.note.StartedAt = true, time.Time{}
	s.noteAbrupt(env, &kube.As[appsv1.StatefulSet](live).Spec.Template.Spec, pods)
	s.noteOptOuts(env, live)
	if s.Suspends() {
		s.note.Suspended = new(kube.Value(live, path) == true)
		return env.Save(ctx)
	}
	replicas, _ := kube.Value(live, path).(int64)
	s.note.Replicas, s.note.Serving = &replicas, cmp.Or(s.servingIn(live, pods), s.note.Serving)
	runs := replicas > 0 || s.Is(kube.DaemonSets)
	if runs && s.note.StoppedAt.IsZero() {
		s.note.StoppedAt = env.Now()
	}
	if runs && s.note.DownSince.IsZero() {
		_, s.note.WasReady = s.firstReady(pods)
		s.note.DownSince = env.Now()
	}
	return env.Save(ctx)
}

// noteAbrupt records whether a consumer that is about to be stopped has pods with no grace period.
// Its template, if known, covers the pods that we will not see.
func (s Stopping) noteAbrupt(env *step.Env, template *corev1.PodSpec, pods []corev1.Pod) {
	s.note.Abrupt = s.note.Abrupt || IsAbrupt(template) || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return s.made(&pod) && IsAbrupt(&pod.Spec) })
	delete(env.Timers, s.all.killTimer())
}

// IsAbrupt reports whether pods have no grace period. The spec may be nil.
func IsAbrupt(pod *corev1.PodSpec) bool {
	return pod != nil && ptr.Deref(pod.TerminationGracePeriodSeconds, 1) == 0
}

// set writes the stopField. It scales through the subresource, since policies may refuse low replica counts on the workload itself.
func (s Stopping) set(ctx context.Context, env *step.Env, live *kube.Object, value any) error {
	path, _ := s.stopField()
	if s.Suspends() || s.Is(kube.DaemonSets) || kube.Value(live, path) == value {
		return kube.Patch(ctx, env.Client, live, func() { kube.Set(live, path, value) })
	}
	answer := &kube.Object{}
	answer.SetGroupVersionKind(autoscalingv1.SchemeGroupVersion.WithKind("Scale"))
	patch := fmt.Sprintf(`{"metadata":{"resourceVersion":%q},"spec":{"replicas":%d}}`, live.GetResourceVersion(), value)
	return env.Client.SubResource("scale").Patch(ctx, live, client.RawPatch(types.MergePatchType, []byte(patch)),
		client.WithSubResourceBody(answer))
}
