package controller

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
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
