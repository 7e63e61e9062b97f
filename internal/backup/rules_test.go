package backup

import (
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

func release(edits ...func(*plans.Subject)) *plans.Subject {
	of := &plans.Subject{Subject: policy.Subject{Release: &helmv2.HelmRelease{}}}
	for _, edit := range edits {
		edit(of)
	}
	return of
}

func running(plan v1alpha1.Plan) func(*plans.Subject) {
	return func(of *plans.Subject) {
		of.Remediations = append(of.Remediations, &v1alpha1.Remediation{Status: v1alpha1.RemediationStatus{Phase: v1alpha1.PhaseRunning, Plan: plan}})
	}
}

func requested(backup string) func(*plans.Subject) {
	return func(of *plans.Subject) {
		of.Release.Annotations = map[string]string{v1alpha1.RestoreAnnotation: backup}
	}
}

func gone(of *plans.Subject) { of.Release = nil }

// unneeded is the backup of plan a1, whose claim is Bound and still has the data that the plan gave it.
func unneeded() *Deletion {
	d := &Deletion{Backup: Claim{Backup: v1alpha1.Backup{Namespace: "apps", Name: "old", Claim: "data"}, PlanID: "a1"}, Subject: release()}
	d.Object.Labels, d.Migrated.Annotations = map[string]string{v1alpha1.PlanLabel: "a1"}, map[string]string{v1alpha1.PlanAnnotation: "a1"}
	d.Migrated.Status.Phase, d.Backups = corev1.ClaimBound, []corev1.PersistentVolumeClaim{d.Object}
	return d
}

func TestWhyNotDelete(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Deletion)
		want   plans.Reason
	}{
		"nothing needs it":            {func(*Deletion) {}, ""},
		"its release is gone":         {func(d *Deletion) { d.Subject = release(gone) }, ""},
		"an unrelated plan runs":      {func(d *Deletion) { d.Subject = release(running(v1alpha1.Plan{PlanID: "b1"})) }, ""},
		"another restore is wanted":   {func(d *Deletion) { d.Subject = release(requested("apps/other")) }, ""},
		"its plan runs":               {func(d *Deletion) { d.Subject = release(running(v1alpha1.Plan{PlanID: "a1"})) }, InUse},
		"it is being restored":        {func(d *Deletion) { d.Subject = release(running(v1alpha1.Plan{Restore: "apps/old"})) }, InUse},
		"its restore is wanted":       {func(d *Deletion) { d.Subject = release(requested("apps/old b1 f")) }, InUse},
		"the claim is being moved":    {func(d *Deletion) { d.Staging = make([]corev1.PersistentVolumeClaim, 1) }, Migrating},
		"its migration was given up":  {func(d *Deletion) { d.Volume.Annotations = map[string]string{v1alpha1.MigrationAnnotation: "x"} }, Unfinished},
		"a pod mounts it":             {func(d *Deletion) { d.Pods = make([]corev1.Pod, 1) }, Mounted},
		"the claim is gone":           {func(d *Deletion) { d.Migrated = corev1.PersistentVolumeClaim{} }, LastCopy},
		"the claim is Lost":           {func(d *Deletion) { d.Migrated.Status.Phase = corev1.ClaimLost }, LastCopy},
		"the claim is being deleted":  {func(d *Deletion) { d.Migrated.DeletionTimestamp = new(metav1.Now()) }, LastCopy},
		"the claim was made anew":     {func(d *Deletion) { d.Migrated.Annotations = nil }, LastCopy},
		"the claim has other origins": {func(d *Deletion) { d.Migrated.Annotations[v1alpha1.OriginAnnotation] = "another" }, LastCopy},
	} {
		t.Run(name, func(t *testing.T) {
			g, d := NewWithT(t), unneeded()
			c.change(d)
			g.Expect(plans.ReasonOf(WhyNotDelete(d))).To(Equal(c.want))
			d.EvenIfLast = true
			if c.want == LastCopy {
				c.want = ""
			}
			g.Expect(plans.ReasonOf(WhyNotDelete(d))).To(Equal(c.want), "with consent to delete the last copy")
		})
	}
}

func TestWhyNotRestore(t *testing.T) {
	for want, of := range map[plans.Reason]*plans.Subject{
		"": release(), plans.ReleaseGone: release(gone), PlanRunning: release(running(v1alpha1.Plan{})), AlreadyRequested: release(requested("apps/other")),
	} {
		NewWithT(t).Expect(plans.ReasonOf(WhyNotRestore(of))).To(Equal(want))
	}
}

func TestPick(t *testing.T) {
	claim := func(namespace, name, state string) Claim {
		return Claim{Backup: v1alpha1.Backup{Namespace: namespace, Name: name}, State: state}
	}
	all := Listing{Backups: []Claim{claim("a", "twice", "Bound"), claim("b", "twice", "Bound"), claim("a", "busy", StateInUse), claim("a", "far", StateUnknown)}}
	for name, want := range map[string]plans.Reason{"b/twice": "", "twice": Ambiguous, "absent": NotFound, "busy": InUse, "far": Unreadable} {
		found, err := all.pick("flux", name)
		NewWithT(t).Expect(plans.ReasonOf(err)).To(Equal(want), name)
		NewWithT(t).Expect(found.Key().String() == name).To(Equal(want == ""), name)
	}
}

func TestEachClusterIsSearchedOnce(t *testing.T) {
	on := func(cluster, target string) *plans.Subject {
		of := release()
		of.Release.Spec.TargetNamespace = target
		if cluster != "" {
			of.Release.Spec.KubeConfig = &meta.KubeConfigReference{SecretRef: &meta.SecretKeyReference{Name: cluster}}
		}
		return of
	}
	all := []*plans.Subject{on("a", "shop"), on("b", "shop"), on("a", "shop"), on("b", "mail"), on("b", "shop"), on("", "apps"), release(gone), on("", "more")}
	NewWithT(t).Expect(releasePlaces(all)).To(Equal([]place{{all[0].Release, "shop"}, {all[1].Release, ""}, {nil, "apps"}, {nil, "more"}}))
}
