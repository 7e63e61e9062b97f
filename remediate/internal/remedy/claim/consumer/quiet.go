package consumer

import (
	"context"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Stop is one stop of all the workloads that mount some claims of a namespace.
type Stop struct {
	// ID is the ID of the first claim.
	ID        string
	Namespace string
	Claims    []string
	Consumers []Consumer
	Notes     *step.Notes
	// CheckOwnership returns an error unless the claims are the release's.
	CheckOwnership func(context.Context, *step.Env) error
	// RetreatTo is the ID of the step to go back to when something else wants the claims.
	RetreatTo string
	// Restores is set if the claims get a backup's data. Vacant is set if they have no volume until then.
	Restores, Vacant bool
	// KeepsVolume is set if the consumers get one of their volumes back after the stop.
	KeepsVolume bool
	// Renames are the claims whose data gets a new name. Claims has both names.
	Renames []Rename
}

func (s *Stop) String() string { return strings.Join(s.Claims, ", ") }

func (s *Stop) pods(ctx context.Context, env *step.Env) ([]corev1.Pod, error) {
	return pvc.PodsMounting(ctx, env.Client, s.Namespace, s.Claims...)
}

// runningJob names a Job that uses the claims or is about to, or "".
func (s *Stop) runningJob(ctx context.Context, env *step.Env, pods []corev1.Pod) (string, error) {
	// A Job that waits for a claim without a volume would never end, so it does not count.
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return isJobs(&pod) && !kube.PodEnded(&pod) && (!s.Vacant || MayWrite(pod)) }); i >= 0 {
		return metav1.GetControllerOf(&pods[i]).Name, nil
	} else if s.Vacant {
		return "", nil
	}
	// A Job that is between two pods shows only as a Job. Forbidden is ignored, since plans of format 1 did not ask for the right to list Jobs.
	var jobs batchv1.JobList
	if err := env.Client.List(ctx, &jobs, client.InNamespace(s.Namespace)); err != nil && !apierrors.IsForbidden(err) {
		return "", err
	}
	for _, job := range jobs.Items {
		if job.Labels[v1alpha1.RoleLabel] != v1alpha1.RoleMover && kube.JobRunning(&job) && pvc.MountsAny(&job.Spec.Template.Spec, s.Claims) {
			return job.Name, nil
		}
	}
	return "", nil
}

// AwaitJobs lets Jobs end before anything is stopped.
func (s *Stop) AwaitJobs(ctx context.Context, env *step.Env) (step.Result, error) {
	pods, err := s.pods(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	job, err := s.runningJob(ctx, env, pods)
	if job != "" {
		return step.Wait("Job %s to end", job)
	}
	return step.SkipUnless(err)
}

// unlessJobRuns is the last check before a stop. It sends the plan back if a Job has begun to use the claims.
func (s *Stop) unlessJobRuns(ctx context.Context, env *step.Env, pods []corev1.Pod) (step.Result, error) {
	job, err := s.runningJob(ctx, env, pods)
	if job != "" {
		return step.Retreat(s.RetreatTo, "Job %s has begun to use %s", job, s)
	}
	return step.SkipUnless(err)
}

// AwaitSafeToStop keeps the application up while the stop would be in vain, or would take down a second replica.
func (s *Stop) AwaitSafeToStop(ctx context.Context, env *step.Env) (step.Result, error) {
	inventory, err := TakeInventory(ctx, env.Client, s.Namespace)
	if err != nil {
		return step.Result{}, err
	}
	for _, claim := range s.Claims {
		use, err := inventory.UsageOf(claim, env.Owner)
		if err != nil {
			return step.Wait("claim %s to be free to move: %v", claim, err)
		}
		for _, consumer := range use.Consumers {
			if !slices.ContainsFunc(s.Consumers, func(planned Consumer) bool { return planned.Ref == consumer.Ref && planned.ByHand == consumer.ByHand }) ||
				consumer.Orphan && !slices.Contains(s.Consumers, consumer) {
				if consumer.Is(kube.ReplicaSets) {
					return step.Wait("%s, which uses %s, to be adopted by its Deployment", consumer, claim)
				}
				return step.Result{}, step.Failf("%s has begun to use %s, or has changed, since the plan was made", consumer, claim)
			}
		}
	}
	for _, w := range inventory.workloads {
		if set, ok := w.Object.(*appsv1.StatefulSet); ok && slices.Contains(s.Consumers, Consumer{Ref: w.ref, Orphan: true}) {
			if result, err := s.awaitSettled(ctx, env, set); !result.Done {
				return result, err
			}
		}
	}
	return s.unlessJobRuns(ctx, env, pvc.Mounting(inventory.pods, s.Claims))
}

// AwaitStopped waits until no pod can write. A consumer that has been started again is stopped again.
// Any other pod would keep the application down for as long as it runs, so the plan goes back and tries later.
func (s *Stop) AwaitStopped(ctx context.Context, env *step.Env) (step.Result, error) {
	pods, err := s.pods(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	return s.awaitStopped(ctx, env, pods, s.RetreatTo)
}

// KillTime is longer than the two seconds that a kubelet gives any container to end.
const KillTime = 5 * time.Second

// killTimer names the timer that runs from when the consumers' pods were first found gone. Code that sees such a pod resets it.
func (s *Stop) killTimer() string { return "killed/" + s.ID }

// AwaitKilled gives the kubelet time to kill the containers of pods that had no grace period. Nothing in the API shows when it is done.
func (s *Stop) AwaitKilled(_ context.Context, env *step.Env) (step.Result, error) {
	for _, c := range s.Consumers {
		if s.Of(c).note.Abrupt && env.Within(s.killTimer(), KillTime) {
			result := step.Waiting("the containers of %s to be killed: its pods have no grace period", c)
			result.Again, result.Progressed = KillTime/10, env.Late
			return result, nil
		}
	}
	return step.Skip()
}

func (s *Stop) awaitStopped(ctx context.Context, env *step.Env, pods []corev1.Pod, later string) (step.Result, error) {
	writers := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !MayWrite(pod) })
	if len(writers) == 0 {
		return step.Skip()
	}
	delete(env.Timers, s.killTimer())
	for _, pod := range writers {
		if pod.DeletionTimestamp == nil && !slices.ContainsFunc(s.Consumers, func(c Consumer) bool { return !c.ByHand && c.made(&pod) }) {
			if owner := metav1.GetControllerOf(&pod); owner != nil {
				return step.Retreat(later, "%s %s has begun to use %s", owner.Kind, owner.Name, s)
			}
			return step.Retreat(later, "pod %s has begun to use %s", pod.Name, s)
		}
	}
	for _, c := range s.Consumers {
		if slices.ContainsFunc(writers, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil && c.made(&pod) }) && !c.ByHand {
			if _, err := s.Of(c).stop(ctx, env, pods); err != nil {
				return step.Result{}, err
			}
		}
	}
	return awaitLast(writers)
}

// awaitLast waits for the pod whose grace period ends last.
func awaitLast(pods []corev1.Pod) (step.Result, error) {
	last := slices.MaxFunc(pods, func(a, b corev1.Pod) int {
		return ptr.Deref(a.DeletionTimestamp, metav1.Time{}).Compare(ptr.Deref(b.DeletionTimestamp, metav1.Time{}).Time)
	})
	return step.WaitForPod(&last, "pod %s to stop", last.Name)
}

// Clear deletes the pods that have ended, since a claim cannot be deleted while any scheduled pod names it.
// It runs after the last copy, so a pod that may have written sends the plan back to the step with the ID anew.
func (s *Stop) Clear(ctx context.Context, env *step.Env, anew string) (step.Result, error) {
	if err := s.CheckOwnership(ctx, env); err != nil {
		return step.Result{}, err
	}
	pods, err := s.pods(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if result, err := s.awaitStopped(ctx, env, pods, anew); !result.Done {
		return result, err
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil {
			env.Emit(ctx, event.Normal(v1alpha1.ReasonCleanedUp,
				"Deleting the finished pod %s, which still holds a claim", pod.Name).For("pod/"+string(pod.UID)))
			if err := kube.Delete(ctx, env.Client, &pod); err != nil {
				return step.Result{}, err
			}
		} else if !s.KeepsVolume && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0 {
			// Its containers have ended, and the application need not wait while the kubelet unmounts a volume that it will not use again.
			if err := kube.Hasten(ctx, env.Client, &pod, 0); err != nil {
				return step.Result{}, err
			}
		}
	}
	if len(pods) > 0 {
		return step.Wait("pod %s to go", pods[0].Name)
	}
	return step.Skip()
}
