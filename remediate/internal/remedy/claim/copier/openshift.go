package copier

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

const (
	// sccAnnotation is on each pod that OpenShift has admitted.
	sccAnnotation = "openshift.io/scc"
	// sccWords are in OpenShift's refusal of a pod, and in ours.
	sccWords = "security context constraint"
)

func isRefusedByOpenShift(err error) bool {
	return step.IsFinal(err) && strings.Contains(err.Error(), sccWords)
}

// reviewAccount asks OpenShift whether a pod's service account may run it. A dry run also counts our own constraints, which
// the Job controller does not have. An identity that may not ask rarely has any, and the first mover would show it.
func reviewAccount(ctx context.Context, c client.Client, pod *corev1.Pod, account string) error {
	spec, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&pod.Spec)
	if err != nil {
		return err
	}
	review := &kube.Object{Object: map[string]any{
		"apiVersion": "security.openshift.io/v1", "kind": "PodSecurityPolicyReview", "metadata": map[string]any{"namespace": pod.Namespace},
		"spec": map[string]any{"template": map[string]any{"spec": spec}, "serviceAccountNames": []any{account}},
	}}
	if err := c.Create(ctx, review, client.DryRunAll); step.IsFinal(err) || meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	// The list may also hold the constraints that have refused the pod.
	answers, _, _ := unstructured.NestedSlice(review.Object, "status", "allowedServiceAccounts")
	if slices.ContainsFunc(answers, func(answer any) bool {
		fields, _ := answer.(map[string]any)
		return fields["allowedBy"] != nil
	}) {
		return nil
	}
	return step.Failf("no %s lets service account %s run it, see docs/hardened.md", sccWords, account)
}
