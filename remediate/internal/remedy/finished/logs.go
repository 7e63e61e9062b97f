package finished

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// These limits make the logs fit a snapshot even if they do not compress.
const (
	maxLogs  = 12
	maxLines = 200
	maxBytes = 32 << 10
	// maxRead is generous to allow for long lines, since the server's limit would cut off the end of the log.
	maxRead    = 4 << 20
	logTimeout = 10 * time.Second
)

func withLogs(ctx context.Context, env *step.Env, live *kube.Object, pods []corev1.Pod) []*kube.Object {
	if len(pods) == 0 {
		return []*kube.Object{live}
	}
	return []*kube.Object{live, logsOf(ctx, env, kube.RefTo(live), pods)}
}

// logsOf returns the ends of the pods' logs in the shape of a ConfigMap, which is never created.
// If a log cannot be read, as from a node that is gone, the error is stored in its place.
func logsOf(ctx context.Context, env *step.Env, of kube.Ref, pods []corev1.Pod) *kube.Object {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	data := map[string]any{}
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
			if len(data) == maxLogs {
				break
			}
			tail, err := env.Pods.Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{
				Container: container.Name, TailLines: new(int64(maxLines)), LimitBytes: new(int64(maxRead)),
			}).DoRaw(ctx)
			if err != nil {
				tail = []byte("The log could not be read: " + err.Error())
			}
			data[pod.Name+"."+container.Name] = strings.ToValidUTF8(string(tail[max(0, len(tail)-maxBytes):]), "\uFFFD")
		}
	}
	logs := &kube.Object{Object: map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "data": data}}
	logs.SetNamespace(of.Namespace)
	logs.SetName(of.Name + "-logs")
	return logs
}
