package policy

import (
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/remediate"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// migration is a plan that takes the claim data from one class to another.
func migration(id, from, to string) *v1alpha1.Remediation {
	rem := &v1alpha1.Remediation{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "app-" + id}}
	rem.Status.ReleaseUID, rem.Status.PlanID = "uid", id
	rem.Status.Blockers = []v1alpha1.Blocker{{
		Kind: "PersistentVolumeClaim", Namespace: "shop", Name: "data", Remedy: v1alpha1.MigratePVC,
		Changes: []v1alpha1.Change{{Field: "spec.storageClassName", Old: from, New: to}},
	}}
	return rem
}

func allowedRelease() *helmv2.HelmRelease {
	hr := annotated(v1alpha1.AllowAnnotation, "migrate-pvc")
	hr.UID = "uid"
	conditions.MarkFalse(hr, helmv2.ReleasedCondition, helmv2.UpgradeFailedReason, "failed")
	return hr
}

func TestMayStart(t *testing.T) {
	// Unless a case says otherwise, the earlier plan has moved the claim from a to b, and this one moves it on to c.
	type state struct {
		hr           *helmv2.HelmRelease
		rem, earlier *v1alpha1.Remediation
	}
	type edits = []func(state)
	approved := func(s state) { s.hr.Annotations[v1alpha1.ApproveAnnotation] = "new" }
	reversing := func(s state) { s.rem.Status.Blockers[0].Changes[0].New = "a" }
	failed := func(s state) { s.earlier.Status.Phase, s.earlier.Status.ReleaseRecovered = v1alpha1.PhaseFailed, false }
	marked := func(s state) { s.hr.Annotations[v1alpha1.AbortedAnnotation] = "old" }
	ago := func(age time.Duration) func(state) {
		return func(s state) { s.earlier.Status.FinishedAt.Time = now.Add(-age) }
	}
	for name, c := range map[string]struct {
		edits edits
		want  Reason
	}{
		"allowed":                    {nil, None},
		"no consent":                 {edits{func(s state) { s.hr.Annotations = nil }}, NoConsent},
		"blocked":                    {edits{approved, func(s state) { s.rem.Status.Problems = []string{"no"} }}, NoConsent},
		"release being deleted":      {edits{func(s state) { s.hr.DeletionTimestamp = &metav1.Time{} }}, Withdrawn},
		"plan being deleted":         {edits{func(s state) { s.rem.DeletionTimestamp = &metav1.Time{} }}, Withdrawn},
		"aborted":                    {edits{func(s state) { s.rem.Spec.Abort = true }}, Withdrawn},
		"no longer failing":          {edits{func(s state) { s.hr.Status.Conditions = nil }}, Withdrawn},
		"abort mark":                 {edits{marked}, AbortMark},
		"abort mark, approved":       {edits{marked, approved}, AbortMark},
		"earlier failure":            {edits{failed}, EarlierAttempt},
		"earlier failure, approved":  {edits{failed, approved}, None},
		"a former release's failure": {edits{failed, func(s state) { s.earlier.Status.ReleaseUID = "former" }}, None},
		"reversal":                   {edits{reversing}, Reversal},
		"reversal on the last day":   {edits{reversing, ago(30 * 24 * time.Hour)}, Reversal},
		"reversal after that":        {edits{reversing, ago(30*24*time.Hour + time.Second)}, None},
		"reversal, approved":         {edits{reversing, approved}, None},
		"reversal of a rebind": {edits{reversing, func(s state) {
			status := &s.earlier.Status
			status.Phase, status.Backups, status.Blockers[0].Remedy = v1alpha1.PhaseSuperseded, nil, v1alpha1.RebindPVC
			status.Steps = []v1alpha1.Step{{State: v1alpha1.StepDone}}
		}}, Reversal},
		"reversal of no move": {edits{reversing, func(s state) { s.earlier.Status.Backups = nil }}, None},
		"another claim":       {edits{reversing, func(s state) { s.rem.Status.Blockers[0].Name = "logs" }}, None},
		"suspended":           {edits{func(s state) { s.hr.Spec.Suspend = true }}, NotCurrent},
		"spec not attempted":  {edits{approved, func(s state) { s.hr.Generation++ }}, NotCurrent},
	} {
		s := state{allowedRelease(), migration("new", "b", "c"), migration("old", "a", "b")}
		s.earlier.Status.Phase, s.earlier.Status.ReleaseRecovered, s.earlier.Status.FinishedAt = v1alpha1.PhaseSucceeded, true, &metav1.Time{Time: now}
		s.earlier.Status.Backups = []v1alpha1.Backup{{Namespace: "shop", Claim: "data"}}
		for _, edit := range c.edits {
			edit(s)
		}
		g, verdict := NewWithT(t), Subject{s.hr, []*v1alpha1.Remediation{s.earlier, s.rem}}.MayStart(s.rem, now)
		g.Expect(verdict.Reason).To(Equal(c.want), name)
		g.Expect(verdict.Message == "").To(Equal(c.want == None), name)
	}
	NewWithT(t).Expect(Subject{}.MayStart(migration("new", "a", "b"), now).Reason).To(Equal(Withdrawn), "no release")
}

func TestInterruption(t *testing.T) {
	type (
		release = *helmv2.HelmRelease
		plan    = *v1alpha1.Remediation
	)
	for cause, change := range map[string]func(release, plan){
		"":                                     func(release, plan) {},
		"the Remediation was deleted":          func(_ release, rem plan) { rem.DeletionTimestamp = &metav1.Time{} },
		"spec.abort was set":                   func(_ release, rem plan) { rem.Spec.Abort = true },
		"the HelmRelease was deleted":          func(hr release, _ plan) { hr.DeletionTimestamp = &metav1.Time{} },
		"somebody resumed the release":         func(hr release, _ plan) { hr.Spec.Suspend = false },
		"somebody changed the release":         func(hr release, _ plan) { flux.Unmark(hr) },
		"consent was withdrawn":                func(hr release, _ plan) { delete(hr.Annotations, v1alpha1.AllowAnnotation) },
		"consent to lose acls was withdrawn":   func(hr release, _ plan) { hr.Annotations[v1alpha1.AcceptLossAnnotation] = "xattrs, owners" },
		"consent to a cold copy was withdrawn": func(hr release, _ plan) { delete(hr.Annotations, v1alpha1.ColdCopyAnnotation) },
		"consent to migrate the StatefulSet's claims was withdrawn": func(hr release, _ plan) {
			hr.Annotations[v1alpha1.StatefulSetClaimsAnnotation] = v1alpha1.ClaimsKeep
		},
	} {
		hr, rem := allowedRelease(), migration("new", "a", "b")
		hr.Annotations[v1alpha1.StatefulSetClaimsAnnotation], rem.Status.Run = v1alpha1.ClaimsMigrate, &v1alpha1.Run{}
		flux.Suspend(hr, rem.Name)
		hr.Annotations[v1alpha1.AcceptLossAnnotation], hr.Annotations[v1alpha1.ColdCopyAnnotation] = "ACLs,\n xattrs", "fallback"
		frozen := &remediate.Plan{Summary: rem.Status.Plan, MigratesTemplateClaims: true, Terms: TermsOf(hr)}
		change(hr, rem)
		var want *v1alpha1.Stop
		if cause != "" {
			want = &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted, Cause: cause}
		}
		NewWithT(t).Expect(Interruption(hr, rem, frozen)).To(Equal(want))
	}
}

func TestMisspeltTermsAcceptNothing(t *testing.T) {
	g, hr := NewWithT(t), allowedRelease()
	hr.Annotations[v1alpha1.AcceptLossAnnotation], hr.Annotations[v1alpha1.ColdCopyAnnotation] = "hardlinks, all", "true"
	g.Expect(TermsOf(hr)).To(And(HaveField("Losses", BeEmpty()), HaveField("ColdFallback", false)))
	g.Expect(AnnotationFaults(hr)).To(ConsistOf(HaveSuffix(`is "hard-links"`), HavePrefix(`"all" in`), HaveSuffix(`are "fallback" and "no-snapshot"`)))
}

func TestMaxDowntimeAsPeopleWriteIt(t *testing.T) {
	g, hr := NewWithT(t), allowedRelease()
	for text, want := range map[string]time.Duration{"": 0, "30s": 30 * time.Second, " 30 S\n": 30 * time.Second, "1m 30s": 90 * time.Second, "1.5m": 90 * time.Second} {
		hr.Annotations[v1alpha1.MaxDowntimeAnnotation] = text
		g.Expect(TermsOf(hr).MaxDowntime.Limit()).To(Equal(want), text)
		g.Expect(AnnotationFaults(hr)).To(BeEmpty())
	}
	for text, want := range map[string]string{"30": "not a duration", "30 seconds": "not a duration", "1 30s": "not a duration", "0": "too short", "-30s": "too short", "4s": "too short"} {
		hr.Annotations[v1alpha1.MaxDowntimeAnnotation] = text
		g.Expect(TermsOf(hr).MaxDowntime.Limit()).Error().To(MatchError(ContainSubstring(want)), text)
		g.Expect(AnnotationFaults(hr)).To(ConsistOf(ContainSubstring(want)))
	}
}
