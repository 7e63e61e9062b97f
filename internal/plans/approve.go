package plans

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// Prepare returns the approval of a release's plan, for the user to review. Given an ID, it is for that plan or none.
func (c *Client) Prepare(ctx context.Context, of *Subject, planID string) (Approval, error) {
	a := Approval{Subject: of, Successor: c.successorOf(ctx, of)}
	if a.Successor == nil {
		// That check takes a moment, in which the controller may have brought its plan up to date.
		if err := c.ReadRemediations(ctx, of); err != nil {
			return a, err
		}
	} else if a.Successor.PlanID == planID && of.Named == nil {
		return a, nil
	}
	return a, of.Choose(planID)
}

// successorOf plans afresh, because the controller checks a waiting plan only now and then. It returns nil if the stored plan
// still holds. It also does so if the user lacks rights or the cluster is slow, since the controller refuses an outdated approval too.
func (c *Client) successorOf(ctx context.Context, of *Subject) *v1alpha1.Plan {
	hr, rem := of.Release, of.Current()
	if WhyNotApprove(Approval{Subject: of.About(rem)}) != nil || rem.Status.Phase != v1alpha1.PhaseAwaitingApproval {
		return nil
	}
	plan, _ := kube.Within(ctx, 5*time.Second, func(ctx context.Context) (*v1alpha1.Plan, error) { return c.Inspector.Outgrown(ctx, hr, rem) })
	return plan
}

// Approve carries out an approval that the user has reviewed, and returns the plan's Remediation.
func (c *Client) Approve(ctx context.Context, a Approval) (*v1alpha1.Remediation, error) {
	if err := WhyNotApprove(a); err != nil {
		return nil, err
	}
	if a.Successor == nil {
		return c.ApproveShown(ctx, a.Subject, a.Chosen(), "")
	}
	of, err := c.Read(ctx, a.Key)
	if err != nil {
		return nil, err
	}
	if now := of.Current(); of.Release != nil && now != nil && now.UID == a.Current().UID && now.Status.Phase == v1alpha1.PhaseAwaitingApproval && !now.Spec.Abort {
		return c.approveUnwritten(ctx, of, a.Successor.PlanID)
	}
	rem := of.WithPlan(a.Successor.PlanID)
	if rem == nil || rem.Spec.Abort {
		return nil, of.changedSinceShown(a.Successor.PlanID)
	}
	rem.Status.Plan = *a.Successor
	return c.ApproveShown(ctx, of, rem, "")
}

// ApproveShown approves a plan unless it has changed while the user was reading. A late approval would stay on the release,
// and would allow the plan if it ever came back. The rollout is "" for a plan that is approved alone.
func (c *Client) ApproveShown(ctx context.Context, of *Subject, shown *v1alpha1.Remediation, rollout string) (*v1alpha1.Remediation, error) {
	rem := &v1alpha1.Remediation{}
	if _, err := kube.Find(ctx, c.Kube, shown.Namespace, shown.Name, rem); err != nil {
		return nil, err
	}
	if rem.UID != shown.UID || policy.HasEnded(rem) || rem.Spec.Abort != shown.Spec.Abort ||
		policy.Fingerprint(&rem.Status.Plan) != policy.Fingerprint(&shown.Status.Plan) {
		return nil, of.changedSinceShown(shown.Status.PlanID)
	}
	hr, err := c.Release(ctx, of.Key)
	if hr == nil {
		return nil, cmp.Or(err, of.Refuse(ReleaseGone, "HelmRelease %s has been deleted", of.Key))
	}
	of.Release = hr
	// The rollout is written first, so that a command which is killed leaves no approval outside its rollout.
	if err := c.SetRollout(ctx, rem, rollout); err != nil {
		return nil, err
	}
	return rem, c.Annotate(ctx, hr, rem.Status.PlanID, "")
}

func (s *Subject) changedSinceShown(planID string) error {
	return s.Refuse(Changed, "not approved: plan %s has changed since it was shown", planID)
}

// approveUnwritten approves a plan that has no Remediation yet. The approval makes the controller plan again at once.
func (c *Client) approveUnwritten(ctx context.Context, of *Subject, planID string) (rem *v1alpha1.Remediation, _ error) {
	if err := c.Annotate(ctx, of.Release, planID, ""); err != nil {
		return nil, err
	}
	before := of.WithPlan(planID)
	err := c.Await(ctx, of.Key, c.Patience, func(now *Subject) (bool, error) {
		rem = now.WithPlan(planID)
		return rem != nil && (before == nil || before.UID != rem.UID), nil
	})
	if !errors.Is(err, context.DeadlineExceeded) {
		return rem, err
	}
	if err := c.Edit(ctx, of.Key, func(now *Subject) { policy.Withdraw(now.Release, planID) }); err != nil {
		return nil, fmt.Errorf("the controller has not made plan %s in %s, and its approval cannot be taken back: %w", planID, c.Patience, err)
	}
	return nil, of.Refuse(OtherPlan, "the controller has not made plan %s in %s, so its approval was taken back", planID, c.Patience)
}

// WhoAmI returns the user's name as the API server has it, or "".
func (c *Client) WhoAmI(ctx context.Context) string {
	review := &authenticationv1.SelfSubjectReview{}
	_ = c.Kube.Create(ctx, review)
	return review.Status.UserInfo.Username
}

// Annotate writes a plan's approval, a request to restore, or both, in a way that kustomize-controller leaves alone.
// A request to restore fails with a conflict if the release has changed since it was read.
func (c *Client) Annotate(ctx context.Context, hr *helmv2.HelmRelease, planID, restore string) error {
	annotations := map[string]any{}
	metadata := map[string]any{"annotations": annotations}
	if restore != "" {
		annotations[v1alpha1.RestoreAnnotation], metadata["resourceVersion"] = restore, hr.ResourceVersion
	}
	if planID != "" {
		annotations[policy.ApprovalKey(hr)], annotations[v1alpha1.AbortedAnnotation] = planID, nil
		if checked, err := inspect.ChecksSignatures(ctx, c.Kube, hr); err != nil {
			return err
		} else if checked {
			annotations[v1alpha1.ApprovedByAnnotation] = planID + " " + c.WhoAmI(ctx)
		}
	}
	patch, err := json.Marshal(map[string]any{"metadata": metadata})
	if err != nil {
		return err
	}
	return c.Kube.Patch(ctx, hr, client.RawPatch(types.MergePatchType, patch), client.FieldOwner(policy.ApprovalManager))
}

// SetRollout records which rollout a plan is part of. An approver need not have the right to do so, so Forbidden is no error.
func (c *Client) SetRollout(ctx context.Context, rem *v1alpha1.Remediation, id string) error {
	if rem.Spec.Rollout == id {
		return nil
	}
	changed := rem.DeepCopy()
	changed.Spec.Rollout = id
	patch, err := client.MergeFrom(rem).Data(changed)
	if err != nil {
		return err
	}
	// The answer goes into an empty object, since an older CRD drops the field.
	stored := &v1alpha1.Remediation{ObjectMeta: metav1.ObjectMeta{Namespace: rem.Namespace, Name: rem.Name}}
	if err = c.Kube.Patch(ctx, stored, client.RawPatch(types.MergePatchType, patch)); err == nil {
		rem.Spec.Rollout = stored.Spec.Rollout
	} else if !apierrors.IsForbidden(err) {
		return err
	}
	return nil
}

// Abort asks the controller to stop the chosen plan. Given an ID, it stops that plan or none.
func (c *Client) Abort(ctx context.Context, of *Subject, planID string) (*v1alpha1.Remediation, error) {
	if err := of.Choose(planID); err != nil {
		return nil, err
	}
	if err := WhyNotAbort(of); err != nil {
		return nil, err
	}
	rem := of.Chosen()
	return rem, c.Kube.Patch(ctx, rem, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"abort":true}}`)))
}
