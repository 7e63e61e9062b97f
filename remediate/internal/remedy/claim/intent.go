package claim

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// driftAdvice returns advice if the claim has been changed outside the chart and the chart has not caught up, or else "".
func driftAdvice(b *remedy.Blocker, live *corev1.PersistentVolumeClaim) string {
	size := func(claim *kube.Object) int64 {
		return kube.As[corev1.PersistentVolumeClaim](claim).Spec.Resources.Requests.Storage().Value()
	}
	has := live.Spec.Resources.Requests.Storage()
	switch grown := b.Deployed == nil || size(b.Deployed) < has.Value(); {
	case live.Spec.VolumeName == "":
	case grown && slices.Contains(b.Fields, sizeField) && size(b.Target) < has.Value():
		return fmt.Sprintf("It has grown to %s outside the chart, and such a claim is never shrunk. Set its size to %[1]s in the chart's values.", has)
	case len(b.Drifted) > 0:
		return fmt.Sprintf("The claim was changed outside the chart, and no data is moved to undo such a change. Set %s in the chart's values as the claim has it: %s.",
			strings.Join(b.Drifted, ", "), kube.DescribeClaim(live))
	}
	return ""
}

// A provisioner names a volume after its claim's UID, which no template could work out.
var generatedName = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// isLookedUp reports whether the chart has read a claim's volumeName from the cluster, as it will again at the retry.
func isLookedUp(target *release.Target, claim *kube.Object) bool {
	uid := generatedName.FindString(kube.Text(claim, "spec.volumeName"))
	return uid != "" && !target.Mentions(uid)
}

func lookUpVolume(target *release.Target, want, live *kube.Object) {
	if !kube.Same(want, live, "spec.volumeName") && kube.Value(live, "spec.volumeName") != nil && isLookedUp(target, want) {
		kube.Take(want, live, "spec.volumeName")
	}
}
