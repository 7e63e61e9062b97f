package volume

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

const (
	touchAnnotation = "helm-remediator.dev/nudge"
	touchInterval   = 50 * time.Millisecond
)

// await waits for a claim to reach a phase. The volume controller does not look at a claim when only its volume
// has changed, so the claim is touched until it does.
func await(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim, phase corev1.PersistentVolumeClaimPhase) (step.Result, error) {
	last, touched := claim.Annotations[touchAnnotation]
	if claim.Status.Phase == phase {
		if touched {
			if err := untouch(ctx, env, claim); err != nil {
				return step.Result{}, err
			}
		}
		return step.Skip()
	}
	// Our own annotation triggers another run, so the touches are spaced out.
	if at, err := time.Parse(time.RFC3339Nano, last); err != nil || env.Since(at).Abs() >= touchInterval {
		if err := touch(ctx, env, claim); err != nil {
			return step.Result{}, err
		}
	}
	result, err := step.Wait("claim %s to be %s", claim.Name, phase)
	result.Again = touchInterval
	return result, err
}

func touch(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim) error {
	return setTouch(ctx, env, claim, strconv.Quote(env.Now().UTC().Format(time.RFC3339Nano)))
}

func untouch(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim) error {
	return setTouch(ctx, env, claim, "null")
}

func setTouch(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim, value string) error {
	patch := fmt.Sprintf(`{"metadata":{"uid":%q,"annotations":{%q:%s}}}`, claim.UID, touchAnnotation, value)
	return env.Client.Patch(ctx, claim, client.RawPatch(types.MergePatchType, []byte(patch)))
}

// parkedAfter is longer than a scheduler takes to try a pod again once its claims are bound.
const parkedAfter = 3 * time.Second

// Reschedule has the scheduler look again at a pod whose claims it takes for unbound. It can hear of a claim's binding before its cache
// shows that, and then parks the pod for five minutes, or until one of the pod's claims changes. So one of ours is touched. The pod may be nil.
func (m Move) Reschedule(ctx context.Context, env *step.Env, pod *corev1.Pod, ours ...string) error {
	parked := isParked(env, pod)
	for _, name := range ours {
		claim, err := m.claim(ctx, env, name)
		if err != nil {
			return err
		}
		if claim == nil || claim.Status.Phase != corev1.ClaimBound {
			continue
		}
		// A touch that an earlier look could not take back is removed even if the pod no longer waits.
		_, touched := claim.Annotations[touchAnnotation]
		if !touched && (!parked || pvc.VolumeFor(&pod.Spec, name) == "") {
			continue
		}
		if err := m.CheckOwnership(ctx, env); err != nil {
			return err
		}
		if touched {
			return untouch(ctx, env, claim)
		}
		return cmp.Or(touch(ctx, env, claim), untouch(ctx, env, claim))
	}
	return nil
}

// isParked reports, once in a while, that the scheduler takes the pod's claims for unbound.
func isParked(env *step.Env, pod *corev1.Pod) bool {
	if pod == nil || !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && strings.Contains(c.Message, "unbound immediate PersistentVolumeClaims")
	}) {
		return false
	}
	timer := "parked/" + string(pod.UID)
	if env.Within(timer, parkedAfter) {
		return false
	}
	delete(env.Timers, timer)
	return true
}
