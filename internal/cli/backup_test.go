package cli

import (
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

func TestBackupIsDeletedOnlyIfNothingNeedsIt(t *testing.T) {
	served := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: "data"}}
	served.Status.Phase = corev1.ClaimBound
	anew := served.DeepCopy()
	served.Annotations = map[string]string{v1alpha1.PlanAnnotation: "a1"}
	recreated := served.DeepCopy()
	recreated.Annotations[v1alpha1.PlanAnnotation] = "a2"
	// The volume controller tells a claim that has named its volume from one for which it has chosen.
	handed := recreated.DeepCopy()
	handed.Annotations["pv.kubernetes.io/bind-completed"] = "yes"
	provisioned, unrelated := handed.DeepCopy(), handed.DeepCopy()
	provisioned.Annotations["pv.kubernetes.io/bound-by-controller"] = "yes"
	unrelated.Annotations[v1alpha1.OriginAnnotation] = "another"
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
		"unneeded":              {[]client.Object{served}, "--yes", exits(0, "may be erased", "Deleted backup claim apps/data-backup-a1")},
		"not asked":             {[]client.Object{served}, "--last-copy", exits(exitError, "Pass --yes to delete")},
		"last copy":             {nil, "--yes", exits(exitError, "may be the last copy")},
		"made anew":             {[]client.Object{anew}, "--yes", exits(exitError, "made anew")},
		"recreated":             {[]client.Object{recreated, backupClaim("apps", "other", "a2")}, "--yes", exits(exitError, "made anew")},
		"moved again":           {[]client.Object{recreated, backupClaim("apps", "data", "a2")}, "--yes", exits(0, "Deleted backup claim apps/data-backup-a1")},
		"newest backup deleted": {[]client.Object{handed}, "--yes", exits(0, "Deleted backup claim apps/data-backup-a1")},
		"recreated and bound":   {[]client.Object{provisioned}, "--yes", exits(exitError, "made anew")},
		"made anew and moved":   {[]client.Object{unrelated, backupClaim("apps", "data", "a2")}, "--yes", exits(exitError, "made anew")},
		"staged":                {[]client.Object{served, staging}, "--yes", exits(exitError, "a plan is moving the data")},
		"mounted":               {[]client.Object{served, reader}, "--yes", exits(exitError, "pod reader mounts it")},
		"given up":              {[]client.Object{served, marked}, "--yes", exits(exitError, "has not ended")},
		"restored":              {[]client.Object{served, restoring}, "--yes", exits(exitError, "in use by a plan")},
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
			kept := slices.ContainsFunc(w.backups("backup", "list"), func(row string) bool { return strings.HasPrefix(row, claim.Name) })
			w.Expect(kept).To(Equal(got.Code != 0))
		})
	}
}

func TestBackupIsInspectedAgainAfterTheQuestion(t *testing.T) {
	migrated := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: "data", Annotations: map[string]string{v1alpha1.PlanAnnotation: "a1"}}}
	migrated.Status.Phase = corev1.ClaimBound
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseSucceeded, withBackups), backupClaim("apps", "data", "a1"), migrated)
	w.Expect(w.runWith(w.answering(func() string {
		w.Expect(w.client.Delete(t.Context(), migrated)).To(Succeed())
		return "y"
	}), "backup", "delete", "data-backup-a1")).To(exits(exitError, "may be the last copy", "pass --last-copy"))
	w.Expect(w.backups("backup", "list")).To(HaveLen(1))
}

func TestBackupsOutliveTheirRemediation(t *testing.T) {
	healthy, labels := failingRelease(), map[string]string{kube.NameLabel: "shop", kube.NamespaceLabel: "flux"}
	healthy.Status.Conditions = nil
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: "db", Labels: labels}}
	set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "rows"}}}
	w := newWorld(t, healthy, set, backupClaim("apps", "data", "a1"), backupClaim("apps", "rows-db-0", "a1"),
		&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: "data", Labels: labels}},
		&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: "rows-db-0"}})
	w.Expect(w.backups("backup", "list")).To(Equal([]string{"data-backup-a1 shop 5Gi Bound", "rows-db-0-backup-a1 shop 5Gi Bound"}))
	w.Expect(w.run("backup", "delete", "data-backup-a1", "--yes", "--last-copy")).To(exits(0, "Deleted"))
}

func TestBackupsOutliveTheirClaimToo(t *testing.T) {
	healthy := failingRelease()
	healthy.UID, healthy.Status.Conditions = "its-uid", nil
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{
		Namespace: "apps", Name: "db", Labels: map[string]string{kube.NameLabel: "shop", kube.NamespaceLabel: "flux"},
	}}
	set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "rows"}}}
	ours, theirs := backupClaim("apps", "data", "a1"), backupClaim("apps", "other", "b1")
	ours.Annotations[v1alpha1.MigrationAnnotation], theirs.Annotations[v1alpha1.MigrationAnnotation] = "its-uid/a1/apps/data", "another/b1/apps/other"
	w := newWorld(t, healthy, set, ours, theirs, backupClaim("apps", "rows-db-0", "a1"))
	w.Expect(w.backups("backup", "list")).To(Equal([]string{"data-backup-a1 shop 5Gi Bound", "rows-db-0-backup-a1 shop 5Gi Bound"}))
}

func TestBackupsOfADeletedReleaseAreNotPassedOver(t *testing.T) {
	w := newWorld(t, remediation("a1", v1alpha1.PhaseSucceeded, withBackups), backupClaim("apps", "data", "a1"))
	w.Expect(w.run("backup", "list")).To(And(exits(0, "apps/deleted-backup-a1 may still be"), Not(exits(0, "apps/data-backup-a1 may still be"))))
}
