package kube

import (
	"testing"

	. "github.com/onsi/gomega"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
)

func TestRefNames(t *testing.T) {
	for _, c := range []struct {
		ref       Ref
		id, text  string
		holdsData bool
	}{
		{Ref{"v1", "Service", "shop", "web"}, "Service/shop/web", "Service shop/web", false},
		{Ref{"serving.knative.dev/v1", "Service", "shop", "web"}, "Service.serving.knative.dev/shop/web", "Service.serving.knative.dev shop/web", false},
		{Deployments.In("shop").Named("web"), "Deployment.apps/shop/web", "Deployment shop/web", false},
		{Ref{"apps/v2", "Deployment", "shop", "web"}, "Deployment.apps/shop/web", "Deployment shop/web", false},
		{Ref{"storage.k8s.io/v1", "StorageClass", "", "fast"}, "StorageClass.storage.k8s.io/fast", "StorageClass fast", false},
		{Claims.In("shop").Named("data"), "PersistentVolumeClaim/shop/data", "PersistentVolumeClaim shop/data", true},
		{Ref{"v1", "Namespace", "", "shop"}, "Namespace/shop", "Namespace shop", true},
		{Ref{"apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "a"}, "CustomResourceDefinition.apiextensions.k8s.io/a", "CustomResourceDefinition a", true},
	} {
		NewWithT(t).Expect([]any{c.ref.ID(), c.ref.String(), c.ref.HoldsData()}).To(Equal([]any{c.id, c.text, c.holdsData}))
	}
}

func TestKindsDifferByGroupAndNotByVersion(t *testing.T) {
	g := NewWithT(t)
	g.Expect(Ref{"batch/v2", "Job", "shop", "setup"}.Is(Jobs)).To(BeTrue())
	g.Expect(Ref{"batch.volcano.sh/v1", "Job", "shop", "setup"}.Is(Jobs)).To(BeFalse())
}

func TestResourceIsAskedAndNotGuessed(t *testing.T) {
	g, mapper, mice := NewWithT(t), apimeta.NewDefaultRESTMapper(nil), Ref{APIVersion: "example.com/v1", Kind: "Mouse"}
	g.Expect(mice.Resource(mapper)).Error().To(Satisfy(apimeta.IsNoMatchError))
	version := mice.GroupVersionKind().GroupVersion()
	mapper.AddSpecific(mice.GroupVersionKind(), version.WithResource("mice"), version.WithResource("mouse"), apimeta.RESTScopeNamespace)
	g.Expect(mice.Resource(mapper)).To(Equal(version.WithResource("mice")))
}
