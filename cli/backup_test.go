package cli

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

func TestBackupIsDeletedOnlyIfNothingNeedsIt(t *testing.T) {
	served := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: "data"}}
	served.Status.Phase = corev1.ClaimBound
	anew := served.DeepCopy()
	served.Annotations = map[string]string{v1alpha1.PlanAnnotation: "a1"}
	staging := backupClaim("apps", "data", "a2")
	staging.Labels[v1alpha1.RoleLabel] = v1alpha1.RoleStaging
	reader := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: "reader"}, Spec: corev1.PodSpec{Volumes: []corev1.Volume{{
		Name: "backup", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data-backup-a1"}},
	}}}}
	marked := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "old", Annotations: map[string]string{v1alpha1.MigrationAnnotation: "x"}}}
	restoring := remediation("a2", v1alpha1.PhaseRunning, func(status *v1alpha1.RemediationStatus) { status.Restore = "apps/data-backup-a1" })
	for name, c := range map[string]struct {
		objects []client.Object
		flag    string
		want    OmegaMatcher
	}{
		"unneeded":  {[]client.Object{served}, "--yes", exits(0, "may be erased", "Deleted backup claim apps/data-backup-a1")},
		"not asked": {[]client.Object{served}, "--last-copy", exits(exitError, "Pass --yes to delete")},
		"last copy": {nil, "--yes", exits(exitError, "may be the last copy")},
		"made anew": {[]client.Object{anew}, "--yes", exits(exitError, "made anew")},
		"staged":    {[]client.Object{served, staging}, "--yes", exits(exitError, "a plan is moving the data")},
		"mounted":   {[]client.Object{served, reader}, "--yes", exits(exitError, "pod reader mounts it")},
		"given up":  {[]client.Object{served, marked}, "--yes", exits(exitError, "has not ended")},
		"restored":  {[]client.Object{served, restoring}, "--yes", exits(exitError, "in use by a plan")},
	} {
		t.Run(name, func(t *testing.T) {
			claim := backupClaim("apps", "data", "a1")
			claim.Spec.VolumeName = "old"
			objects := []client.Object{failingRelease(), remediation("a1", v1alpha1.PhaseSucceeded, withBackups), claim}
			for _, obj := range c.objects {
				objects = append(objects, obj.DeepCopyObject().(client.Object))
			}
			w := newWorld(t, objects...)
			got := w.run("backup", "delete", "data-backup-a1", c.flag)
			w.Expect(got).To(c.want)
			w.Expect(w.backups("backup", "list")).To(WithTransform(func(left []string) bool { return len(left) == 0 }, Equal(got.Code == 0)))
		})
	}
}

func TestRestoreLeavesNoRequestOrOldApprovalBehind(t *testing.T) {
	hr := failingRelease()
	hr.Annotations = map[string]string{v1alpha1.ApproveAnnotation: "of-a-pruned-restore"}
	w := newWorld(t, hr, remediation("a1", v1alpha1.PhaseSucceeded, withBackups), backupClaim("apps", "data", "a1"))
	before := planPatience
	planPatience = 50 * time.Millisecond
	t.Cleanup(func() { planPatience = before })
	w.Expect(w.run("backup", "restore", "data-backup-a1", "--yes")).To(exits(exitError, "has made no plan"))
	w.Expect(w.annotations()).To(BeEmpty())
	w.Expect(w.run("backup", "restore", "other")).To(exits(exitError, "backup list -A"))
}
