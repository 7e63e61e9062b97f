package volume

import (
	"context"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

func (c *Claim) retainOld(ctx context.Context, env *step.Env) (step.Result, error) {
	claim, err := c.original(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	return c.retain(ctx, env, claim)
}

func (c *Claim) releaseOld(ctx context.Context, env *step.Env) (step.Result, error) {
	return c.released(ctx, env, c.Volume)
}

func (c *Claim) retainNew(ctx context.Context, env *step.Env) (step.Result, error) {
	staging, err := c.helper(ctx, env, c.stagingName(env))
	if err != nil {
		return step.Result{}, err
	}
	if staging == nil || staging.Spec.VolumeName == "" {
		return step.Result{}, step.Failf("somebody else has deleted the staging claim %s", c.stagingName(env))
	}
	env.Note(c.newVolumeKey(), staging.Spec.VolumeName)
	if err := env.Save(ctx); err != nil {
		return step.Result{}, err
	}
	return c.retain(ctx, env, staging)
}

func (c *Claim) releaseNew(ctx context.Context, env *step.Env) (step.Result, error) {
	return c.released(ctx, env, c.newVolume(env))
}

// staging returns the claim that provides the new volume: a graft of the live one that is not Helm's.
func (c *Claim) staging(live *corev1.PersistentVolumeClaim, planID string) (*corev1.PersistentVolumeClaim, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(live)
	if err != nil {
		return nil, err
	}
	obj := &unstructured.Unstructured{Object: content}
	obj.SetKind(c.Kind)
	graft := replace.As[corev1.PersistentVolumeClaim](replace.Fresh(replace.Graft(obj, c.Target, c.Fields)))

	staging := &corev1.PersistentVolumeClaim{
		ObjectMeta: c.meta(c.derived(v1alpha1.RoleStaging, planID), v1alpha1.RoleStaging, planID),
		Spec:       graft.Spec,
	}
	staging.Spec.VolumeName, staging.Spec.DataSource, staging.Spec.DataSourceRef = "", nil, nil
	// Provisioners read their settings from annotations.
	maps.DeleteFunc(graft.Annotations, func(key, _ string) bool {
		return strings.Contains(key, "helm.sh/") || strings.HasPrefix(key, v1alpha1.GroupVersion.Group+"/")
	})
	maps.Copy(staging.Annotations, graft.Annotations)
	return staging, nil
}

func (c *Claim) createStaging(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := c.original(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	staging, err := c.staging(live, env.Status.PlanID)
	if err != nil {
		return step.Result{}, err
	}
	if err := c.createHelper(ctx, env, staging); err != nil {
		return step.Result{}, err
	}
	return step.Done("Created staging claim %s/%s (%s)", c.Namespace, staging.Name, Describe(staging))
}

func (c *Claim) createHelper(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim) error {
	existing, err := c.claim(ctx, env, claim.Name)
	switch {
	case err != nil:
		return err
	case existing == nil:
		return env.Client.Create(ctx, claim)
	case existing.Labels[v1alpha1.PlanLabel] != env.Status.PlanID || existing.DeletionTimestamp != nil ||
		claim.Spec.VolumeName != "" && existing.Spec.VolumeName != claim.Spec.VolumeName:
		return step.Failf("another claim has the name %s", claim.Name)
	}
	return nil
}

// removeStaging serves both directions: after a cut-over the staging claim is Lost, and before it holds only a copy.
func (c *Claim) removeStaging(ctx context.Context, env *step.Env) (step.Result, error) {
	if old, err := c.marked(ctx, env, c.Volume); old == nil {
		return c.leave(c.stagingName(env), err)
	}
	name := c.stagingName(env)
	staging, err := c.helper(ctx, env, name)
	if err != nil {
		return step.Result{}, err
	}
	if staging == nil {
		return step.Done("Removed staging claim %s/%s", c.Namespace, name)
	}
	if staging.Spec.VolumeName != "" {
		if err := c.spare(ctx, env, staging); err != nil {
			return step.Result{}, err
		}
	}
	if err := step.Delete(ctx, env.Client, staging); err != nil {
		return step.Result{}, err
	}
	return step.Wait("claim %s to go", name)
}

// Describe gives a claim's size, access modes and class.
func Describe(claim *corev1.PersistentVolumeClaim) string {
	parts := []string{claim.Spec.Resources.Requests.Storage().String()}
	for _, mode := range claim.Spec.AccessModes {
		parts = append(parts, string(mode))
	}
	if class := claim.Spec.StorageClassName; class != nil && *class != "" {
		parts = append(parts, "class "+*class)
	}
	return strings.Join(parts, ", ")
}
