package record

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
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// A plan's Secrets have no owner while it runs, so that nothing takes them along. Once it has ended they become the
// Remediation's, and go with it, unless something has not been put back.

// AddFinalizer keeps the Remediation of a plan that is about to run from being deleted.
func (r *Record) AddFinalizer(ctx context.Context) error {
	return r.Patch(ctx, func(rem *v1alpha1.Remediation) { controllerutil.AddFinalizer(rem, v1alpha1.Finalizer) })
}

// MarkRecovered notes that the release of a plan that has ended is Ready again, so its Secrets need not outlive it.
func (r *Record) MarkRecovered(ctx context.Context) error {
	kept := policy.NeedsRecovery(&r.Status)
	r.Status.ReleaseRecovered = true
	if kept && !r.pass.DiagnoseOnly {
		if err := r.settleSecrets(ctx); err != nil {
			return err
		}
	}
	return r.Save(ctx)
}

// RemoveFinalizer takes our finalizer off a Remediation that neither runs nor is set aside, and off its Secrets.
func (r *Record) RemoveFinalizer(ctx context.Context) error {
	if !controllerutil.ContainsFinalizer(r.Remediation, v1alpha1.Finalizer) || len(r.Status.Undelivered) > 0 || r.pass.DiagnoseOnly ||
		policy.IsSetAside(r.Remediation) {
		return nil
	}
	if err := r.settleSecrets(ctx); err != nil {
		return err
	}
	return client.IgnoreNotFound(kube.Patch(ctx, r.pass.Client, r.Remediation, func() { controllerutil.RemoveFinalizer(r.Remediation, v1alpha1.Finalizer) }))
}

func (r *Record) secrets(ctx context.Context) ([]corev1.Secret, error) {
	var list corev1.SecretList
	err := r.pass.Client.List(ctx, &list, client.InNamespace(r.Namespace),
		client.MatchingLabels{v1alpha1.ReleaseLabel: r.Spec.Release, v1alpha1.PlanLabel: r.Status.PlanID})
	// An earlier attempt at the same plan may have left its own.
	return slices.DeleteFunc(list.Items, func(secret corev1.Secret) bool {
		return strings.TrimSuffix(secret.Name, keptSuffix) != r.secretName(secret.Annotations[holdsAnnotation])
	}), err
}

func (r *Record) settleSecrets(ctx context.Context) error {
	secrets, err := r.secrets(ctx)
	if err != nil {
		return err
	}
	keep := policy.NeedsRecovery(&r.Status)
	for _, secret := range secrets {
		if keep && secret.DeletionTimestamp != nil {
			if err := r.rescue(ctx, &secret); err != nil {
				return err
			}
		}
		err := kube.Patch(ctx, r.pass.Client, &secret, func() {
			controllerutil.RemoveFinalizer(&secret, v1alpha1.Finalizer)
			secret.OwnerReferences = nil
			if !keep {
				secret.OwnerReferences = []metav1.OwnerReference{{
					APIVersion: v1alpha1.GroupVersion.String(), Kind: "Remediation", Name: r.Name, UID: r.UID, Controller: new(true),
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

// rescue copies a Secret that is being deleted. Those of format 1 are deleted together with their Remediation.
func (r *Record) rescue(ctx context.Context, going *corev1.Secret) error {
	err := r.pass.Client.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: going.Namespace, Name: going.Name + keptSuffix, Labels: going.Labels, Annotations: going.Annotations},
		Type:       going.Type, Data: going.Data,
	})
	// In a namespace that is being deleted, nothing can be kept.
	if apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return kube.Redact("Secret", err)
}
