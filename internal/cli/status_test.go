package cli

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

var threeDaysAgo = metav1.NewTime(time.Now().Add(-72*time.Hour - time.Minute))

func backupClaim(namespace, claim, planID string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: claim + "-backup-" + planID, CreationTimestamp: threeDaysAgo,
			Labels:      map[string]string{v1alpha1.RoleLabel: v1alpha1.RoleBackup, v1alpha1.PlanLabel: planID},
			Annotations: map[string]string{v1alpha1.ClaimAnnotation: claim},
		},
		Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, Capacity: corev1.ResourceList{"storage": resource.MustParse("5Gi")}},
	}
}

func withBackups(status *v1alpha1.RemediationStatus) {
	for _, claim := range []string{"data", "deleted"} {
		status.Backups = append(status.Backups, v1alpha1.Backup{
			Namespace: "apps", Name: claim + "-backup-" + status.PlanID, Claim: claim, Size: resource.MustParse("1Gi"), CreatedAt: threeDaysAgo,
		})
	}
}

func (w *world) backups(args ...string) (listed []string) {
	var doc statusDocument
	w.Expect(json.Unmarshal([]byte(w.run(append(args, "-o", "json")...).Out), &doc)).To(Succeed())
	for _, b := range doc.Backups {
		listed = append(listed, b.Name+" "+b.Release+" "+b.Size.String()+" "+b.State)
	}
	return listed
}

func TestStatusList(t *testing.T) {
	unplanned, healthy := failingRelease(), failingRelease()
	unplanned.Namespace, unplanned.Name, healthy.Name, healthy.Status.Conditions = "other", "blog", "healthy", nil
	w := newWorld(t, failingRelease(), unplanned, healthy, remediation("a1", v1alpha1.PhaseAwaitingApproval), remediation("a2", v1alpha1.PhaseSuperseded))
	w.Expect(w.run("status").Out).To(MatchRegexp(`^RELEASE +PLAN +PHASE +AGE +STATUS\nshop +a1 +AwaitingApproval +\ds +Needs approval for migrate-pvc\n$`))
	w.Expect(w.run("status", "-A").Out).To(MatchRegexp(`^NAMESPACE .*\nflux +shop .*\nother +blog +- +- +\ds +UpgradeFailed, with no plan: .+\n$`))
	w.Expect(w.run("status", "-n", "empty", "-o", "json").Out).To(MatchJSON(`{"releases": [], "backups": [], "warnings": []}`))
}

func TestStatusGivesTheReasonOfAnyStall(t *testing.T) {
	for reason, c := range map[string]struct{ condition, message, advice string }{
		"ArtifactFailed": {"Ready", "no chart version found", "no chart version found"},
		"PendingRelease": {"Released", "Unlocked Helm release flux/shop.v2 in pending-upgrade state", "upgrades again by itself"},
		"UpgradeFailed":  {"Released", `Secret "a" is invalid: data[key]: Invalid value: "hunter2": must be JSON`, "Correct the chart"},
	} {
		hr := failingRelease()
		hr.Status.Conditions = []metav1.Condition{{Type: c.condition, Status: metav1.ConditionFalse, Reason: reason, Message: c.message}}
		w := newWorld(t, hr)
		w.Expect(w.run("status").Out).To(And(ContainSubstring(reason+", with no plan: "), Not(ContainSubstring("hunter2"))))
		w.Expect(w.run("status", "-o", "json").Out).To(And(ContainSubstring(`"reason": "`+reason), Not(ContainSubstring("hunter2"))))
		w.Expect(strings.Join(strings.Fields(w.run("status", "shop").Out), " ")).To(ContainSubstring(c.advice))
	}
}

func TestStatusStory(t *testing.T) {
	hr := failingRelease()
	hr.Spec.Suspend, hr.Annotations = true, map[string]string{v1alpha1.HoldAnnotation: "shop-a1", v1alpha1.AllowAnnotation: "migrate-pvc,\n rerun-jbo"}
	warning := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: "flux", Name: "e"}, InvolvedObject: corev1.ObjectReference{UID: "shop"},
		Source: corev1.EventSource{Component: v1alpha1.Component}, Reason: v1alpha1.ReasonInvalidAnnotation, Message: "rerun-jbo allows nothing",
	}
	w := newWorld(t, hr, warning, backupClaim("apps", "data", "a0"), remediation("a0", v1alpha1.PhaseSucceeded, withBackups),
		remediation("a1", v1alpha1.PhaseRunning, steps(done, v1alpha1.StepRunning), func(status *v1alpha1.RemediationStatus) {
			status.Approval = &v1alpha1.Approval{Annotation: v1alpha1.AllowAnnotation, Value: "migrate-pvc", Manager: "kustomize-controller"}
			status.Progress = &v1alpha1.Progress{Claim: "data", Activity: "copying", BytesDone: 1 << 30, BytesTotal: 4 << 30}
		}))
	w.Expect(w.run("status", "shop").Out).To(And(containing(
		"UpgradeFailed, suspended for Remediation shop-a1", "Allows:   migrate-pvc, rerun-jbo", "written by kustomize-controller",
		"copying data: 25% 1.0 GiB of 4.0 GiB", "► Copy and verify data\n  · Cut over data", "rerun-jbo allows nothing", "abort shop --plan a1 --wait -n flux",
	), MatchRegexp(`a0 +Succeeded`), MatchRegexp(`local +apps +data-backup-a0 +data +flux/shop +5Gi +3d +Bound`)))
}

func TestAnOldSuccessDoesNotHideANewFailure(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseSucceeded))
	w.Expect(w.run("status")).To(exits(0, "UpgradeFailed, with no plan"))
	w.Expect(w.run("status", "shop")).To(exits(0, "We do not know why", "Error:    timed out", "kubectl describe helmrelease shop -n flux"))
	w.Expect(w.run("status", "shop", "--wait")).To(exits(exitError, "no plan to follow"))
}

func TestStatusListsLiveBackups(t *testing.T) {
	served := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: "apps", Name: "old", Labels: map[string]string{kube.NameLabel: "shop", kube.NamespaceLabel: "flux"},
	}}
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseSucceeded, withBackups), remediation("a2", v1alpha1.PhaseRunning), served,
		backupClaim("apps", "data", "a1"), backupClaim("apps", "data", "a2"), backupClaim("apps", "old", "a0"), backupClaim("apps", "stray", "b1"))
	own := []string{"data-backup-a1 shop 5Gi Bound", "data-backup-a2 shop 5Gi InUse", "old-backup-a0 shop 5Gi Bound"}
	w.Expect(w.backups("status", "shop")).To(Equal(own))
	w.Expect(w.backups("status")).To(Equal(own))
	w.Expect(w.backups("status", "-A")).To(Equal(append(own, "stray-backup-b1  5Gi Bound")))
	w.Expect(w.backups("status", "-n", "apps")).To(HaveLen(4))
}

func TestStatusDoesNotWaitForASilentCluster(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseSucceeded, withBackups))
	w.backupTimeout = 200 * time.Millisecond
	w.intercept(interceptor.Funcs{
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			if _, claims := list.(*corev1.PersistentVolumeClaimList); claims {
				<-t.Context().Done()
			}
			return c.List(ctx, list, options...)
		},
	})
	w.Expect(w.run("status", "shop")).To(exits(0, "warning: backup claims in namespace apps", "no answer"))
	w.Expect(w.backups("status", "-A")).To(Equal([]string{"data-backup-a1 shop 1Gi Unknown", "deleted-backup-a1 shop 1Gi Unknown"}))
}

// succeeded has the message that the controller stores, which is true only at the moment when the plan ends.
func succeeded(id string) *v1alpha1.Remediation {
	return remediation(id, v1alpha1.PhaseSucceeded, withBackups, func(s *v1alpha1.RemediationStatus) {
		s.Message = "the release is Ready on revision 4, chart shop@2.0.0. Repaired: PersistentVolumeClaim data. Consumers were stopped for up to 3s at a time, start-up included. " +
			"Delete the backup claims once you no longer need them: apps/data-backup-" + id + ", apps/deleted-backup-" + id
	})
}

func readyRelease() *helmv2.HelmRelease {
	hr := failingRelease()
	hr.Status.Conditions = []metav1.Condition{{Type: "Ready", Status: metav1.ConditionTrue}}
	return hr
}

func TestFinishedPlansDoNotBuryOpenOnes(t *testing.T) {
	long := func(s *v1alpha1.RemediationStatus) { s.Message = strings.Repeat("so it goes ", 60) }
	closed := func(s *v1alpha1.RemediationStatus) { s.ReleaseRecovered = true }
	var objects []client.Object
	for namespace, rem := range map[string]*v1alpha1.Remediation{
		"a": succeeded("a1"), "b": remediation("b1", v1alpha1.PhaseAborted, long, closed), "c": remediation("c1", v1alpha1.PhaseSuperseded, long),
		"x": remediation("x1", v1alpha1.PhaseFailed, long), "y": remediation("y1", v1alpha1.PhaseAwaitingApproval),
	} {
		hr := readyRelease()
		if namespace > "c" {
			hr = failingRelease()
		}
		hr.Namespace, rem.Namespace = namespace, namespace
		objects = append(objects, hr, rem)
	}
	w := newWorld(t, objects...)
	var order string
	for _, row := range strings.Split(strings.TrimSpace(w.run("status", "-A").Out), "\n")[1:] {
		order += row[:1]
		w.Expect(utf8.RuneCountInString(row)).To(BeNumerically("<", 140), row)
	}
	w.Expect(order).To(Equal("xyabc"))
	w.Expect(w.run("status", "shop", "-n", "x")).To(exits(0, strings.Repeat("so it goes ", 59)))
}

func TestADeletedReleaseIsNotCalledReady(t *testing.T) {
	other, otherPlan := readyRelease(), succeeded("b1")
	other.Namespace, otherPlan.Namespace = "other", "other"
	w := newWorld(t, succeeded("a1"), other, otherPlan)
	for _, args := range []string{"status", "status -A", "status shop", "status shop-a1", "status shop --wait"} {
		got := w.run(strings.Fields(args)...)
		w.Expect(got).To(exits(0, "deleted"), args)
		w.Expect(got.Out).NotTo(ContainSubstring("Ready"), args)
	}
	w.Expect(w.run("status", "-A").Out).To(MatchRegexp(`flux +shop +a1 +Succeeded +\w+ +The HelmRelease has been deleted\nother +shop +b1 .* Repaired by migrate-pvc\n`))

	going := readyRelease()
	going.DeletionTimestamp, going.Finalizers = new(metav1.Now()), []string{"finalizers.fluxcd.io"}
	w = newWorld(t, going, succeeded("a1"))
	w.Expect(w.run("status", "shop").Out).To(And(ContainSubstring("State:    being deleted"), Not(ContainSubstring("Ready"))))
}

func TestOnlyBackupsThatExistAreOfferedForDeletion(t *testing.T) {
	claim := backupClaim("apps", "data", "a1")
	w := newWorld(t, readyRelease(), succeeded("a0"), succeeded("a1"), claim)
	w.Expect(w.run("status", "shop")).To(exits(0, "backup delete apps/data-backup-a1 -n flux"))
	w.Expect(w.client.Delete(t.Context(), claim)).To(Succeed())
	for _, args := range []string{"status", "status -A", "status shop", "status shop --wait"} {
		got := w.run(strings.Fields(args)...)
		w.Expect(got).To(exits(0, "Repaired by migrate-pvc"), args)
		w.Expect(got.Out).NotTo(ContainSubstring("backup"), args)
	}
}

func TestWaitQuotesAMessageThatIsFresh(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseRunning))
	w.watches(nil, watch.Event{Type: watch.Modified, Object: succeeded("a1")})
	w.Expect(w.run("status", "shop", "--wait")).To(exits(0, "Succeeded: the release is Ready on revision 4", "Delete the backup claims"))
}

func TestSuccessNamesARestoreAndWhatWasLeftAlone(t *testing.T) {
	rem := succeeded("a1")
	rem.Status.Restore, rem.Status.Steps[0].Left = "apps/old", true
	NewWithT(t).Expect(describeSuccess(rem)).To(Equal("Restored the data of backup claim apps/old. Some objects were left alone"))
}
