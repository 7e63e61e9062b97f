package volume

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
)

// DropProvenance removes the selector and data source by which a claim got its present volume, unless the chart sets them too.
// Velero, for example, leaves one of these on each claim that it restores, and neither can be removed from a live claim.
func DropProvenance(claim, wanted *kube.Object) {
	for _, paths := range [][]string{{"spec.selector"}, {"spec.dataSource", "spec.dataSourceRef"}} {
		if !slices.ContainsFunc(paths, func(path string) bool { return kube.Value(wanted, path) != nil }) {
			kube.Unset(claim, paths...)
		}
	}
}

// sourcePrefixes begin the annotations that act as a data source for Stork, OpenEBS, Trident and KubeVirt.
var sourcePrefixes = []string{"snapshot.alpha.kubernetes.io/snapshot", "trident.netapp.io/cloneFrom", "cdi.kubevirt.io/storage.import."}

// Staging returns the claim that provides the new volume. It is the live claim with the new spec, under another name and without Helm's marks.
func (c *Claim) Staging(live *corev1.PersistentVolumeClaim, planID string) (*corev1.PersistentVolumeClaim, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(live)
	if err != nil {
		return nil, err
	}
	obj := &kube.Object{Object: content}
	DropProvenance(obj, c.Target)
	repaired := kube.As[corev1.PersistentVolumeClaim](Handling.Fresh(c.Replacement().Repaired(obj)))

	staging := &corev1.PersistentVolumeClaim{
		ObjectMeta: c.Meta(c.StagingName(planID), v1alpha1.RoleStaging, planID),
		Spec:       repaired.Spec,
	}
	staging.Spec.VolumeName, staging.Spec.DataSource, staging.Spec.DataSourceRef = "", nil, nil
	copySettings(staging, repaired)
	return staging, nil
}

// copySettings gives a helper claim those annotations of another from which provisioners may read their settings.
func copySettings(helper, from *corev1.PersistentVolumeClaim) {
	for key, value := range from.Annotations {
		if !strings.Contains(key, "helm.sh/") && !strings.HasPrefix(key, v1alpha1.GroupVersion.Group+"/") &&
			!slices.ContainsFunc(slices.Concat(sourcePrefixes, bindPrefixes), func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			helper.Annotations[key] = value
		}
	}
}

// CreateStaging creates the staging claim, which asks for the new volume.
func (m Move) CreateStaging(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := m.pattern(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	staging, err := m.Staging(live, env.Status.PlanID)
	if err != nil {
		return step.Result{}, err
	}
	if m.BindsAtOnce {
		// A class that binds at once would pick any zone. Provisioners follow this annotation in every binding mode.
		if node, err := consumer.NodeOf(ctx, env.Client, m.Namespace, m.Name); err != nil {
			return step.Result{}, err
		} else if node != "" {
			staging.Annotations[selectedNode] = node
		}
	}
	if err := m.createHelper(ctx, env, staging); err != nil {
		return step.Result{}, err
	}
	return step.Done("Created staging claim %s/%s (%s)", m.Namespace, staging.Name, kube.DescribeClaim(staging))
}

// pattern returns the claim that the staging claim is modelled on.
func (m Move) pattern(ctx context.Context, env *step.Env) (*corev1.PersistentVolumeClaim, error) {
	if !m.Vacant {
		return m.Original(ctx, env)
	}
	live, err := m.vacant(ctx, env)
	if err != nil {
		return nil, err
	}
	// The note is cleared as RetainOld clears it, since this step begins the work or begins it again.
	*m.Note = Note{}
	return m.owned(ctx, env, kube.As[corev1.PersistentVolumeClaim](cmp.Or(live, m.Target)))
}

// quotaLag is how long a busy controller-manager may take to recount a quota.
const quotaLag = time.Minute

func (m Move) createHelper(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim) error {
	existing, err := m.claim(ctx, env, claim.Name)
	switch {
	case err != nil:
		return err
	case existing == nil:
		claim.Annotations[v1alpha1.MigrationAnnotation] = m.mark(env)
		err, timer := env.Client.Create(ctx, claim), "quota/"+m.Namespace+"/"+claim.Name
		// The quota may still count a helper claim that has just gone: a clone, or one of an earlier try.
		if (m.Snapshot != nil || env.Status.Run.Retreats > 0) && kube.IsOverQuota(err) && env.Within(timer, quotaLag) {
			return step.Unsure(err)
		}
		delete(env.Timers, timer)
		return err
	case existing.Labels[v1alpha1.PlanLabel] != env.Status.PlanID || existing.DeletionTimestamp != nil ||
		claim.Spec.VolumeName != "" && existing.Spec.VolumeName != claim.Spec.VolumeName:
		return step.Failf("another claim has the name %s", claim.Name)
	}
	return nil
}

// RemoveStaging deletes the staging claim, whether the plan goes on or back.
// After a cut-over that claim is Lost, and before one it holds only a copy.
func (m Move) RemoveStaging(ctx context.Context, env *step.Env) (step.Result, error) {
	name := m.StagingName(env.Status.PlanID)
	staging, err := m.helper(ctx, env, name)
	if err != nil {
		return step.Result{}, err
	}
	if staging == nil {
		return step.Done("Staging claim %s/%s is gone", m.Namespace, name)
	}
	if err := m.CheckOwnership(ctx, env); err != nil {
		return step.Result{}, err
	}
	if pods, err := pvc.PodsMounting(ctx, env.Client, m.Namespace, name); err != nil {
		return step.Result{}, err
	} else if len(pods) > 0 {
		return step.Leave("Kept staging claim %s/%s: pod %s uses it", m.Namespace, name, pods[0].Name)
	}
	if err := m.retainIfInDoubt(ctx, env, staging); err != nil {
		return step.Result{}, err
	}
	if err := kube.Delete(ctx, env.Client, staging); err != nil {
		return step.Result{}, err
	}
	return step.Wait("claim %s to go", name)
}
