package service

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// GuardingWebhook names a webhook that is reached through a Service, and without which that Service cannot be created.
// The controller may always list webhooks. A person who runs the command plan without that right is not told.
func GuardingWebhook(ctx context.Context, d *remedy.Draft, service *remedy.Blocker) (string, error) {
	for _, kind := range []string{"ValidatingWebhookConfigurationList", "MutatingWebhookConfigurationList"} {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind(kind))
		if err := d.Own.List(ctx, list); err != nil && !apierrors.IsForbidden(err) {
			return "", err
		}
		for i := range list.Items {
			// Both kinds have the fields that are read here.
			for _, hook := range kube.As[admissionv1.ValidatingWebhookConfiguration](&list.Items[i]).Webhooks {
				via := hook.ClientConfig.Service
				if via == nil || via.Namespace != service.Namespace || via.Name != service.Name ||
					ptr.Deref(hook.FailurePolicy, admissionv1.Fail) != admissionv1.Fail ||
					!slices.ContainsFunc(hook.Rules, coversNewServices) || !matches(hook.ObjectSelector, service.Live) {
					continue
				}
				namespace := &corev1.Namespace{}
				found, err := kube.Find(ctx, d.Own, "", service.Namespace, namespace)
				if err != nil && !kube.IsAnswer(err) {
					return "", err
				}
				if !found || matches(hook.NamespaceSelector, namespace) {
					return hook.Name, nil
				}
			}
		}
	}
	return "", nil
}

func coversNewServices(rule admissionv1.RuleWithOperations) bool {
	return (slices.Contains(rule.Operations, admissionv1.Create) || slices.Contains(rule.Operations, admissionv1.OperationAll)) &&
		(slices.Contains(rule.APIGroups, "") || slices.Contains(rule.APIGroups, "*")) &&
		slices.ContainsFunc(rule.Resources, func(resource string) bool { return slices.Contains([]string{"services", "*", "*/*"}, resource) })
}

func matches(selector *metav1.LabelSelector, obj metav1.Object) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return selector == nil || err != nil || parsed.Matches(labels.Set(obj.GetLabels()))
}
