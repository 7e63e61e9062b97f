package controller

import (
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// migrated returns a rig whose claim has a backup.
func migrated(t *testing.T) (*rig, *corev1.PersistentVolumeClaim) {
	r := migrating(t)
	return r, apitest.Get[corev1.PersistentVolumeClaim](r.ns, r.succeed().Backups[0].Name)
}

func (r *rig) askToRestore(name string) v1alpha1.RemediationStatus {
	r.release.Update(apitest.Annotation(v1alpha1.RestoreAnnotation, r.ns.Name+"/"+name))
	return r.reconcile()
}

func TestRestoreNeedsAnApprovalAndCanBeAborted(t *testing.T) {
	r, backup := migrated(t)
	volume := r.claim().Spec.VolumeName
	r.release.Update(apitest.Annotation(v1alpha1.AllowAnnotation, "migrate-pvc, restore-backup"))
	r.server.takeWrites()
	status := r.askToRestore(backup.Name)
	r.Expect(status).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), HaveField("Remedies", "restore-backup")))
	r.expectOnlyRecords()

	r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, status.PlanID))
	r.start()
	resume := r.ns.Pause(apitest.Shutdown, apitest.Labelled("app", "web"))
	r.Expect(r.runTo("await-stopped")).To(withStep("copy-backup", v1alpha1.StepDone))
	r.release.Update(apitest.Annotation(v1alpha1.RestoreAnnotation, ""))
	r.reconcile()
	resume()
	r.Expect(r.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseAborted), saying("Everything was put back")))
	r.Expect(r.claim().Spec.VolumeName).To(Equal(volume))
	r.Expect(r.release.Get().Annotations).NotTo(HaveKey(v1alpha1.ApproveAnnotation))
	r.Expect(r.replicas()).To(Equal(1))
	r.Expect(apitest.Get[corev1.PersistentVolumeClaim](r.ns, backup.Name)).To(Equal(backup))
}

// Lifting a hold has Flux attempt a failed upgrade again.
func TestRestoreOfAFailingRelease(t *testing.T) {
	r, backup := migrated(t)
	healthy := r.askToRestore(backup.Name)
	r.Expect(healthy.Blockers[0].Impact).NotTo(ContainSubstring("hooks"))

	r.release.Upgrade(sharedClaim + withAddress)
	r.release.FailUpgrade(sharedClaim + headless)
	failing := r.reconcile()
	r.Expect(failing).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), Not(HaveField("PlanID", healthy.PlanID))))
	r.Expect(failing.Blockers[0].Impact).To(ContainSubstring("its hooks run on the restored data"))

	r.release.Update(func(hr *helmv2.HelmRelease) {
		hr.Spec.Upgrade = &helmv2.Upgrade{Remediation: &helmv2.UpgradeRemediation{Retries: 1, Strategy: new(helmv2.UninstallRemediationStrategy)}}
	})
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseBlocked), saying("Flux would uninstall the release")))
}

func TestRestoreThatHasEndedBadlyHoldsUpNoRepair(t *testing.T) {
	r, backup := migrated(t)
	r.release.Upgrade(sharedClaim + withAddress)
	r.release.Update(apitest.Annotation(v1alpha1.AllowAnnotation, ""))
	r.release.FailUpgrade(sharedClaim + headless)
	r.askToRestore(backup.Name)
	restore := r.plan()
	restore.Spec.Abort = true
	r.Expect(r.ns.Client.Update(t.Context(), restore)).To(Succeed())
	r.reconcile()
	repair := r.reconcile()
	r.Expect(repair.Remedies).To(Equal("recreate-service"))

	r.Expect(r.askToRestore(backup.Name)).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), HaveField("PlanID", repair.PlanID)))
	r.Expect(r.release.Get().Annotations).NotTo(HaveKey(v1alpha1.RestoreAnnotation))
	r.Expect(r.events()).To(ContainElement(And(HaveField("Type", corev1.EventTypeWarning), saying(restore.Status.PlanID+" for it"), saying("helm-remediator retry app"))))
}

func TestRestoresThatAreBlocked(t *testing.T) {
	r, backup := migrated(t)
	for name, cause := range map[string]string{"absent": "there is no backup claim", "data": "there is no backup claim", "a/b": "is not a backup claim's"} {
		r.Expect(r.askToRestore(name)).To(And(inPhase(v1alpha1.PhaseBlocked), saying(cause)), name)
	}

	// Another release's claim, and its backup.
	r.ns.Create(remedytest.Claim("theirs", corev1.ReadWriteOnce, ""))
	r.ns.Create(strings.Replace(remedytest.Claim("theirs-backup", corev1.ReadWriteOnce, ""), "name: theirs-backup",
		"name: theirs-backup, labels: {"+v1alpha1.RoleLabel+": backup}, annotations: {"+v1alpha1.ClaimAnnotation+": theirs}", 1))
	r.Expect(r.askToRestore("theirs-backup")).To(And(inPhase(v1alpha1.PhaseBlocked), saying("not labelled as this release's")))

	r.ns.Create(remedytest.Workload("Deployment", "reader", "old", "", backup.Name))
	r.ns.Settle()
	r.Expect(r.askToRestore(backup.Name)).To(And(inPhase(v1alpha1.PhaseBlocked), saying("can write to backup claim")))
}

func TestRestoreOfALostClaimKeepsItsCopyUnderATightQuota(t *testing.T) {
	r, backup := migrated(t)
	apitest.Change(r.ns, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(0)) })
	r.Expect(r.ns.Client.Delete(t.Context(), r.claim())).To(Succeed())
	// That is room for the backup, the staging claim and the claim, but not for a second staging claim.
	r.ns.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: tight}, spec: {hard: {persistentvolumeclaims: 3}}}`)
	r.awaitQuota("1")
	r.release.Update(r.windowIn(time.Hour))
	r.approve(r.askToRestore(backup.Name).PlanID)
	r.start()
	r.until(waitsAside)
	r.awaitQuota("2")
	r.Expect(r.lookAgain()).To(waitsAside)
}
