package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const testLabel = "e2e.helm-remediator.dev/test"

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// NewNamespace creates a privileged namespace that is removed with the test.
func NewNamespace(t testing.TB) string {
	t.Helper()
	name := namespaceFor(t)
	ensureNamespace(t, Client, name, false)
	return name
}

func namespaceFor(t testing.TB) string {
	name := notInNames.ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	return strings.TrimLeft(fmt.Sprintf("%.24s-%s", name, rand.String(5)), "-")
}

func ensureNamespace(t testing.TB, c client.Client, name string, restricted bool) {
	t.Helper()
	labels := map[string]string{testLabel: "true"}
	if !restricted {
		labels["pod-security.kubernetes.io/enforce"] = "privileged"
	}
	created := false
	Eventually(t, "namespace "+name, func(g gomega.Gomega) {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
		err := c.Create(t.Context(), namespace)
		if created = err == nil; apierrors.IsAlreadyExists(err) {
			err = c.Get(t.Context(), client.ObjectKey{Name: name}, namespace)
		}
		g.Expect(err).NotTo(gomega.HaveOccurred())
		g.Expect(namespace.DeletionTimestamp).To(gomega.BeNil(), "an earlier one is still terminating")
	})
	if !created {
		return
	}
	t.Cleanup(func() {
		if os.Getenv("E2E_KEEP") != "" {
			t.Logf("keeping namespace %s until the next run", name)
		} else if err := removeNamespace(context.Background(), c, name); err != nil {
			t.Errorf("removing namespace %s: %v", name, err)
		}
	})
	// Pods are refused until this exists.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "default"}}
	must(t, client.IgnoreAlreadyExists(c.Create(t.Context(), account)))
}

// removeLeftovers clears what earlier runs left on a long-lived cluster.
func removeLeftovers(ctx context.Context, c client.Client) error {
	var list corev1.NamespaceList
	err := c.List(ctx, &list, client.HasLabels{testLabel})
	for _, namespace := range list.Items {
		err = errors.Join(err, removeNamespace(ctx, c, namespace.Name))
	}
	return err
}

// removeNamespace frees pods at once, where the namespace controller would wait for seconds, and
// waits for no finalizer whose controller the test may have stopped.
func removeNamespace(ctx context.Context, c client.Client, name string) error {
	err := client.IgnoreNotFound(c.Delete(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	for _, kind := range []schema.GroupVersionKind{
		kustomizev1.GroupVersion.WithKind(kustomizev1.KustomizationKind),
		helmv2.GroupVersion.WithKind(helmv2.HelmReleaseKind),
		{Group: "helm-remediator.dev", Version: "v1alpha1", Kind: "Remediation"},
		corev1.SchemeGroupVersion.WithKind("Secret"),
		corev1.SchemeGroupVersion.WithKind("Service"),
	} {
		err = errors.Join(err, removeFinalized(ctx, c, name, kind))
	}
	for _, kind := range []client.Object{
		&appsv1.Deployment{}, &appsv1.ReplicaSet{}, &appsv1.StatefulSet{}, &appsv1.DaemonSet{}, &batchv1.Job{}, &corev1.Pod{},
	} {
		err = errors.Join(err, c.DeleteAllOf(ctx, kind, client.InNamespace(name),
			client.GracePeriodSeconds(1), client.PropagationPolicy(metav1.DeletePropagationBackground)))
	}
	return err
}

func removeFinalized(ctx context.Context, c client.Client, namespace string, kind schema.GroupVersionKind) error {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	err := c.List(ctx, list, client.InNamespace(namespace))
	if apimeta.IsNoMatchError(err) {
		return nil
	}
	for i := range list.Items {
		object := &list.Items[i]
		patch := func(text string) error {
			object.SetGroupVersionKind(kind)
			return client.IgnoreNotFound(c.Patch(ctx, object, client.RawPatch(types.MergePatchType, []byte(text))))
		}
		if len(object.Finalizers) == 0 {
			continue
		}
		if kind.Kind == helmv2.HelmReleaseKind { // saves a run of helm uninstall
			err = errors.Join(err, patch(`{"spec": {"suspend": true}}`))
		}
		object.SetGroupVersionKind(kind)
		err = errors.Join(err, client.IgnoreNotFound(c.Delete(ctx, object)), patch(`{"metadata": {"finalizers": null}}`))
	}
	return err
}
