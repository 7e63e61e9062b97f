package standin

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// FluxNamespace has the stand-in for helm-controller's Deployment.
const FluxNamespace = "flux-system"

// FlagsLabel takes a release away from that Deployment, so that a test can give it one with other flags.
const FlagsLabel = "e2e.helm-remediator.dev/flags"

// Deployment is a stand-in for one of helm-controller's. It runs no pod, and only the program under test reads its flags.
func Deployment(namespace, name string, args ...string) *appsv1.Deployment {
	pods := map[string]string{"app": name}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app.kubernetes.io/component": fieldManager}},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: pods},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: pods},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "manager", Image: "stand-in", Args: args}}},
			},
		},
	}
}

// Shard is such a Deployment for the releases whose FlagsLabel has this value.
func Shard(value string, args ...string) *appsv1.Deployment {
	return Deployment(FluxNamespace, fieldManager+"-"+value, append(args, "--watch-label-selector="+FlagsLabel+"="+value)...)
}

// Declare creates the Deployment for all other releases. It has none of the flags that are followed.
func Declare(ctx context.Context, c client.Client) error {
	if err := c.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: FluxNamespace}}); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	return client.IgnoreAlreadyExists(c.Create(ctx, Deployment(FluxNamespace, fieldManager, "--watch-label-selector=!"+FlagsLabel)))
}
