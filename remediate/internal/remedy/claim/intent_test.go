package claim_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func grow(r *remedytest.Run, name string) {
	r.ByHand(kube.Claims, name, `{"op": "replace", "path": "/spec/resources/requests/storage", "value": "3Gi"}`)
	r.NS.Eventually("the claim to grow", func(g Gomega) {
		g.Expect(kube.Text(r.Live(kube.Claims, name), "status.capacity.storage")).To(Equal("3Gi"))
	})
}

func TestClaimGrownByHandIsNeverShrunk(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		small := remedytest.Claim("data", corev1.ReadWriteOnce, "storageClassName: "+apitest.Expandable)
		r := remedytest.Installed(t, small, method)
		grow(r, "data")
		r.Expect(r.Plan(small).Blockers[0].Cause).To(Equal("The chart has not changed spec.resources.requests.storage: kubectl-patch has."))
		r.ExpectBlocked("Set its size to 3Gi")
		for _, other := range []string{strings.Replace(small, "1Gi", "2Gi", 1), strings.Replace(small, "Once", "Many", 1)} {
			r.Plan(other)
			r.ExpectBlocked("Set its size to 3Gi")
		}

		r.Release.Upgrade(strings.Replace(small, "1Gi", "3Gi", 1))
		r.Plan(small)
		r.ExpectCure(v1alpha1.MigratePVC)
	})
}

func TestStatefulSetsClaimGrownByHandIsNeverShrunk(t *testing.T) {
	db := func(size string) string {
		return remedytest.Workload("StatefulSet", "db", "old", remedytest.Templates(apitest.Expandable, size, "data"))
	}
	r := remedytest.Installed(t, db("1Gi"), remedytest.MigrateClaims)
	grow(r, "data-db-0")
	r.Expect(r.Plan(db("2Gi")).Blockers).To(ContainElement(And(HaveField("Name", "data-db-0"), HaveField("Advice", ContainSubstring("never shrunk")))))
}

func TestClaimReplacedByHandIsNotMovedBack(t *testing.T) {
	r := remedytest.Installed(t, exclusive)
	old := r.Live(kube.Claims, "data")
	r.Expect(r.NS.Client.Delete(t.Context(), old)).To(Succeed())
	r.NS.Eventually("the claim to go", func(g Gomega) { g.Expect(r.Live(kube.Claims, "data")).To(BeNil()) })
	r.NS.Create(strings.Replace(shared, "name: data", fmt.Sprintf("name: data, labels: {%s: app, %s: %s}", kube.NameLabel, kube.NamespaceLabel, r.NS.Name), 1))
	r.NS.Settle()
	r.Plan(exclusive)
	r.ExpectBlocked("no data is moved", "ReadWriteMany")
}

func TestVolumeNameThatIsLookedUp(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		m := migration{Run: remedytest.Installed(t, exclusive+remedytest.Web("data"), method)}
		m.original = m.claim()
		render := func(mode corev1.PersistentVolumeAccessMode) string {
			return remedytest.Claim("data", mode, "volumeName: "+m.claim().Spec.VolumeName) + remedytest.Web("data")
		}
		m.Release.Upgrade(render(corev1.ReadWriteOnce))
		m.Plan(render(corev1.ReadWriteMany))
		m.ExpectCure(v1alpha1.MigratePVC)
		m.Expect(m.Play()).To(BeEmpty())
		m.expectMoved(1)
		m.Expect(m.Look()).To(BeNil(), "the failed revision still has the old volume's name")
		m.Release.Upgrade(render(corev1.ReadWriteMany))

		m.Release.Update(apitest.Values(fmt.Sprintf(`{"volume": %q}`, m.claim().Spec.VolumeName)))
		m.Plan(render(corev1.ReadWriteOnce))
		m.ExpectBlocked("ties it to a volume")
	})
}
