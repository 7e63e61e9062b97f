package consumer

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

const revisionAnnotation = "deployment.kubernetes.io/revision"

// brokenRollout says why a Deployment's new pods do not start while only its old ones serve, or returns "". After a stop, it would have
// only the new ones. A pod that is still being created does not count, since it may just be waiting for the old pod's volume.
func (inv *Inventory) brokenRollout(d *appsv1.Deployment) (reason string) {
	oldServes := false
	for _, pod := range inv.pods {
		top, _ := inv.top(&pod)
		if top == nil || top.GetUID() != d.UID {
			continue
		}
		isNew := inv.byUID(metav1.GetControllerOf(&pod).UID).GetAnnotations()[revisionAnnotation] == d.Annotations[revisionAnnotation]
		if isNew && kube.PodReady(&pod) {
			return ""
		}
		oldServes = oldServes || kube.PodReady(&pod)
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			switch waiting := container.State.Waiting; {
			case !isNew:
			case waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing":
				reason = waiting.Reason
			case reason == "" && !container.Ready && container.RestartCount > 0:
				reason = "CrashLoopBackOff"
			}
		}
	}
	if !oldServes {
		return ""
	}
	return reason
}
