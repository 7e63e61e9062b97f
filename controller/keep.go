package controller

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// A plan's Secrets have no owner while it runs, so that nothing takes them along. Once it has ended they become the
// Remediation's, and go with it, unless something has not been put back.

// needsRecovery reports whether a plan that has ended early has left something changed, on a release that is not Ready.
func needsRecovery(status *v1alpha1.RemediationStatus) bool {
	if status.Run == nil || status.Run.Stage == v1alpha1.StageVerifying && status.Run.Stop == nil || status.ReleaseRecovered {
		return false
	}
	return slices.ContainsFunc(status.Steps, func(s v1alpha1.Step) bool {
		return s.Left || s.State != v1alpha1.StepPending && s.State != v1alpha1.StepUndone
	})
}

// unpin takes our finalizer off a Remediation that is not running, and off its Secrets.
func (j *journal) unpin(ctx context.Context) error {
	if !controllerutil.ContainsFinalizer(j.rem, v1alpha1.Finalizer) || len(j.rem.Status.Undelivered) > 0 || j.DiagnoseOnly {
		return nil
	}
	if err := j.settleSecrets(ctx); err != nil {
		return err
	}
	return client.IgnoreNotFound(kube.Patch(ctx, j.client, j.rem, func() { controllerutil.RemoveFinalizer(j.rem, v1alpha1.Finalizer) }))
}

func (j *journal) settleSecrets(ctx context.Context) error {
	var secrets corev1.SecretList
	if err := j.client.List(ctx, &secrets, client.InNamespace(j.rem.Namespace),
		client.MatchingLabels{v1alpha1.ReleaseLabel: j.rem.Spec.Release, v1alpha1.PlanLabel: j.rem.Status.PlanID}); err != nil {
		return err
	}
	keep := needsRecovery(&j.rem.Status)
	for _, secret := range secrets.Items {
		// An earlier attempt at the same plan may have left its own.
		if strings.TrimSuffix(secret.Name, keptSuffix) != j.secretName(secret.Annotations[holdsAnnotation]) {
			continue
		}
		if keep && secret.DeletionTimestamp != nil {
			if err := j.rescue(ctx, &secret); err != nil {
				return err
			}
		}
		err := kube.Patch(ctx, j.client, &secret, func() {
			controllerutil.RemoveFinalizer(&secret, v1alpha1.Finalizer)
			if secret.OwnerReferences = nil; !keep {
				secret.OwnerReferences = []metav1.OwnerReference{{
					APIVersion: v1alpha1.GroupVersion.String(), Kind: "Remediation", Name: j.rem.Name, UID: j.rem.UID, Controller: new(true),
				}}
			}
		})
		if client.IgnoreNotFound(err) != nil {
			return kube.Redact("Secret", err)
		}
	}
	return nil
}

const keptSuffix = "-kept"

// rescue copies a Secret that is being deleted, as those of the first release are with their Remediation.
func (j *journal) rescue(ctx context.Context, going *corev1.Secret) error {
	err := j.client.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: going.Namespace, Name: going.Name + keptSuffix, Labels: going.Labels, Annotations: going.Annotations},
		Type:       going.Type, Data: going.Data,
	})
	// In a namespace that is being deleted, nothing can be kept.
	if apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return kube.Redact("Secret", err)
}
