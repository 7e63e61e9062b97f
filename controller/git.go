package controller

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// Flux writes a release again and again from Git. This file keeps that from taking back a consent that was given by hand,
// and gives the release back to Git after a hold.

const writerRecheck = 200 * time.Millisecond

// secureConsent keeps Git from taking back the consent that a waiting plan has.
func (j *journal) secureConsent(ctx context.Context) error {
	if j.DiagnoseOnly {
		return nil
	}
	if err := j.rescueApproval(ctx); err != nil {
		return err
	}
	return j.keepConsent(ctx, policy.ConsentTo(j.Release, &j.rem.Status.Plan) != "")
}

// rescueApproval moves an approval that has overwritten Git's to where Flux leaves it alone.
func (j *journal) rescueApproval(ctx context.Context) error {
	inGit := policy.ApprovalKey(j.Release) == v1alpha1.ApproveByHandAnnotation
	if inGit || !j.memo.approvedInGit || policy.ConsentTo(j.Release, &j.rem.Status.Plan) != v1alpha1.ApproveAnnotation {
		j.memo.approvedInGit = inGit
		return nil
	}
	// Git's own value is left for Flux to put back, which also makes it that value's manager again.
	hr := j.Release.DeepCopy()
	author := kube.ManagersOf(hr, "metadata", "annotations", v1alpha1.ApproveAnnotation)
	if err := kube.Patch(ctx, client.WithFieldOwner(j.client, kube.ListOr(author, v1alpha1.Component)), hr, func() {
		delete(hr.Annotations, v1alpha1.ApproveAnnotation)
		hr.Annotations[v1alpha1.ApproveByHandAnnotation] = j.rem.Status.PlanID
	}); err != nil {
		return err
	}
	j.Release, j.memo.approvedInGit = hr, false
	return nil
}

// keepConsent becomes a second manager of those of our annotations that kubectl has written, which kustomize-controller
// would strip. Without keep, it lets go of them.
func (p *pass) keepConsent(ctx context.Context, keep bool) error {
	hr, changed := p.Release, false
	kept := maps.Clone(hr.Annotations)
	maps.DeleteFunc(kept, func(key, _ string) bool {
		if !strings.HasPrefix(key, policy.AnnotationPrefix) {
			return true
		}
		has := slices.Contains(kube.ManagersOf(hr, "metadata", "annotations", key), policy.KeepingManager)
		wants := keep && (has && !flux.SetInGit(hr, "metadata", "annotations", key) || flux.WouldBeStripped(hr, key))
		changed = changed || has != wants
		return !wants
	})
	if !changed || p.DiagnoseOnly {
		return nil
	}
	applied := &kube.Object{}
	applied.SetGroupVersionKind(helmv2.GroupVersion.WithKind(helmv2.HelmReleaseKind))
	applied.SetNamespace(hr.Namespace)
	applied.SetName(hr.Name)
	applied.SetResourceVersion(hr.ResourceVersion)
	if len(kept) > 0 {
		applied.SetAnnotations(kept)
	}
	if err := p.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(applied), client.FieldOwner(policy.KeepingManager)); err != nil {
		return err
	}
	p.Release = kube.As[helmv2.HelmRelease](applied)
	return nil
}

// dropSpentApproval takes off an approval by hand, and a signature, once its release has recovered, since Git never will.
// A signature also goes with its approval, or it would be lent to the next.
func (p *pass) dropSpentApproval(hr *helmv2.HelmRelease) {
	for _, key := range []string{v1alpha1.ApproveByHandAnnotation, v1alpha1.ApprovedByAnnotation} {
		planID, _, _ := strings.Cut(hr.Annotations[key], " ")
		if key == v1alpha1.ApprovedByAnnotation && !policy.Approves(hr, planID) || slices.ContainsFunc(p.Remediations, func(rem *v1alpha1.Remediation) bool {
			return rem.Status.ReleaseRecovered && rem.Status.PlanID == planID
		}) {
			delete(hr.Annotations, key)
		}
	}
}

// hide reports whether the release can be suspended without Git resuming it.
func (j *journal) hide(ctx context.Context) (bool, error) {
	status := &j.rem.Status
	if !flux.SetInGit(j.Release, "spec", "suspend") {
		return true, nil
	}
	if err := j.changeRelease(ctx, func(hr *helmv2.HelmRelease) { flux.Shield(hr, status.Run.Shield != nil) }); err != nil {
		return false, err
	}
	writer, err := flux.UnitOf(j.Release).Writer(ctx, j.client)
	if err != nil {
		return false, err
	}
	parent, _ := writer.Object.(*helmv2.HelmRelease)
	busy := parent != nil && flux.IsBusy(parent) && !flux.IsAttempting(parent) || status.Run.Shield != nil && kube.MayBeApplying(ctx, j.client, j.Release)
	// Past the limit, a resume is still noticed.
	if !busy || status.Approval == nil || j.Clock.Since(status.Approval.Time.Time) > j.Limits.Step {
		return true, nil
	}
	status.Message = "Waiting for " + writer.String() + " to end its reconcile"
	j.lookAgain(writerRecheck)
	return false, nil
}

// giveBack has a Kustomization from which the release was hidden apply it again.
func (j *journal) giveBack(ctx context.Context) error {
	run := j.rem.Status.Run
	if run.Shield == nil || j.Release.DeletionTimestamp != nil {
		return nil
	}
	writer, err := flux.Shielding(ctx, j.client, run.Shield)
	switch {
	case err != nil:
		return err
	case writer.Lists(flux.UnitOf(j.Release).UnitRef):
		return j.requestReconcile(ctx, writer, string(j.rem.UID)+"-lifted")
	}
	run.Shield.Unpruned = true
	j.alarm(ctx, v1alpha1.ReasonLeftAlone, "%s has let go of the release while our hold hid it, and so has not pruned it. "+
		"If you have removed it from Git, delete the HelmRelease", writer)
	return nil
}
