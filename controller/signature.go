package controller

import (
	"context"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// Kubernetes does not keep who has written a field. An admission policy can, however, refuse a signature in another's name.

// forgeryRefused is in that policy's message.
const forgeryRefused = v1alpha1.ApprovedByAnnotation + " must be"

// ChecksSignatures finds out, by the dry run of a forgery, whether that policy holds for a release.
func ChecksSignatures(ctx context.Context, c client.Writer, hr *helmv2.HelmRelease) (bool, error) {
	forged := hr.DeepCopy()
	metav1.SetMetaDataAnnotation(&forged.ObjectMeta, v1alpha1.ApprovedByAnnotation, "dry-run")
	err := c.Patch(ctx, forged, client.MergeFrom(hr), client.DryRunAll)
	if err != nil && strings.Contains(err.Error(), forgeryRefused) {
		return true, nil
	}
	return false, ignoreFinal(err)
}

// approver returns the user who has approved the plan, if that is proved.
func (j *journal) approver(ctx context.Context) (string, error) {
	planID := j.rem.Status.PlanID
	user, signed := strings.CutPrefix(j.Release.Annotations[v1alpha1.ApprovedByAnnotation], planID+" ")
	if !signed || !policy.Approves(j.Release, planID) {
		return "", nil
	}
	if checked, err := ChecksSignatures(ctx, j.client, j.Release); !checked {
		return "", err
	}
	return user, nil
}
