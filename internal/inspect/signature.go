package inspect

import (
	"context"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Kubernetes does not record which user has written a field. So an approver signs with the approved-by annotation, and
// an admission policy refuses a signature in another user's name.

// policyDenial is part of the message with which the admission policy refuses a signature.
const policyDenial = v1alpha1.ApprovedByAnnotation + " must be"

// ChecksSignatures reports whether the admission policy applies to a release. It dry-runs a false signature to find out.
func ChecksSignatures(ctx context.Context, c client.Writer, hr *helmv2.HelmRelease) (bool, error) {
	forged := hr.DeepCopy()
	metav1.SetMetaDataAnnotation(&forged.ObjectMeta, v1alpha1.ApprovedByAnnotation, "dry-run")
	err := c.Patch(ctx, forged, client.MergeFrom(hr), client.DryRunAll)
	if err != nil && strings.Contains(err.Error(), policyDenial) {
		return true, nil
	}
	return false, step.IgnoreFinal(err)
}

// Approver returns the user who has approved a plan, or "" unless the admission policy has verified the signature.
func Approver(ctx context.Context, c client.Writer, hr *helmv2.HelmRelease, planID string) (string, error) {
	user, signed := strings.CutPrefix(hr.Annotations[v1alpha1.ApprovedByAnnotation], planID+" ")
	if !signed || !policy.Approves(hr, planID) {
		return "", nil
	}
	if checked, err := ChecksSignatures(ctx, c, hr); !checked {
		return "", err
	}
	return user, nil
}
