package admission

import (
	"context"
	"maps"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// ConsentKeeper keeps Flux, which writes a release from Git again and again, from taking back consent that was given by hand.
type ConsentKeeper struct {
	Pass *pass.Pass
	// ApprovedInGit outlasts the pass. It is set if Git was last seen to hold an approval, which an approval by hand then hides.
	ApprovedInGit *bool
}

// Secure keeps the consent that a waiting plan has.
func (c ConsentKeeper) Secure(ctx context.Context, plan *v1alpha1.Plan) error {
	if c.Pass.DiagnoseOnly {
		return nil
	}
	if err := c.moveApproval(ctx, plan); err != nil {
		return err
	}
	return c.Keep(ctx, policy.ConsentTo(c.Pass.Release, plan) != "")
}

// moveApproval moves an approval that has overwritten Git's to where Flux leaves it alone.
func (c ConsentKeeper) moveApproval(ctx context.Context, plan *v1alpha1.Plan) error {
	inGit := policy.ApprovalKey(c.Pass.Release) == v1alpha1.ApproveByHandAnnotation
	if inGit || !*c.ApprovedInGit || policy.ConsentTo(c.Pass.Release, plan) != v1alpha1.ApproveAnnotation {
		*c.ApprovedInGit = inGit
		return nil
	}
	// Git's own value is left for Flux to put back, which also makes it that value's manager again.
	hr := c.Pass.Release.DeepCopy()
	author := kube.ManagersOf(hr, "metadata", "annotations", v1alpha1.ApproveAnnotation)
	if err := kube.Patch(ctx, client.WithFieldOwner(c.Pass.Client, kube.ListOr(author, v1alpha1.Component)), hr, func() {
		delete(hr.Annotations, v1alpha1.ApproveAnnotation)
		hr.Annotations[v1alpha1.ApproveByHandAnnotation] = plan.PlanID
	}); err != nil {
		return err
	}
	c.Pass.Release, *c.ApprovedInGit = hr, false
	return nil
}

// Keep makes us a second field manager of the annotations that kubectl has written, because kustomize-controller
// would otherwise strip them. If keep is false, we stop managing them.
func (c ConsentKeeper) Keep(ctx context.Context, keep bool) error {
	hr, changed := c.Pass.Release, false
	kept := maps.Clone(hr.Annotations)
	maps.DeleteFunc(kept, func(key, _ string) bool {
		if !strings.HasPrefix(key, policy.AnnotationPrefix) {
			return true
		}
		has := slices.Contains(kube.ManagersOf(hr, "metadata", "annotations", key), policy.ConsentFieldManager)
		wants := keep && (has && !flux.SetInGit(hr, "metadata", "annotations", key) || flux.WouldBeStripped(hr, key))
		changed = changed || has != wants
		return !wants
	})
	if !changed || c.Pass.DiagnoseOnly {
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
	if err := c.Pass.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(applied), client.FieldOwner(policy.ConsentFieldManager)); err != nil {
		return err
	}
	c.Pass.Release = kube.As[helmv2.HelmRelease](applied)
	return nil
}

// DropSpent removes an approval by hand once its release has recovered, since Git never will.
// A signature goes with its approval, or it would seem to belong to the next one.
func (c ConsentKeeper) DropSpent(hr *helmv2.HelmRelease) {
	for _, key := range []string{v1alpha1.ApproveByHandAnnotation, v1alpha1.ApprovedByAnnotation} {
		planID, _, _ := strings.Cut(hr.Annotations[key], " ")
		if key == v1alpha1.ApprovedByAnnotation && !policy.Approves(hr, planID) || slices.ContainsFunc(c.Pass.Remediations, func(rem *v1alpha1.Remediation) bool {
			return rem.Status.ReleaseRecovered && rem.Status.PlanID == planID
		}) {
			delete(hr.Annotations, key)
		}
	}
}
