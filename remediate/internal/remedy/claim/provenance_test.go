package claim_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

const (
	veleroSelector = "selector: {matchLabels: {velero.io/dynamic-pv-restore: shop.data.x7k2p}}"
	fromSnapshot   = "dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: gone}"
	cloneOf        = "trident.netapp.io/cloneFromPVC"
)

func expectNoProvenance(g Gomega, claim *corev1.PersistentVolumeClaim) {
	g.Expect(claim.Spec).To(And(HaveField("Selector", BeNil()), HaveField("DataSource", BeNil()), HaveField("DataSourceRef", BeNil())))
}

func TestClaimThatAnotherToolHasRestoredIsMigrated(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]string{"selector": veleroSelector, "data source": fromSnapshot} {
		t.Run(name, func(t *testing.T) {
			m := migration{Run: remedytest.New(t)}
			m.NS.Create(remedytest.Claim("data", corev1.ReadWriteOnce, spec))
			apitest.Change(m.NS, "data", func(c *corev1.PersistentVolumeClaim) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, cloneOf, "other") })
			m.Install(exclusive + remedytest.Web("data"))
			m.original = m.claim()
			m.Plan(shared + remedytest.Web("data"))
			m.ExpectCure(v1alpha1.MigratePVC)
			m.DoUpTo("start-warm")
			staging := apitest.Get[corev1.PersistentVolumeClaim](m.NS, "data-staging-"+m.Status.PlanID)
			expectNoProvenance(m, staging)
			m.Expect(staging.Annotations).NotTo(HaveKey(cloneOf))
			m.Finish()
			m.expectMoved(1)
			expectNoProvenance(m, m.claim())
		})
	}
}

func TestWhatTheChartSaysOfAClaimsSourceStays(t *testing.T) {
	t.Parallel()
	chart := func(mode corev1.PersistentVolumeAccessMode, spec string) string {
		return remedytest.Claim("data", mode, spec) + remedytest.Web("data")
	}
	t.Run("data source", func(t *testing.T) {
		m := migration{Run: remedytest.Planned(t, chart(corev1.ReadWriteOnce, fromSnapshot), chart(corev1.ReadWriteMany, fromSnapshot))}
		m.Finish()
		m.Expect(m.claim().Spec.DataSource).To(HaveField("Name", "gone"))
	})
	t.Run("selector", func(t *testing.T) {
		r := remedytest.Installed(t, chart(corev1.ReadWriteOnce, veleroSelector))
		r.Plan(chart(corev1.ReadWriteMany, veleroSelector))
		r.ExpectBlocked("the chart ties it to a volume")
	})
}

func TestPlanNeedsNoMeasurement(t *testing.T) {
	m := migration{Run: remedytest.Installed(t, remedytest.Claim("data", corev1.ReadWriteOncePod, "")+remedytest.Web("data"))}
	m.Plan(strings.Replace(shared, "1Gi", "512Mi", 1) + remedytest.Web("data"))
	m.ExpectCure(v1alpha1.MigratePVC, "whole copy of up to 1Gi", "roughly 11s at 100 MiB a second", "does not fit into 512Mi, the plan fails in the stop")
}
