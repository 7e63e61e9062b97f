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

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// A Remediation's Secrets each hold one gzipped JSON document: the frozen plan, the status of a plan that was given up,
// or a List that starts with an object as it was before we deleted or patched it.
const (
	contentKey = "content.json.gz"
	// holdsAnnotation says which: planKey, recordKey, or the object's name.
	holdsAnnotation = "helm-remediator.dev/holds"
	planKey         = "plan"
	recordKey       = "record"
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
	if found, err := kube.Find(ctx, j.client, j.rem.Namespace, j.secretName(key), secret); !found {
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
	c := guardedClient{j.client, j.isCurrent}
	if secret != nil {
		if !bytes.Equal(secret.Data[contentKey], data) {
			secret.Data = map[string][]byte{contentKey: data}
			err = c.Update(ctx, secret)
		}
		return kube.Redact("Secret", err)
	}
	return kube.Redact("Secret", c.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: j.rem.Namespace, Name: j.secretName(key), Finalizers: []string{v1alpha1.Finalizer},
			Labels:      map[string]string{v1alpha1.ReleaseLabel: j.rem.Spec.Release, v1alpha1.PlanLabel: j.rem.Status.PlanID},
			Annotations: map[string]string{holdsAnnotation: key},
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
	Items           []*kube.Object `json:"items"`
}

// PutSnapshot stores objects under a key.
func (j *journal) PutSnapshot(ctx context.Context, key string, objects []*kube.Object) error {
	return j.put(ctx, key, snapshot{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, objects})
}

// Snapshot returns what PutSnapshot stored.
func (j *journal) Snapshot(ctx context.Context, key string) ([]*kube.Object, error) {
	var stored snapshot
	_, err := j.get(ctx, key, &stored)
	return slices.DeleteFunc(stored.Items, func(obj *kube.Object) bool { return obj == nil }), err
}

// frozenPlan returns the plan as it was confirmed under the hold.
func (j *journal) frozenPlan(ctx context.Context) (*remediate.Plan, error) {
	if j.memo.frozenFor == j.rem.UID {
		return j.memo.frozen, nil
	}
	var stored json.RawMessage
	var plan *remediate.Plan
	found, err := j.get(ctx, planKey, &stored)
	if err != nil && !step.IsFinal(err) {
		return nil, err
	}
	if found {
		plan, err = remediate.ReadPlan(stored)
	}
	if err == nil && (!found || plan.Summary.PlanID != j.rem.Status.PlanID) {
		err = fmt.Errorf("the Secret %s, which holds the plan, is missing or holds another", j.secretName(planKey))
	}
	if err != nil {
		return nil, step.Stuckf(v1alpha1.StuckPlanUnreadable, "%w", err)
	}
	j.memo.frozen, j.memo.frozenFor = plan, j.rem.UID
	return plan, nil
}
