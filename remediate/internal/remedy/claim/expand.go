package claim

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Expand grows a StatefulSet's claim in place, and never moves its data. Its work is planned and stored with Remedy's,
// since both count against the same quota.
var Expand = &remedy.Remedy{Name: v1alpha1.ExpandPVC, Explain: explain, Plan: planExpansion, Steps: steps}

// Expansion returns the blocker for growing a claim to the size of its template. It returns nil if the claim is large enough,
// or if its storage cannot grow. Any other obstacle is left for the remedy's Plan to report.
func Expansion(ctx context.Context, d *remedy.Draft, lagging *remedy.Blocker) *remedy.Blocker {
	b := *lagging
	b.Fields, b.Advice, b.Remedy, b.IdentifiedAs = []string{sizeField}, "", Expand, v1alpha1.ExpandPVC
	bound := kube.Text(b.Live, "status.phase") == string(corev1.ClaimBound)
	if !bound || !grows(&b) || b.Live.GetDeletionTimestamp() != nil || b.OwnershipAdvice(d.Owner) != "" {
		return nil
	}
	if can, err := canResize(ctx, d, &b); !can && err == nil {
		return nil
	}
	return &b
}

func requestOf(claim *kube.Object) *resource.Quantity {
	return kube.As[corev1.PersistentVolumeClaim](claim).Spec.Resources.Requests.Storage()
}

func grows(b *remedy.Blocker) bool { return requestOf(b.Target).Cmp(*requestOf(b.Live)) > 0 }

// canResize asks the API server, which knows whether the claim's class allows that.
func canResize(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (bool, error) {
	err := d.Client.Patch(ctx, b.Repaired(), client.MergeFrom(b.Live), client.DryRunAll)
	if refusesResize(err) || apierrors.IsInvalid(err) && !kube.IsDenial(err) {
		return false, nil
	}
	return err == nil, err
}

func planExpansion(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	switch can, err := canResize(ctx, d, b); {
	case err != nil:
		return "", err
	case !can:
		return "", step.Failf("its class no longer allows it to grow")
	}
	c := newCandidate(d, b)
	c.Strategy = expand{}.name()
	return c.addExpansion(ctx)
}

// expand grows a StatefulSet's claim in place, as Helm would grow one of the chart's.
type expand struct{}

func (expand) name() string { return "expand" }

func (expand) fits(ctx context.Context, c *candidate) (bool, error) {
	if c.StatefulSet == "" || !slices.Equal(c.Fields, []string{sizeField}) {
		return false, nil
	}
	return canResize(ctx, c.draft, c.blocker)
}

// plan is for a claim that migrate-pvc has been asked for, and that needs no more than to grow.
func (expand) plan(ctx context.Context, c *candidate) (string, error) {
	// Approvals that were given before expand-pvc had a name of its own are for the same change.
	c.blocker.IdentifiedAs = v1alpha1.MigratePVC
	if grows(c.blocker) && c.draft.Permits(v1alpha1.ExpandPVC) {
		c.blocker.Remedy = Expand
	}
	return c.addExpansion(ctx)
}

func (c *candidate) addExpansion(ctx context.Context) (string, error) {
	if c.Grows = grows(c.blocker); c.Grows {
		// Each dry run has seen only its own claim.
		added := requestOf(c.Target)
		added.Sub(*requestOf(c.blocker.Live))
		ofClass := corev1.ResourceName(ptr.Deref(c.live.Spec.StorageClassName, "")+".storageclass.storage.k8s.io/") + corev1.ResourceRequestsStorage
		err := c.reserveQuota(ctx, corev1.ResourceList{corev1.ResourceRequestsStorage: *added, ofClass: *added}, "the plan's claims need")
		// An account that may not list quotas could expand claims before there was this check.
		if err != nil && !apierrors.IsForbidden(err) {
			return "", err
		}
	}
	c.addAlone("get", "patch")
	return "Expanded in place, which cannot be undone. Nothing stops. If the driver finishes only when the pod restarts, the plan tells you.", nil
}

const expandAction = "expand"

// IsExpansion reports whether a step has asked for a claim's new size, which is then verified after the hold.
func IsExpansion(s v1alpha1.Step) bool {
	return s.State == v1alpha1.StepDone && strings.HasPrefix(s.ID, expandAction+"/")
}

func (expand) layout(c *planned, setup remedy.Setup) layout {
	g := growth{c, step.Note[growthNote](setup.Notes, "growth/"+c.ID())}
	l := c.final(expandAction, "Expand ", v1alpha1.ReasonPatched, g.request)
	s := &l.steps[alone][0]
	s.After, s.Watch = g.verify, []kube.Ref{kube.Claims.In(c.Namespace)}
	return l
}
