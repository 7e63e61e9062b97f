package record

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
	// holdsAnnotation says which of these a Secret holds. Its value is planKey, recordKey or the object's name.
	holdsAnnotation = "helm-remediator.dev/holds"
	planKey         = "plan"
	recordKey       = "record"
	secretType      = "helm-remediator.dev/snapshot.v1"
)

func (r *Record) secretName(key string) string {
	sum := sha256.Sum256([]byte(string(r.UID) + "/" + key))
	return fmt.Sprintf("%s-%x", r.Name, sum[:5])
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
func (r *Record) find(ctx context.Context, key string) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	if found, err := kube.Find(ctx, r.pass.Client, r.Namespace, r.secretName(key), secret); !found {
		return nil, err
	}
	if secret.Type != secretType {
		return nil, step.Failf("Secret %s is not one of this Remediation's", secret.Name)
	}
	return secret, nil
}

func (r *Record) put(ctx context.Context, key string, content any) error {
	data, err := encode(content)
	if err != nil {
		return fmt.Errorf("storing %s: %w", key, err)
	}
	secret, err := r.find(ctx, key)
	if err != nil {
		return err
	}
	c := guardedClient{r.pass.Client, r.isCurrent}
	if secret != nil {
		if !bytes.Equal(secret.Data[contentKey], data) {
			secret.Data = map[string][]byte{contentKey: data}
			err = c.Update(ctx, secret)
		}
		return kube.Redact("Secret", err)
	}
	return kube.Redact("Secret", c.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: r.Namespace, Name: r.secretName(key), Finalizers: []string{v1alpha1.Finalizer},
			Labels:      map[string]string{v1alpha1.ReleaseLabel: r.Spec.Release, v1alpha1.PlanLabel: r.Status.PlanID},
			Annotations: map[string]string{holdsAnnotation: key},
		},
		Type: secretType, Data: map[string][]byte{contentKey: data},
	}))
}

func (r *Record) get(ctx context.Context, key string, into any) (bool, error) {
	secret, err := r.find(ctx, key)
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
func (r *Record) PutSnapshot(ctx context.Context, key string, objects []*kube.Object) error {
	return r.put(ctx, key, snapshot{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, objects})
}

// Snapshot returns what PutSnapshot stored.
func (r *Record) Snapshot(ctx context.Context, key string) ([]*kube.Object, error) {
	var stored snapshot
	_, err := r.get(ctx, key, &stored)
	return slices.DeleteFunc(stored.Items, func(obj *kube.Object) bool { return obj == nil }), err
}

// CheckSize fails if a plan could not be frozen, because it does not fit into a Secret.
func CheckSize(plan *remediate.Plan) error {
	_, err := encode(plan)
	return err
}

// Freeze stores the plan that has been confirmed under the hold.
func (r *Record) Freeze(ctx context.Context, plan *remediate.Plan) error {
	r.memory.frozenFor = ""
	return r.put(ctx, planKey, plan)
}

// ClearSnapshots empties the snapshots of a round that has put everything back, so that the next takes its own.
func (r *Record) ClearSnapshots(ctx context.Context) error {
	secrets, err := r.secrets(ctx)
	for _, secret := range secrets {
		if key := secret.Annotations[holdsAnnotation]; key != planKey && err == nil {
			err = r.PutSnapshot(ctx, key, nil)
		}
	}
	return err
}

// FrozenPlan returns what Freeze has stored.
func (r *Record) FrozenPlan(ctx context.Context) (*remediate.Plan, error) {
	if r.memory.frozenFor == r.Token() {
		return r.memory.frozen, nil
	}
	var stored json.RawMessage
	var plan *remediate.Plan
	found, err := r.get(ctx, planKey, &stored)
	if err != nil && !step.IsFinal(err) {
		return nil, err
	}
	if found {
		plan, err = remediate.ReadPlan(stored)
	}
	if err == nil && (!found || plan.Summary.PlanID != r.Status.PlanID) {
		err = fmt.Errorf("the Secret %s, which holds the plan, is missing or holds another", r.secretName(planKey))
	}
	if err != nil {
		return nil, step.Stuckf(v1alpha1.StuckPlanUnreadable, "%w", err)
	}
	r.memory.frozen, r.memory.frozenFor = plan, r.Token()
	return plan, nil
}
