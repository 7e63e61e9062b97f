package statefulset_test

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

const onDelete = "updateStrategy: {type: OnDelete}, "

func set(spec string) string { return remedytest.Workload("StatefulSet", "db", "old", spec) }

func templates(size string, names ...string) string {
	return remedytest.Templates(apitest.Standard, size, names...)
}

func db(r *remedytest.Run) *appsv1.StatefulSet { return apitest.Get[appsv1.StatefulSet](r.NS, "db") }

func TestPodsAndClaimsStayForwardAndBack(t *testing.T) {
	t.Parallel()
	for _, whenDeleted := range []string{"Retain", "Delete"} {
		t.Run(whenDeleted, func(t *testing.T) {
			retention := "persistentVolumeClaimRetentionPolicy: {whenDeleted: " + whenDeleted + "}, "
			r := remedytest.Planned(t, set(retention+templates("1Gi", "data")), set(retention+templates("2Gi", "data")))
			r.ExpectCure(v1alpha1.OrphanStatefulSet, "Its pods keep running", "stay as they are, unlike the new template: data-db-0 (1Gi")
			before, pods, claim := db(r), r.PodUIDs(), apitest.Get[corev1.PersistentVolumeClaim](r.NS, "data-db-0")

			r.DoUpTo("unlock")
			r.Expect(db(r).Spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().String()).To(Equal("2Gi"))
			r.Expect(r.NS.Pods()).To(HaveEach(HaveField("OwnerReferences", ConsistOf(HaveField("UID", db(r).UID)))))

			r.Abort()
			r.NS.Settle()
			r.Expect(db(r).Spec).To(Equal(before.Spec))
			r.Expect(r.PodUIDs()).To(Equal(pods))
			r.Expect(apitest.Get[corev1.PersistentVolumeClaim](r.NS, claim.Name)).To(And(HaveField("UID", claim.UID), HaveField("DeletionTimestamp", BeNil())))
		})
	}
}

func TestPodsAreReplacedOneByOneForwardAndBack(t *testing.T) {
	r := remedytest.Planned(t, set("replicas: 2, serviceName: a"), set("replicas: 2, serviceName: b"))
	r.ExpectCure(v1alpha1.OrphanStatefulSet, "replaced one by one: db-0, db-1")
	ready := r.NS.Pause(apitest.Ready)
	r.Until(func(*step.Pause) bool {
		return slices.ContainsFunc(r.NS.Pods(), func(pod corev1.Pod) bool { return pod.Spec.Subdomain == "b" })
	})
	r.Expect(r.Try("adopt-pods")).To(HaveField("Message", "waiting for pod db-0 to be ready"))
	r.Expect(apitest.Get[corev1.Pod](r.NS, "db-1")).To(And(HaveField("Spec.Subdomain", "a"), Satisfy(kube.PodReady)))

	ready()
	r.Do("adopt-pods")
	r.Expect(r.NS.Pods()).To(And(HaveLen(2), HaveEach(HaveField("Spec.Subdomain", "b"))))
	r.Abort()
	r.NS.Eventually("the pods to fit the old set", func(g Gomega) {
		g.Expect(r.NS.Pods()).To(And(HaveLen(2), HaveEach(HaveField("Spec.Subdomain", "a"))))
	})
}

func TestAddedTemplateReplacesThePod(t *testing.T) {
	r := remedytest.Planned(t, set(templates("1Gi", "data")), set(templates("1Gi", "data", "audit")))
	r.ExpectCure(v1alpha1.OrphanStatefulSet, "replaced one by one: db-0")
	r.Finish()
	r.Expect(apitest.Get[corev1.Pod](r.NS, "db-0").Spec.Volumes).To(ContainElement(HaveField("PersistentVolumeClaim.ClaimName", "audit-db-0")))
}

func TestAddedTemplateUnderOnDeleteBlocks(t *testing.T) {
	r := remedytest.Installed(t, set(onDelete+templates("1Gi", "data")))
	r.Plan(set(onDelete + templates("1Gi", "data", "audit")))
	r.ExpectBlocked("OnDelete", "(db-0)", "would not replace a lost pod")
}

func TestAddedTemplateUnderOnDeleteRunsWithNoPods(t *testing.T) {
	const idle = onDelete + "replicas: 0, "
	r := remedytest.Planned(t, set(idle+templates("1Gi", "data")), set(idle+templates("1Gi", "data", "audit")))
	r.Finish()
	r.Expect(db(r).Spec.VolumeClaimTemplates).To(HaveLen(2))
}

func TestNoPodIsDeletedUnderOnDelete(t *testing.T) {
	r := remedytest.Planned(t, set(onDelete+"serviceName: a"), set(onDelete+"serviceName: b"))
	r.ExpectCure(v1alpha1.OrphanStatefulSet, "you have to delete these pods afterwards, in this order: db-0")
	pods := r.PodUIDs()
	r.Finish()
	r.Expect(r.Record("adopt-pods").Message).To(ContainSubstring("delete these yourself"))
	r.Expect(r.PodUIDs()).To(Equal(pods))
}

func TestUndoLeavesANewerRevisionsPods(t *testing.T) {
	r := remedytest.Planned(t, set("serviceName: a"), set("serviceName: b"))
	r.Finish()
	r.Since.Upgraded = 3
	upgraded, pods := db(r), r.PodUIDs()
	r.ExpectLeft("recreate", "revision 3")
	r.Undo("note-pods")
	r.Expect(db(r)).To(And(HaveField("UID", upgraded.UID), HaveField("Spec", upgraded.Spec)))
	r.Expect(r.NS.Pods()).To(ConsistOf(And(HaveField("UID", pods[0]), HaveField("DeletionTimestamp", BeNil()))))
}
