package object

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// staleContents warns that a kubelet stops watching an immutable object, and keeps its copy until no pod refers to it.
const staleContents = "If it is immutable, a restart is not enough: a node keeps the old contents, for new pods too, " +
	"until every pod there that uses it has stopped. A new name in the chart avoids that."

// unseal creates the object as a mutable one and leaves it to Helm to make it immutable, since the retry may render other random values.
func unseal(repaired, _ *kube.Object, change *replace.Change) {
	kube.Unset(repaired, "immutable")
	if slices.Contains(change.Fields, "type") {
		// A Secret's type requires certain keys, so the chart's keys are added.
		data := map[string]any{}
		for _, source := range []*kube.Object{repaired, change.Target} {
			keys, _ := kube.Value(source, "data").(map[string]any)
			maps.Copy(data, keys)
		}
		kube.Set(repaired, "data", data)
	}
}

// contentsImpact lists the pods that will go on seeing a ConfigMap's or a Secret's old contents.
func contentsImpact(namesOf func(*corev1.PodSpec) []string) impact {
	return func(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
		if kube.Value(b.Live, "immutable") != true {
			return "Running pods keep the old contents in their environment until they restart.", nil
		}
		const stale = "A restart is not enough: a node keeps the old contents, for new pods too, until every pod there that uses it has stopped."
		var pods corev1.PodList
		if err := d.Client.List(ctx, &pods, client.InNamespace(b.Namespace)); kube.IsAnswer(err) {
			return stale + " We may not list those pods.", nil
		} else if err != nil {
			return "", err
		}
		var users []string
		for _, pod := range pods.Items {
			if pod.Spec.NodeName != "" && !kube.PodEnded(&pod) && slices.Contains(namesOf(&pod.Spec), b.Name) {
				users = append(users, pod.Name+" on "+pod.Spec.NodeName)
			}
		}
		if len(users) == 0 {
			return "No running pod uses it.", nil
		}
		return fmt.Sprintf("%s These use it: %s. A new name in the chart avoids that.", stale, kube.Shorten(strings.Join(users, ", "), 500)), nil
	}
}

// sources gathers the places where a pod can name a ConfigMap or a Secret.
type sources struct {
	env       []corev1.EnvVarSource
	envFrom   []corev1.EnvFromSource
	projected []corev1.VolumeProjection
}

func sourcesOf(pod *corev1.PodSpec) (all sources) {
	containers := slices.Concat(pod.InitContainers, pod.Containers)
	for _, c := range pod.EphemeralContainers {
		containers = append(containers, corev1.Container(c.EphemeralContainerCommon))
	}
	for _, c := range containers {
		all.envFrom = append(all.envFrom, c.EnvFrom...)
		for _, variable := range c.Env {
			if variable.ValueFrom != nil {
				all.env = append(all.env, *variable.ValueFrom)
			}
		}
	}
	for _, volume := range pod.Volumes {
		if volume.Projected != nil {
			all.projected = append(all.projected, volume.Projected.Sources...)
		}
	}
	return all
}

// names returns the result of name for each item, which is "" for an item that refers to something else.
func names[T any](items []T, name func(T) string) []string {
	found := make([]string, len(items))
	for i, item := range items {
		found[i] = name(item)
	}
	return found
}

func orZero[T any](p *T) T { return ptr.Deref(p, *new(T)) }

func configMapsOf(pod *corev1.PodSpec) []string {
	all := sourcesOf(pod)
	return slices.Concat(
		names(all.env, func(s corev1.EnvVarSource) string { return orZero(s.ConfigMapKeyRef).Name }),
		names(all.envFrom, func(s corev1.EnvFromSource) string { return orZero(s.ConfigMapRef).Name }),
		names(all.projected, func(s corev1.VolumeProjection) string { return orZero(s.ConfigMap).Name }),
		names(pod.Volumes, func(v corev1.Volume) string { return orZero(v.ConfigMap).Name }))
}

func secretsOf(pod *corev1.PodSpec) []string {
	all := sourcesOf(pod)
	return slices.Concat(
		names(all.env, func(s corev1.EnvVarSource) string { return orZero(s.SecretKeyRef).Name }),
		names(all.envFrom, func(s corev1.EnvFromSource) string { return orZero(s.SecretRef).Name }),
		names(all.projected, func(s corev1.VolumeProjection) string { return orZero(s.Secret).Name }),
		names(pod.Volumes, func(v corev1.Volume) string { return orZero(v.Secret).SecretName }),
		names(pod.Volumes, func(v corev1.Volume) string { return orZero(orZero(v.CSI).NodePublishSecretRef).Name }),
		names(pod.ImagePullSecrets, func(s corev1.LocalObjectReference) string { return s.Name }))
}
