package controller

import (
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// renamedClaim has another selector than exclusiveClaim, and another name for the claim.
var renamedClaim = remedytest.Claim("app", corev1.ReadWriteOnce, "") + remedytest.Workload("Deployment", "web", "new", "", "app")

var allowOrphans = apitest.Annotation(v1alpha1.AllowAnnotation, "orphan-workload, orphan-statefulset")

func (r *rig) setPolicy(claim, policy string) {
	apitest.Change(r.ns, claim, func(c *corev1.PersistentVolumeClaim) { c.Annotations["helm.sh/resource-policy"] = policy })
}

// lookAgain makes a pass after every pause between two looks at a waiting plan.
func (r *rig) lookAgain() v1alpha1.RemediationStatus {
	r.t.Helper()
	r.clock.Step(lastRecheck)
	return r.reconcile()
}

func TestNoConsentCoversADeletionButItsOwn(t *testing.T) {
	r := newRig(t).fail(exclusiveClaim, renamedClaim, allowOrphans)
	entry := "PersistentVolumeClaim/" + r.ns.Name + "/data"
	blocked := r.reconcile()
	r.Expect(blocked).To(And(inPhase(v1alpha1.PhaseBlocked), HaveField("Deletions", HaveLen(1)), saying(r.ns.Name+"/data would be deleted"),
		saying("keep the old name"), saying("helm.sh/resource-policy: keep"), saying("list "+entry), saying(v1alpha1.AcceptDeletionAnnotation)))
	r.Expect(r.events()).To(ContainElement(And(HaveField("Reason", v1alpha1.ReasonPlanBlocked), saying(entry))))

	r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, blocked.PlanID), apitest.Annotation(v1alpha1.AcceptDeletionAnnotation, "app, dat"))
	r.Expect(r.lookAgain()).To(inPhase(v1alpha1.PhaseBlocked))
	r.release.Update(apitest.Annotation(v1alpha1.AllowAnnotation, ""), apitest.Annotation(v1alpha1.AcceptDeletionAnnotation, entry))
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("Approve with"), HaveField("Warnings", ConsistOf(ContainSubstring("accepts that")))))
	r.expectOnlyRecords()

	r.release.Update(allowOrphans)
	r.start()
	r.succeed()
}

func TestEmptyStartNeedsAnApproval(t *testing.T) {
	set := func(template string) string {
		return remedytest.Workload("StatefulSet", "db", "old", remedytest.Templates(apitest.Standard, "1Gi", template))
	}
	t.Parallel()
	for claim, c := range map[string]struct{ from, to string }{
		"data":      {strings.Replace(exclusiveClaim, "name: data", "name: data, annotations: {helm.sh/resource-policy: keep}", 1), renamedClaim},
		"data-db-0": {set("data"), set("store")},
	} {
		t.Run(claim, func(t *testing.T) {
			r := newRig(t).fail(c.from, c.to, allowOrphans)
			status := r.reconcile()
			r.Expect(status).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), HaveField("StartsEmpty", true),
				HaveField("Warnings", ConsistOf(And(HavePrefix("The application would start empty"), ContainSubstring(r.ns.Name+"/"+claim))))))
			r.Expect(r.events()).To(ContainElement(And(HaveField("Reason", v1alpha1.ReasonPlanReady), HaveField("Message", HavePrefix("The application would start empty")))))
			r.expectOnlyRecords()
			r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, status.PlanID))
			r.start()
			r.succeed()
		})
	}
}

// spareClaim is one that nothing mounts, and that the upgrades below drop.
var spareClaim = strings.Replace(remedytest.Claim("spare", corev1.ReadWriteOnce, ""), "name: spare", "name: spare, annotations: {helm.sh/resource-policy: keep}", 1)

func TestDataIsWeighedAgainUnderTheHold(t *testing.T) {
	r := newRig(t).fail(withAddress+spareClaim, headless, allowAll)
	before := r.service()
	r.start()
	r.setPolicy("spare", "")
	r.until(inPhase(v1alpha1.PhaseBlocked))
	r.Expect(r.service()).To(Equal(before))
	r.Expect(r.release.Get().Spec.Suspend).To(BeFalse())
}

func TestDataIsWeighedBeforeTheRetry(t *testing.T) {
	r := newRig(t)
	resume := r.ns.Pause(apitest.Shutdown, apitest.Labelled("app", "web"))
	r = r.fail(exclusiveClaim+spareClaim, sharedClaim, allowAll)
	r.start()
	r.runTo("await-stopped")
	r.setPolicy("spare", "")
	resume()

	// The claim has moved, so nothing but the hold is left to stop the upgrade.
	r.until(And(HaveField("Run.Stuck", v1alpha1.StuckDataAtStake), saying("/spare would be deleted")))
	r.expectStuck(v1alpha1.StuckDataAtStake)
	r.Expect(r.replicas()).To(Equal(1))
	r.release.Update(apitest.Values(`{"tag": 2}`))
	r.release.Publish("2.0.0")
	r.Expect(r.reconcile()).To(HaveField("Run.Stuck", v1alpha1.StuckDataAtStake), "a newer commit may delete the same")
	r.setPolicy("spare", "keep")
	r.runToItsEnd()
	r.Expect(r.release.Get().Spec.Suspend).To(BeFalse())
}

func TestWithdrawnDeletionStopsThePlan(t *testing.T) {
	r := newRig(t).fail(exclusiveClaim+remedytest.Claim("spare", corev1.ReadWriteOnce, ""), sharedClaim, allowAll,
		apitest.Annotation(v1alpha1.AcceptDeletionAnnotation, "spare"))
	r.start()
	r.runToCopy("data", "warm")
	r.release.Update(func(hr *helmv2.HelmRelease) { delete(hr.Annotations, v1alpha1.AcceptDeletionAnnotation) })
	r.Expect(r.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseAborted), saying("consent to delete spare was withdrawn")))
}

func TestRestoreAnswersForTheUpgradeThatItMayUnblock(t *testing.T) {
	r, backup := migrated(t)
	// Nothing drains the rig's queue, which would pass for a flood.
	r.reconciler.Concurrent = 4
	r.release.Upgrade(sharedClaim + withAddress + remedytest.Claim("spare", corev1.ReadWriteOnce, ""))
	r.release.FailUpgrade(sharedClaim + headless)
	r.Expect(r.askToRestore(backup.Name)).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), HaveField("Remedies", "restore-backup")), "the Service stalls it")

	r.Expect(r.ns.Client.Delete(t.Context(), r.service())).To(Succeed())
	r.Expect(r.lookAgain()).To(And(inPhase(v1alpha1.PhaseBlocked), HaveField("Remedies", "restore-backup"), saying("/spare would be deleted")))
}
