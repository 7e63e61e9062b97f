package kube

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

// listOnly is an account that may not get pods.
type listOnly struct{ client.Reader }

func (listOnly) Get(_ context.Context, key client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
	return apierrors.NewForbidden(corev1.Resource("pods"), key.Name, nil)
}

func TestReplicasAreTheSameByNameAndByAList(t *testing.T) {
	pod := func(name, app string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{"app": app}}}
	}
	all := fake.NewClientBuilder().WithObjects(pod("db-0", "db"), pod("db-1", "other"), pod("db-3", "db")).Build()
	set := &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db"},
		Spec:       appsv1.StatefulSetSpec{Replicas: new(int32(3)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}},
	}
	for _, reader := range []client.Reader{all, listOnly{all}} {
		NewWithT(t).Expect(Replicas(t.Context(), reader, set)).To(HaveExactElements(
			HaveField("Pod.Name", "db-0"), Equal(Replica{Name: "db-1"}), Equal(Replica{Name: "db-2"})))
	}
}
