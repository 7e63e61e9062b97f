package admission

import (
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/cache"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/turn"
)

func TestRestartCountsNoPlanThatWaitsAtItsLock(t *testing.T) {
	shard := fake.NewClientBuilder().WithScheme(access.Scheme).WithIndex(&v1alpha1.Remediation{}, cache.PhaseIndex, cache.Indexes[cache.PhaseIndex])
	for _, release := range []string{"a", "b"} {
		rem := v1alpha1.Remediation{ObjectMeta: metav1.ObjectMeta{Name: release}, Spec: v1alpha1.RemediationSpec{Release: release}, Status: v1alpha1.RemediationStatus{
			Phase: v1alpha1.PhaseRunning, Run: &v1alpha1.Run{Stage: v1alpha1.StageRepairing},
			Plan: v1alpha1.Plan{Remedies: string(v1alpha1.MigratePVC), Steps: []v1alpha1.Step{{ID: turn.LockStep, State: v1alpha1.StepRunning}}},
		}}
		_, _ = cache.Strip(&rem)
		shard.WithObjects(&rem, &helmv2.HelmRelease{ObjectMeta: rem.ObjectMeta})
	}
	g, restarted, plans := NewWithT(t), &Slots{}, shard.Build()
	g.Expect(restarted.acquire(t.Context(), plans, client.ObjectKey{Name: "a"}, 1)).To(BeTrue())
	g.Expect(restarted.acquire(t.Context(), plans, client.ObjectKey{Name: "b"}, 1)).To(BeFalse())
}
