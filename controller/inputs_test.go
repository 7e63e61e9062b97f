package controller

import (
	"github.com/helm-remediator/helm-remediator/controller/internal/admission"
	"net/http"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func (r *rig) setValues(values string) {
	apitest.Change(r.ns, "values", func(c *corev1.ConfigMap) { c.Data["values.yaml"] = values })
}

// eachInput plays a test with the chart and with valuesFrom. Neither change writes to the HelmRelease.
func eachInput(t *testing.T, from, to string, play func(r *rig, change, changeBack func(), cause string)) {
	failed := func(t *testing.T) *rig {
		r := newRig(t)
		r.ns.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: values}, data: {values.yaml: "size: 1"}}`)
		return r.fail(from, to, allowAll, func(hr *helmv2.HelmRelease) {
			hr.Spec.ValuesFrom = []helmv2.ValuesReference{{Kind: "ConfigMap", Name: "values"}}
		})
	}
	t.Parallel()
	t.Run("chart", func(t *testing.T) {
		r := failed(t)
		play(r, func() { r.release.Publish("1.0.0") }, func() { r.release.Publish("1.1.0") }, "the chart has changed since Flux's last attempt")
	})
	t.Run("values", func(t *testing.T) {
		r := failed(t)
		play(r, func() { r.setValues("size: 2") }, func() { r.setValues("size: 1") }, "the values have changed since Flux's last attempt")
	})
}

func TestInputsChangeBeforeTheStart(t *testing.T) {
	eachInput(t, withAddress, headless, func(r *rig, change, changeBack func(), cause string) {
		change()
		r.Expect(r.try()).To(HaveField("RequeueAfter", admission.InputsRecheck))
		r.Expect(r.plan().Status).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("Allowed, but waiting: "+cause)))
		r.expectOnlyRecords()
		changeBack()
		r.Expect(r.reconcile()).To(inStage(v1alpha1.StageHolding))
	})
}

func TestInputsChangeInAMigration(t *testing.T) {
	t.Parallel()
	for next, role := range map[string]string{"stop": "warm", "cut-over": "final"} {
		t.Run("before "+next, func(t *testing.T) {
			eachInput(t, exclusiveClaim, sharedClaim, func(r *rig, change, _ func(), cause string) {
				before := r.claim()
				r.start()
				finishCopy := r.runToCopy("data", role)
				change()
				finishCopy()
				// The last pass leaves the new volume without the mover's mark, so no later mover could go on from there.
				outcome := map[string]string{"warm": "The copy is kept", "final": "Everything was put back"}[role]
				r.until(And(inPhase(v1alpha1.PhaseSuperseded), saying(cause), saying(outcome), withStep(next, v1alpha1.StepPending)))
				r.Expect(r.claim()).To(And(HaveField("UID", before.UID), HaveField("Status.Phase", corev1.ClaimBound)))
				r.Expect(r.replicas()).To(Equal(1))
				kept := r.stagedVolume()
				r.Expect(kept != "").To(Equal(role == "warm"))

				r.release.FailUpgrade(sharedClaim)
				r.start()
				r.succeed()
				r.Expect(r.claim().Spec.VolumeName).To(HavePrefix(kept))
				r.expectNothingKept()
			})
		})
	}
}

func TestInputsChangeBeforeTheRetry(t *testing.T) {
	eachInput(t, withAddress, headless, func(r *rig, change, _ func(), cause string) {
		before := r.service()
		r.start()
		r.server.set(on("^DELETE .*/services/peers$", func(*http.Request, http.RoundTripper) (*http.Response, error) {
			change()
			return nil, nil
		}))
		r.until(And(inPhase(v1alpha1.PhaseSuperseded), saying(cause), withStep("recreate", v1alpha1.StepUndone)))
		r.Expect(r.service().Spec).To(Equal(before.Spec))
		r.Expect(r.release.Get().Annotations).NotTo(HaveKey(meta.ForceRequestAnnotation))
	})
}

func TestUnreadableSourceIsNoConsentToGoOn(t *testing.T) {
	r := failedService(t, allowAll)
	before, unreadable := r.service(), on("^GET .*/helmcharts/", failing(http.StatusForbidden))
	r.server.set(unreadable)
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("it cannot be told whether the change is still wanted")))
	r.expectOnlyRecords()

	r.server.set(nil)
	r.start()
	r.server.set(unreadable)
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseRunning), withStep("recreate", v1alpha1.StepPending)))
	r.clock.Step(remedytest.StepLimit)
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseFailed), saying("cannot be read"), saying("Nothing was changed")))
	r.Expect(r.service()).To(Equal(before))
	r.Expect(r.release.Get().Spec.Suspend).To(BeFalse())
}

// twoStops returns manifests with two claims, each of which has a consumer of its own.
func twoStops(mode corev1.PersistentVolumeAccessMode) string {
	return remedytest.Claim("data", mode, "") + remedytest.Web("data") +
		remedytest.Claim("logs", mode, "") + remedytest.Workload("Deployment", "shipper", "old", "", "logs")
}

// runToFirstCutOver returns with the claim data moved, and logs not yet stopped for.
func (r *rig) runToFirstCutOver() (goOn func()) {
	r.start()
	finishCopy := r.runToCopy("data", "final")
	r.server.set(on("^DELETE .*/jobs/data-final", failing(http.StatusServiceUnavailable)))
	finishCopy()
	r.runTo("remove-final")
	return func() { r.server.set(nil) }
}

func (r *rig) expectOnlyTheFirstMoved(phase v1alpha1.Phase, cause string) {
	r.t.Helper()
	r.Expect(r.runToItsEnd()).To(And(inPhase(phase), saying(cause), saying("stay done")))
	r.Expect(r.claim().Spec.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
	r.Expect(apitest.Get[corev1.PersistentVolumeClaim](r.ns, "logs").Spec.AccessModes).To(ConsistOf(corev1.ReadWriteOnce))
	r.Expect(r.events()).NotTo(ContainElement(saying("shipper from 1 to 0")))
}

func TestInputsChangeBetweenTwoStops(t *testing.T) {
	eachInput(t, twoStops(corev1.ReadWriteOnce), twoStops(corev1.ReadWriteMany), func(r *rig, change, _ func(), cause string) {
		goOn := r.runToFirstCutOver()
		change()
		goOn()
		r.expectOnlyTheFirstMoved(v1alpha1.PhaseSuperseded, cause)
		r.release.FailUpgrade(twoStops(corev1.ReadWriteMany))
		r.start()
		r.Expect(r.succeed().Blockers).To(ConsistOf(HaveField("Name", "logs")))
	})
}

func TestUpgradeBetweenTwoStops(t *testing.T) {
	r := newRig(t).fail(twoStops(corev1.ReadWriteOnce), twoStops(corev1.ReadWriteMany), allowAll)
	goOn := r.runToFirstCutOver()
	r.release.Update(func(hr *helmv2.HelmRelease) { hr.Spec.Suspend = false })
	r.release.Upgrade(strings.Replace(twoStops(corev1.ReadWriteOnce), "ReadWriteOnce", "ReadWriteMany", 1))
	goOn()
	r.expectOnlyTheFirstMoved(v1alpha1.PhaseAborted, "Helm has deployed revision 3")
}

func TestFailedUpgradeThatStandsIsNotReverted(t *testing.T) {
	r := newRig(t).fail(withAddress+remedytest.Sealed("ConfigMap", "a"), headless+remedytest.Sealed("ConfigMap", "a"), allowAll)
	r.start()
	r.server.set(on("^DELETE .*/services/peers$", func(*http.Request, http.RoundTripper) (*http.Response, error) {
		r.server.set(on("^GET .*/helmcharts/", failing(http.StatusServiceUnavailable)))
		return nil, nil
	}))
	r.until(withStep("recreate", v1alpha1.StepDone))
	r.server.set(nil)
	r.release.Update(func(hr *helmv2.HelmRelease) { hr.Spec.Suspend = false })
	r.release.FailUpgrade(headless + remedytest.Sealed("ConfigMap", "b"))
	r.Expect(r.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseAborted), saying("Helm has applied revision 3")))
	r.Expect(r.service().Spec.ClusterIP).To(Equal(corev1.ClusterIPNone))
}
