package apitest_test

import (
	"fmt"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/e2e/snapshotter"
)

const (
	snapshotYAML = `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: %s}, spec: {source: {persistentVolumeClaimName: data}, %s}}`
	claimYAML    = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
  spec: {accessModes: [ReadWriteOnce], storageClassName: %s, resources: {requests: {storage: %s}}, %s}}`
	ofSnapshot = `dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: cut}`
)

func TestSnapshotsLife(t *testing.T) {
	t.Parallel()
	ns, g := apitest.New(t), NewWithT(t)
	class := ns.NewClass(ns.Name)
	ns.NewSnapshotClass(ns.Name, func(c *snapshotv1.VolumeSnapshotClass) {
		c.Annotations = map[string]string{snapshotter.DefaultClass: "true"}
	})
	snapshot := func(name string) *snapshotv1.VolumeSnapshot { return apitest.Get[snapshotv1.VolumeSnapshot](ns, name) }
	claim := func(name string) *corev1.PersistentVolumeClaim {
		return apitest.Get[corev1.PersistentVolumeClaim](ns, name)
	}
	gone := func(obj client.Object) {
		ns.Eventually(obj.GetName()+" to go", func(g Gomega) {
			g.Expect(ns.Client.Get(t.Context(), client.ObjectKeyFromObject(obj), obj)).To(MatchError(apierrors.IsNotFound, "not found"))
		})
	}

	resume := ns.Pause(apitest.Cut)
	ns.Create(fmt.Sprintf(claimYAML, "data", class, "1Gi", ""))
	ns.Create(fmt.Sprintf(claimYAML, "clone", class, "1Gi", ofSnapshot))
	ns.Create(fmt.Sprintf(claimYAML, "small", class, "1Mi", ofSnapshot))
	ns.Create(fmt.Sprintf(snapshotYAML, "cut", ""))
	ns.Create(fmt.Sprintf(snapshotYAML, "failed", "volumeSnapshotClassName: "+ns.NewSnapshotClass(ns.Name, apitest.Failing)))
	ns.Eventually("a creation time, and an error", func(g Gomega) {
		g.Expect(snapshot("cut").Status).To(HaveValue(And(HaveField("CreationTime", Not(BeNil())), HaveField("ReadyToUse", HaveValue(BeFalse())))))
		g.Expect(snapshot("failed").Status).To(HaveValue(HaveField("Error", HaveValue(HaveField("Message", HaveValue(ContainSubstring("no room")))))))
	})
	g.Expect(claim("clone").Status.Phase).To(Equal(corev1.ClaimPending))

	resume()
	ns.Eventually("the clone", func(g Gomega) { g.Expect(claim("clone").Status.Phase).To(Equal(corev1.ClaimBound)) })
	g.Expect(claim("data").Finalizers).To(ContainElement(snapshotter.ClaimFinalizer), "one snapshot is not ready")
	cut, failed, content := snapshot("cut"), snapshot("failed"), &snapshotv1.VolumeSnapshotContent{}
	content.Name = *cut.Status.BoundVolumeSnapshotContentName
	g.Expect(ns.Client.Delete(t.Context(), cut)).To(Succeed())
	g.Expect(ns.Client.Delete(t.Context(), failed)).To(Succeed())
	gone(failed)
	g.Expect(claim("data").Finalizers).NotTo(ContainElement(snapshotter.ClaimFinalizer))

	g.Expect(claim("small").Status.Phase).To(Equal(corev1.ClaimPending))
	g.Expect(snapshot("cut").Finalizers).NotTo(BeEmpty(), "a claim waits for it")
	g.Expect(ns.Client.Delete(t.Context(), claim("small"))).To(Succeed())
	gone(cut)
	gone(content)
}
