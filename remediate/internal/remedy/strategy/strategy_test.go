package strategy_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func web(r *remedytest.Run) *appsv1.Deployment { return apitest.Get[appsv1.Deployment](r.NS, "web") }

// planned applies on the server, which unlike a patch cannot take off the defaulted rollingUpdate.
func planned(t *testing.T) *remedytest.Run {
	return remedytest.Planned(t, remedytest.Web(), remedytest.Workload("Deployment", "web", "old", "strategy: {type: Recreate}"), apitest.ServerSide)
}

func TestPatchRestartsNothing(t *testing.T) {
	r := planned(t)
	r.ExpectCure(v1alpha1.SwitchStrategy, "Nothing restarts")
	before, pods := web(r), r.PodUIDs()
	r.Finish()
	r.Expect(web(r).Spec.Strategy).To(Equal(appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}))
	r.Expect(web(r).UID).To(Equal(before.UID))
	r.Expect(r.PodUIDs()).To(Equal(pods))
}

func TestUndoKeepsAnotherFieldsChange(t *testing.T) {
	r := planned(t)
	want := web(r).Spec
	r.Do("patch")
	apitest.Change(r.NS, "web", func(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 7 })
	r.Abort()
	want.MinReadySeconds = 7
	r.Expect(web(r).Spec).To(Equal(want))
	r.Expect(web(r).Annotations).NotTo(HaveKey(v1alpha1.PlanAnnotation))
}

func TestUndoLeaves(t *testing.T) {
	t.Parallel()
	for words, meanwhile := range map[string]func(*remedytest.Run){
		"Helm has deployed revision 3":  func(r *remedytest.Run) { r.Since.Upgraded = 3 },
		"its snapshot has been deleted": (*remedytest.Run).LoseSnapshots,
		"somebody else has changed its spec.strategy": func(r *remedytest.Run) {
			apitest.Change(r.NS, "web", func(d *appsv1.Deployment) {
				d.Spec.Strategy = appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(3))}}
			})
		},
		"somebody else has deleted or replaced it": func(r *remedytest.Run) {
			r.Expect(r.NS.Client.Delete(context.Background(), web(r))).To(Succeed())
			r.NS.Create(remedytest.Workload("Deployment", "web", "old", "strategy: {type: Recreate}"))
		},
	} {
		t.Run(words, func(t *testing.T) {
			r := planned(t)
			r.Do("patch")
			meanwhile(r)
			theirs := web(r).Spec
			r.ExpectLeft("patch", words)
			r.Expect(web(r).Spec).To(Equal(theirs))
		})
	}
}
