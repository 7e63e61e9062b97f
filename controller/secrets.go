package controller

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/release"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// A Remediation's Secrets each hold one gzipped JSON document: the frozen plan, or a List that starts with an
// object as it was before we deleted or patched it.
const (
	contentKey = "content.json.gz"
	// holdsAnnotation says which: planKey, or the object's name.
	holdsAnnotation = "helm-remediator.dev/holds"
	planKey         = "plan"
	secretType      = "helm-remediator.dev/snapshot.v1"
)

func (j *journal) secretName(key string) string {
	sum := sha256.Sum256([]byte(string(j.rem.UID) + "/" + key))
	return fmt.Sprintf("%s-%x", j.rem.Name, sum[:5])
}

func encode(content any) ([]byte, error) {
	var buffer bytes.Buffer
	writer := gzip.NewWriter(&buffer)
	if err := cmp.Or(json.NewEncoder(writer).Encode(content), writer.Close()); err != nil {
		return nil, err
	}
	if buffer.Len() > corev1.MaxSecretSize {
		return nil, step.Failf("it takes %d KiB compressed, and a Secret holds %d", buffer.Len()>>10, corev1.MaxSecretSize>>10)
	}
	return buffer.Bytes(), nil
}

// find returns nil if the Secret does not exist. We never read or write one that is not the Remediation's.
func (j *journal) find(ctx context.Context, key string) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	if found, err := step.Find(ctx, j.client, j.rem.Namespace, j.secretName(key), secret); !found {
		return nil, err
	}
	if secret.Type != secretType {
		return nil, step.Failf("Secret %s is not one of this Remediation's", secret.Name)
	}
	return secret, nil
}

func (j *journal) put(ctx context.Context, key string, content any) error {
	data, err := encode(content)
	if err != nil {
		return fmt.Errorf("storing %s: %w", key, err)
	}
	secret, err := j.find(ctx, key)
	if err != nil {
		return err
	}
	if secret != nil {
		if !bytes.Equal(secret.Data[contentKey], data) {
			secret.Data = map[string][]byte{contentKey: data}
			err = j.client.Update(ctx, secret)
		}
		return step.Redact("Secret", err)
	}
	return step.Redact("Secret", j.client.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: j.rem.Namespace, Name: j.secretName(key), Finalizers: []string{v1alpha1.Finalizer},
			Labels:      map[string]string{v1alpha1.ReleaseLabel: j.rem.Spec.Release, v1alpha1.PlanLabel: j.rem.Status.PlanID},
			Annotations: map[string]string{holdsAnnotation: key},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: v1alpha1.GroupVersion.String(), Kind: "Remediation", Name: j.rem.Name, UID: j.rem.UID, Controller: new(true),
			}},
		},
		Type: secretType, Data: map[string][]byte{contentKey: data},
	}))
}

func (j *journal) get(ctx context.Context, key string, into any) (bool, error) {
	secret, err := j.find(ctx, key)
	if secret == nil {
		return false, err
	}
	data, err := release.Gunzip(secret.Data[contentKey])
	if err != nil || json.Unmarshal(data, into) != nil {
		return false, step.Failf("Secret %s, which holds %s, is damaged", secret.Name, key)
	}
	return true, nil
}

// snapshot is a v1 List.
type snapshot struct {
	metav1.TypeMeta `json:",inline"`
	Items           []*unstructured.Unstructured `json:"items"`
}

// PutSnapshot stores objects under a key.
func (j *journal) PutSnapshot(ctx context.Context, key string, objects []*unstructured.Unstructured) error {
	return j.put(ctx, key, snapshot{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, objects})
}

// Snapshot returns what PutSnapshot stored.
func (j *journal) Snapshot(ctx context.Context, key string) ([]*unstructured.Unstructured, error) {
	var stored snapshot
	_, err := j.get(ctx, key, &stored)
	return slices.DeleteFunc(stored.Items, func(obj *unstructured.Unstructured) bool { return obj == nil }), err
}

// frozenPlan returns the plan as it was confirmed under the hold.
func (j *journal) frozenPlan(ctx context.Context) (*remediate.Plan, error) {
	if j.memo.frozenFor == j.rem.UID {
		return j.memo.frozen, nil
	}
	plan := &remediate.Plan{}
	found, err := j.get(ctx, planKey, plan)
	if err != nil {
		return nil, err
	}
	if !found || plan.Summary.PlanID != j.rem.Status.PlanID {
		return nil, step.Failf("Secret %s, which holds the plan, is missing or holds another", j.secretName(planKey))
	}
	if err := plan.Validate(); err != nil {
		return nil, step.Failf("%w", err)
	}
	j.memo.frozen, j.memo.frozenFor = plan, j.rem.UID
	return plan, nil
}

// unpin takes our finalizer off a Remediation that is not running, and off its Secrets.
func (p *pass) unpin(ctx context.Context, rem *v1alpha1.Remediation) error {
	if !controllerutil.ContainsFinalizer(rem, v1alpha1.Finalizer) {
		return nil
	}
	secrets := &metav1.PartialObjectMetadataList{}
	secrets.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	if err := p.client.List(ctx, secrets, client.InNamespace(rem.Namespace),
		client.MatchingLabels{v1alpha1.ReleaseLabel: rem.Spec.Release, v1alpha1.PlanLabel: rem.Status.PlanID}); err != nil {
		return err
	}
	var pinned []client.Object
	for i := range secrets.Items {
		secrets.Items[i].SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Secret"))
		pinned = append(pinned, &secrets.Items[i])
	}
	for _, obj := range append(pinned, rem) {
		err := step.Patch(ctx, p.client, obj, func() { controllerutil.RemoveFinalizer(obj, v1alpha1.Finalizer) })
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
