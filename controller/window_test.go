package controller

import (
	"net/http"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"github.com/helm-remediator/helm-remediator/controller/internal/metrics"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// windowIn is an hour long, and opens so long after the rig's time.
func (r *rig) windowIn(d time.Duration) apitest.Edit {
	from := r.clock.Now().Add(d).UTC()
	return apitest.Annotation(v1alpha1.WindowAnnotation, from.Format("15:04-")+from.Add(time.Hour).Format("15:04 UTC"))
}

func TestNothingIsHeldBeforeTheWindow(t *testing.T) {
	r := newRig(t)
	r = r.fail(withAddress, headless, allowAll, r.windowIn(10*time.Minute))
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("the maintenance window opens on")))
	r.Expect(r.try()).To(HaveField("RequeueAfter", BeNumerically("~", admission.WindowRecheck, time.Second)))
	r.Expect(metrics.NeedsOf(r.plan(), r.clock.Now())).To(BeEmpty())
	r.expectOnlyRecords()
	r.clock.Step(10 * time.Minute)
	r.start()
	r.succeed()
}

func TestWindowThatNeverOpensNeedsAPerson(t *testing.T) {
	r := newRig(t).fail(exclusiveClaim, sharedClaim, allowAll, apitest.Annotation(v1alpha1.WindowAnnotation, "weekends"))
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("never opens")))
	r.Expect(metrics.NeedsOf(r.plan(), r.clock.Now())).To(ConsistOf(string(v1alpha1.PhaseAwaitingApproval)))
	r.expectOnlyRecords()
	r.Expect(r.events()).To(ContainElement(And(HaveField("Reason", v1alpha1.ReasonPlanWaiting), HaveField("Type", corev1.EventTypeWarning))))
}

func TestMigrationLeavesItsSlotWhileItWaitsForItsWindow(t *testing.T) {
	r := newRig(t)
	r.reconciler.ConcurrentMigrations = 1
	a := r.fail(exclusiveClaim, sharedClaim, allowAll, r.windowIn(10*time.Minute))
	b := r.fail(remedytest.Claim("b", corev1.ReadWriteOnce, ""), remedytest.Claim("b", corev1.ReadWriteMany, ""),
		allowAll, func(hr *helmv2.HelmRelease) { hr.Name = "b" })
	a.start()
	b.Expect(b.reconcile()).To(saying("--concurrent-migrations is 1"))

	a.Expect(a.until(HaveField("Run.AwaitsWindow", true))).To(And(withStep("copy-warm", v1alpha1.StepDone), withStep("stop", v1alpha1.StepPending)))
	woken := map[client.ObjectKey]bool{}
	for r.reconciler.queue.Len() > 0 {
		request, _ := r.reconciler.queue.Get()
		woken[request.NamespacedName] = true
	}
	r.Expect(woken).To(HaveKey(b.release.Key))
	b.until(inStage(v1alpha1.StageHolding))

	a.release.FailUpgrade(sharedClaim)
	a.release.Update(a.windowIn(0))
	a.Expect(a.reconcile()).To(And(saying("--concurrent-migrations is 1"), withStep("stop", v1alpha1.StepPending)))
	b.release.ObserveSuspension()
	b.succeed()
	a.Expect(a.replicas()).To(Equal(1))
	a.start()
	a.succeed()
}

func TestWindowThatKubectlPutsOffIsKeptFromGit(t *testing.T) {
	r := newRig(t)
	r = r.fail(exclusiveClaim, sharedClaim, allowAll, r.windowIn(10*time.Minute), func(hr *helmv2.HelmRelease) {
		hr.Labels = map[string]string{kube.KustomizationNameLabel: "apps", kube.KustomizationNamespaceLabel: hr.Namespace}
	})
	r.start()
	r.until(HaveField("Run.AwaitsWindow", true))
	hr := r.release.Get()
	r.windowIn(5 * time.Hour)(hr)
	r.Expect(r.ns.Client.Update(t.Context(), hr, client.FieldOwner("kubectl-annotate"))).To(Succeed())
	r.Expect(flux.WouldBeStripped(hr, v1alpha1.WindowAnnotation)).To(BeTrue())
	r.Expect(r.reconcile()).To(HaveField("Run.AwaitsWindow", true))
	r.Expect(flux.WouldBeStripped(r.release.Get(), v1alpha1.WindowAnnotation)).To(BeFalse())
}

func TestPlanLeavesItsSlotWhileItWaitsForItsTurn(t *testing.T) {
	r := newRig(t)
	r.reconciler.ConcurrentMigrations = 1
	a := r.fail(exclusiveClaim, sharedClaim, allowAll, r.windowIn(10*time.Minute))
	b := r.fail(remedytest.Claim("b", corev1.ReadWriteOnce, ""), remedytest.Claim("b", corev1.ReadWriteMany, ""),
		allowAll, func(hr *helmv2.HelmRelease) { hr.Name = "b" })
	r.ns.Create(remedytest.Workload("Deployment", "both", "old", "", "data", "b"))
	r.ns.Settle()
	a.start()
	a.holdForWindow()
	b.start()
	b.until(saying("waiting for Remediation"))

	a.release.Update(a.windowIn(0))
	a.succeed()
	b.succeed()
}

func TestStopThatWasPutOffWaitsForTheNextWindow(t *testing.T) {
	r := newRig(t)
	r = r.fail(exclusiveClaim, sharedClaim, allowAll, r.windowIn(-50*time.Minute))
	r.start()
	r.server.set(on("^GET .*/pods", func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if begun, _ := withStep("stop", v1alpha1.StepRunning).Match(r.plan().Status); begun {
			return failing(http.StatusInternalServerError)(request, next)
		}
		return nil, nil
	}))
	r.runTo("stop")
	r.clock.Step(10 * time.Minute)
	r.server.set(nil)
	r.until(HaveField("Run.AwaitsWindow", true))
	r.Expect(r.replicas()).To(Equal(1))
}
