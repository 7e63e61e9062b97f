package apitest

import (
	"slices"

	"github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// AwaitStuckPods waits until that many pods cannot pull their image, and each StatefulSet's status is about its latest spec.
func (n *Namespace) AwaitStuckPods(count int) {
	n.t.Helper()
	n.Eventually("pods to be stuck", func(g gomega.Gomega) {
		var sets appsv1.StatefulSetList
		must(n.t, n.Client.List(n.t.Context(), &sets, client.InNamespace(n.Name)))
		for _, set := range sets.Items {
			g.Expect(set.Status.ObservedGeneration).To(gomega.Equal(set.Generation), "StatefulSet %s", set.Name)
		}
		g.Expect(slices.DeleteFunc(n.Pods(), func(pod corev1.Pod) bool {
			return len(pod.Status.ContainerStatuses) == 0 || pod.Status.ContainerStatuses[0].State.Waiting == nil
		})).To(gomega.HaveLen(count))
	})
}

// Settle waits until the namespace's claims are Bound and its workloads Ready, but for those of the class Never.
func (n *Namespace) Settle() {
	n.t.Helper()
	never := func(claim corev1.PersistentVolumeClaim) bool {
		return ptr.Deref(claim.Spec.StorageClassName, "") == Never
	}
	n.Eventually("claims and workloads to settle", func(g gomega.Gomega) {
		var (
			claims      corev1.PersistentVolumeClaimList
			deployments appsv1.DeploymentList
			sets        appsv1.StatefulSetList
			daemons     appsv1.DaemonSetList
		)
		for _, list := range []client.ObjectList{&claims, &deployments, &sets, &daemons} {
			must(n.t, n.Client.List(n.t.Context(), list, client.InNamespace(n.Name)))
		}
		for _, claim := range slices.DeleteFunc(claims.Items, never) {
			g.Expect(claim.Status.Phase).To(gomega.Equal(corev1.ClaimBound), "claim %s", claim.Name)
		}
		for _, d := range deployments.Items {
			g.Expect(d.Status.ObservedGeneration).To(gomega.Equal(d.Generation), "Deployment %s", d.Name)
			g.Expect(d.Status.ReadyReplicas).To(gomega.Equal(*d.Spec.Replicas), "Deployment %s", d.Name)
		}
		for _, set := range sets.Items {
			count := set.Status.ReadyReplicas
			if slices.ContainsFunc(set.Spec.VolumeClaimTemplates, never) {
				count = set.Status.Replicas
			}
			g.Expect(set.Status.ObservedGeneration).To(gomega.Equal(set.Generation), "StatefulSet %s", set.Name)
			g.Expect(count).To(gomega.Equal(*set.Spec.Replicas), "StatefulSet %s", set.Name)
		}
		for _, set := range daemons.Items {
			g.Expect(set.Status.NumberReady).To(gomega.BeEquivalentTo(1), "DaemonSet %s", set.Name)
		}
	})
}
