package volume

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/step"
)

const (
	touchAnnotation = "helm-remediator.dev/nudge"
	touchInterval   = 50 * time.Millisecond
)

// await waits for a claim to reach a phase. The volume controller does not look at a claim when only its volume
// has changed, so the claim is touched until it does.
func await(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim, phase corev1.PersistentVolumeClaimPhase) (step.Result, error) {
	annotate := func(value string) error {
		patch := fmt.Sprintf(`{"metadata":{"uid":%q,"annotations":{%q:%s}}}`, claim.UID, touchAnnotation, value)
		return env.Client.Patch(ctx, claim, client.RawPatch(types.MergePatchType, []byte(patch)))
	}
	last, touched := claim.Annotations[touchAnnotation]
	if claim.Status.Phase == phase {
		if touched {
			if err := annotate("null"); err != nil {
				return step.Result{}, err
			}
		}
		return step.Skip()
	}
	// Our own annotation triggers another run, so the touches are spaced out.
	if at, err := time.Parse(time.RFC3339Nano, last); err != nil || env.Since(at).Abs() >= touchInterval {
		if err := annotate(`"` + env.Now().UTC().Format(time.RFC3339Nano) + `"`); err != nil {
			return step.Result{}, err
		}
	}
	result, err := step.Wait("claim %s to be %s", claim.Name, phase)
	result.Again = touchInterval
	return result, err
}
