// Package volume hands volumes from claim to claim: it stages a new one, fences the old one, and cuts over.
package volume

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Claim is one claim's change, as planned.
type Claim struct {
	replace.Change
	// Volume is the volume that holds the data now.
	Volume string `json:"volume"`
	// StatefulSet is set if the claim is the release's only through that StatefulSet's template.
	StatefulSet string `json:"statefulSet,omitempty"`
	// InPlace is set if the new claim gets the same volume.
	InPlace bool `json:"inPlace,omitempty"`
	// Source is the backup claim whose data the new volume gets, in place of the claim's own.
	Source *Source `json:"source,omitempty"`
	// Vacant is set for a claim that is restored while it is gone or has no volume. Target is then the whole claim.
	Vacant bool `json:"vacant,omitempty"`
	// BindsAtOnce is set if the new volume's class does not wait for the scheduler.
	BindsAtOnce bool `json:"bindsAtOnce,omitempty"`
	// Heir is set if the data is to end up under another name.
	Heir *Heir `json:"heir,omitempty"`
	// Snapshot is set if the first copy is made from a snapshot.
	Snapshot *Snapshot `json:"snapshot,omitempty"`
}

// Move is a planned claim together with the note in which its steps record their progress.
type Move struct {
	*Claim
	Note *Note
}

// Note is what a migration has learnt of its volumes.
type Note struct {
	// Old names the claim's volume, and New names the staging claim's. Each is set once that has been verified.
	Old string `json:"old,omitempty"`
	New string `json:"new,omitempty"`
	// Policies are the reclaim policies to restore, by volume.
	Policies map[string]corev1.PersistentVolumeReclaimPolicy `json:"policies,omitempty"`
	// Copied is set once a mover has shown that the new volume holds only the copy. Foreign is set if a mover has found other data there.
	Copied  bool  `json:"copied,omitempty"`
	Foreign bool  `json:"foreign,omitempty"`
	Bytes   int64 `json:"bytes,omitempty"`
	// Unmarked is set once a last pass has been undone, which may have taken the mover's mark off the new volume.
	Unmarked bool `json:"unmarked,omitempty"`
	// CutInStop is set if the snapshot was ready before the application was started again.
	CutInStop bool `json:"cutInStop,omitempty"`
	// Clone names the volume that was made of the snapshot, until that is gone.
	Clone string `json:"clone,omitempty"`
	// Origin is the value of the backup claim's origin annotation.
	Origin string `json:"origin,omitempty"`
	// Modes are the access modes that the volume had before rebind-pvc changed them.
	Modes []corev1.PersistentVolumeAccessMode `json:"modes,omitempty"`
	// PuttingBack is set once we begin to put the claim back. It tells our claim from one that somebody else has created.
	PuttingBack bool `json:"puttingBack,omitempty"`
}

// Move returns the claim with its note.
func (c *Claim) Move(notes *step.Notes) Move {
	return Move{c, step.Note[Note](notes, "volumes/"+c.ID())}
}

// Handling is how claims are replaced.
var Handling = replace.Handling{
	Follow: func(repaired, _ *kube.Object, change *replace.Change) {
		if slices.Contains(change.Fields, "spec.storageClassName") {
			// This old annotation would win over the field.
			unstructured.RemoveNestedField(repaired.Object, "metadata", "annotations", corev1.BetaStorageClassAnnotation)
			// A VolumeAttributesClass belongs to one driver, so it changes with the class.
			kube.Take(repaired, change.Target, "spec.volumeAttributesClassName")
		}
	},
	Strip: func(claim *kube.Object) {
		annotations := claim.GetAnnotations()
		// A new claim whose annotations say that it is bound becomes Lost at once.
		maps.DeleteFunc(annotations, func(key, _ string) bool {
			return slices.ContainsFunc(bindPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
		})
		claim.SetAnnotations(annotations)
	},
	Keep: func(live *kube.Object) string {
		if kube.Text(live, "spec.volumeName") == "" {
			return ""
		}
		return "it has been bound since the plan was made, and may hold data"
	},
	Cascade: true,
}

// Kubernetes' volume controllers use these annotations.
const (
	ProvisionedBy = "pv.kubernetes.io/provisioned-by"
	selectedNode  = "volume.kubernetes.io/selected-node"
)

var bindPrefixes = []string{"pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/storage-provisioner"}

// Replacement returns the claim's change with its handling.
func (c *Claim) Replacement() replace.Replacement {
	return replace.Replacement{Change: &c.Change, Handling: Handling}
}

// Derived returns the name of an object that a plan makes for the claim.
func (c *Claim) Derived(role, planID string) string {
	suffix := "-" + role + "-" + planID
	// A Job's name must fit in a label.
	room := validation.DNS1123LabelMaxLength - len(suffix)
	if len(c.Name) <= room {
		return c.Name + suffix
	}
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(c.Name)))[:6]
	return c.Name[:room-len(hash)] + hash + suffix
}

// StagingName names the claim that provides the new volume.
func (c *Claim) StagingName(planID string) string { return c.Derived(v1alpha1.RoleStaging, planID) }

// BackupName names the claim that keeps the old volume.
func (c *Claim) BackupName(planID string) string { return c.Derived(v1alpha1.RoleBackup, planID) }

// Meta returns the metadata of an object that a plan makes for the claim. It has none of Helm's labels or annotations.
func (c *Claim) Meta(name, role, planID string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: c.Namespace, Name: name,
		Labels:      map[string]string{v1alpha1.PlanLabel: planID, v1alpha1.RoleLabel: role},
		Annotations: map[string]string{v1alpha1.ClaimAnnotation: c.Name},
	}
}

// claim reads a claim in this one's namespace, and returns nil if there is none of that name.
func (c *Claim) claim(ctx context.Context, env *step.Env, name string) (*corev1.PersistentVolumeClaim, error) {
	claim := &corev1.PersistentVolumeClaim{}
	if found, err := kube.Find(ctx, env.Client, c.Namespace, name, claim); !found {
		return nil, err
	}
	return claim, nil
}

// helper returns this plan's staging or backup claim, or nil.
func (c *Claim) helper(ctx context.Context, env *step.Env, name string) (*corev1.PersistentVolumeClaim, error) {
	claim, err := c.claim(ctx, env, name)
	if claim != nil && claim.Labels[v1alpha1.PlanLabel] != env.Status.PlanID {
		return nil, nil
	}
	return claim, err
}

// Original returns the claim that the plan was made for, provided that it is still there and the release's.
func (c *Claim) Original(ctx context.Context, env *step.Env) (*corev1.PersistentVolumeClaim, error) {
	claim, err := c.unreplaced(ctx, env)
	if err != nil {
		return nil, err
	}
	return c.owned(ctx, env, claim)
}

// unreplaced returns the claim that the plan was made for, whoever it belongs to.
func (c *Claim) unreplaced(ctx context.Context, env *step.Env) (*corev1.PersistentVolumeClaim, error) {
	claim, err := c.claim(ctx, env, c.Name)
	if err == nil && (claim == nil || claim.UID != c.UID || claim.DeletionTimestamp != nil || claim.Spec.VolumeName != c.Volume) {
		return nil, step.Failf("somebody else has deleted or replaced %s", c)
	}
	return claim, err
}

// owned returns the claim, provided that it is the release's.
func (c *Claim) owned(ctx context.Context, env *step.Env, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	if env.Owner.Owns(claim) {
		return claim, nil
	}
	if c.Heir != nil {
		// The StatefulSet may have lost the claim's template since the volume was marked.
		if volume, err := findVolume(ctx, env, claim.Spec.VolumeName); err != nil || volume != nil && c.isLinked(env, volume) {
			return claim, err
		}
	}
	if c.StatefulSet != "" && claim.Labels[kube.NameLabel] == "" {
		set := &appsv1.StatefulSet{}
		found, err := kube.Find(ctx, env.Client, c.Namespace, c.StatefulSet, set)
		if err != nil {
			return nil, err
		}
		if _, ok := kube.TemplateOf(set, c.Name); found && ok && env.Owner.Owns(set) {
			return claim, nil
		}
	}
	return nil, step.Failf("%s is not labelled as this release's", c)
}
