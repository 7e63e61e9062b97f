package harness

import (
	"cmp"
	"net"
	"slices"
	"strconv"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/standin"
)

// Object reads the named object of the release's target namespace, as in
// Object[corev1.Service](r, "web").
func Object[T any, P interface {
	*T
	client.Object
}](r *Release, name string) P {
	r.t.Helper()
	object := P(new(T))
	must(r.t, r.Client.Get(r.t.Context(), client.ObjectKey{Namespace: r.Target, Name: name}, object))
	return object
}

// Pods lists the pods of the target namespace that have these labels, by name.
func (r *Release) Pods(labels map[string]string) []corev1.Pod {
	r.t.Helper()
	var pods corev1.PodList
	must(r.t, r.Client.List(r.t.Context(), &pods, client.InNamespace(r.Target), client.MatchingLabels(labels)))
	return pods.Items
}

// Revisions counts the revisions that Helm has made since the install, pruned ones included.
func (r *Release) Revisions() int {
	r.t.Helper()
	hr := r.Get()
	var secrets corev1.SecretList
	must(r.t, r.Client.List(r.t.Context(), &secrets, client.InNamespace(hr.GetStorageNamespace()),
		client.MatchingLabels{"owner": "helm", "name": standin.ReleaseName(hr)}))
	newest := 0
	for _, secret := range secrets.Items {
		version, err := strconv.Atoi(secret.Labels["version"])
		must(r.t, err)
		newest = max(newest, version)
	}
	return newest
}

// Events returns the events of the HelmRelease and of its Remediations in the order of their last write: those from
// the named components, or all.
func (r *Release) Events(components ...string) []corev1.Event {
	r.t.Helper()
	var list corev1.EventList
	must(r.t, Client.List(r.t.Context(), &list, client.InNamespace(r.Namespace)))
	events := slices.DeleteFunc(list.Items, func(e corev1.Event) bool {
		about := cmp.Or(e.Related, &e.InvolvedObject)
		return about.Kind != helmv2.HelmReleaseKind || about.Name != r.Name || len(components) > 0 && !slices.Contains(components, cmp.Or(e.Source.Component, e.ReportingController))
	})
	// Timestamps have whole seconds. Resource versions are etcd's counter.
	slices.SortFunc(events, func(a, b corev1.Event) int {
		return cmp.Or(len(a.ResourceVersion)-len(b.ResourceVersion), cmp.Compare(a.ResourceVersion, b.ResourceVersion))
	})
	return events
}

// ClaimDir waits until a claim is bound, and returns the directory that holds its data.
func (r *Release) ClaimDir(name string) string {
	r.t.Helper()
	claim, volume := &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{}
	Eventually(r.t, "claim "+name+" to be bound", func(g gomega.Gomega) {
		g.Expect(r.Client.Get(r.t.Context(), client.ObjectKey{Namespace: r.Target, Name: name}, claim)).To(gomega.Succeed())
		g.Expect(claim.Status.Phase).To(gomega.Equal(corev1.ClaimBound))
	})
	must(r.t, r.Client.Get(r.t.Context(), client.ObjectKey{Name: claim.Spec.VolumeName}, volume))
	return volume.Spec.Local.Path
}

// ServiceAddress returns a Service's cluster IP and first port. The cluster has no DNS.
func (r *Release) ServiceAddress(name string) string {
	r.t.Helper()
	service := Object[corev1.Service](r, name)
	return net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(int(service.Spec.Ports[0].Port)))
}
