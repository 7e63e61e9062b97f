package flux

import (
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

func TestNoShieldBeforeTheKustomizationHasCaughtUp(t *testing.T) {
	g, scheme := NewWithT(t), runtime.NewScheme()
	g.Expect(kustomizev1.AddToScheme(scheme)).To(Succeed())
	hr := &helmv2.HelmRelease{ObjectMeta: metav1.ObjectMeta{
		Namespace: "flux", Name: "shop", Labels: map[string]string{kube.KustomizationNameLabel: "apps", kube.KustomizationNamespaceLabel: "flux"},
		ManagedFields: []metav1.ManagedFieldsEntry{{Manager: kustomizeManager, FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:suspend":{}}}`)}},
	}}
	for _, c := range []struct {
		handled          string
		suspended, waits bool
	}{{"earlier", false, true}, {"lifted", false, false}, {"earlier", true, false}} {
		k := &kustomizev1.Kustomization{ObjectMeta: metav1.ObjectMeta{Namespace: "flux", Name: "apps", Annotations: map[string]string{meta.ReconcileRequestAnnotation: "lifted"}}}
		k.Spec.Suspend, k.Status.LastHandledReconcileAt = c.suspended, c.handled
		k.Status.Inventory = &kustomizev1.ResourceInventory{Entries: []kustomizev1.ResourceRef{{ID: "flux_shop_helm.toolkit.fluxcd.io_HelmRelease"}}}
		shield, err := ShieldFor(t.Context(), fake.NewClientBuilder().WithScheme(scheme).WithObjects(k).Build(), hr)
		if c.waits {
			g.Expect(err).To(MatchError(ErrApplying))
		} else {
			g.Expect(shield, err).To(HaveField("Kustomization", "flux/apps"))
		}
	}
}
