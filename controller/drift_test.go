package controller

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestDriftDetectionOnAGrownClaim(t *testing.T) {
	r, claim := newRig(t), remedytest.Claim("data", corev1.ReadWriteOnce, "storageClassName: "+apitest.Expandable)
	r.release = r.ns.Install(claim, allowAll)
	r.ns.Settle()
	apitest.Change(r.ns, "data", func(c *corev1.PersistentVolumeClaim) {
		c.Spec.Resources.Requests["storage"] = resource.MustParse("3Gi")
	})
	r.ns.Eventually("the claim to grow", func(g Gomega) { g.Expect(r.claim().Status.Capacity.Storage().String()).To(Equal("3Gi")) })
	r.release.DetectDrift()
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseBlocked), saying("The chart has not changed"), saying("Set its size to 3Gi")))
	r.release.Upgrade(strings.Replace(claim, "1Gi", "3Gi", 1))
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseSuperseded))
}

func TestDriftIsUndoneOnlyByApproval(t *testing.T) {
	r := newRig(t)
	r.release = r.ns.Install(headless, allowAll)
	theirs := r.service()
	r.Expect(r.ns.Client.Delete(t.Context(), theirs)).To(Succeed())
	theirs.ResourceVersion, theirs.ManagedFields, theirs.Spec.ClusterIP, theirs.Spec.ClusterIPs = "", nil, "", nil
	r.Expect(r.ns.Client.Create(t.Context(), theirs)).To(Succeed())
	r.release.DetectDrift()
	r.reconcile()
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), HaveField("Drift", true), HaveField("Remedies", "recreate-service")))

	r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, r.plan().Status.PlanID))
	r.start()
	r.until(inStage(v1alpha1.StageVerifying))
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseRunning))
	r.release.DetectDrift()
	r.until(inPhase(v1alpha1.PhaseSucceeded))
	r.Expect(r.service().Spec.ClusterIP).To(Equal(corev1.ClusterIPNone))
}
