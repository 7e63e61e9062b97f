// Package volume holds the steps that move a claim's data to a new volume.
package volume

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// Claim is one claim's migration, as planned.
type Claim struct {
	replace.Change
	// Volume is the volume that holds the data now.
	Volume string `json:"volume"`
	// StatefulSet is set if the claim is the release's only through that StatefulSet's template.
	StatefulSet string `json:"statefulSet,omitempty"`
	// Exclusive is set for ReadWriteOncePod, which allows no copy while the application runs.
	Exclusive bool      `json:"exclusive,omitempty"`
	Mover     Placement `json:"mover"`
}

// derived names an object that a plan makes for the claim.
func (c *Claim) derived(role, planID string) string {
	suffix := "-" + role + "-" + planID
	// A Job's name must fit in a label.
	room := validation.DNS1123LabelMaxLength - len(suffix)
	if len(c.Name) <= room {
		return c.Name + suffix
	}
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(c.Name)))[:6]
	return c.Name[:room-len(hash)] + hash + suffix
}

func (c *Claim) stagingName(env *step.Env) string {
	return c.derived(v1alpha1.RoleStaging, env.Status.PlanID)
}

func (c *Claim) backupName(env *step.Env) string {
	return c.derived(v1alpha1.RoleBackup, env.Status.PlanID)
}

// meta describes an object that a plan makes for the claim. It has nothing that would make it Helm's.
func (c *Claim) meta(name, role, planID string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: c.Namespace, Name: name,
		Labels:      map[string]string{v1alpha1.PlanLabel: planID, v1alpha1.RoleLabel: role},
		Annotations: map[string]string{v1alpha1.ClaimAnnotation: c.Name},
	}
}

// claim returns nil if there is no claim of that name beside this one.
func (c *Claim) claim(ctx context.Context, env *step.Env, name string) (*corev1.PersistentVolumeClaim, error) {
	claim := &corev1.PersistentVolumeClaim{}
	if found, err := step.Find(ctx, env.Client, c.Namespace, name, claim); !found {
		return nil, err
	}
	return claim, nil
}

// helper returns the staging or backup claim, or nil.
func (c *Claim) helper(ctx context.Context, env *step.Env, name string) (*corev1.PersistentVolumeClaim, error) {
	claim, err := c.claim(ctx, env, name)
	if claim != nil && claim.Labels[v1alpha1.PlanLabel] != env.Status.PlanID {
		return nil, nil
	}
	return claim, err
}

// original returns the claim that the plan was made for, provided that it is still there and the release's.
func (c *Claim) original(ctx context.Context, env *step.Env) (*corev1.PersistentVolumeClaim, error) {
	claim, err := c.claim(ctx, env, c.Name)
	if err != nil {
		return nil, err
	}
	if claim == nil || claim.UID != c.UID || claim.DeletionTimestamp != nil || claim.Spec.VolumeName != c.Volume {
		return nil, step.Failf("somebody else has deleted or replaced %s", c)
	}
	if env.Owner.Owns(claim) {
		return claim, nil
	}
	if c.StatefulSet != "" && claim.Labels[step.NameLabel] == "" {
		set := &appsv1.StatefulSet{}
		found, err := step.Find(ctx, env.Client, c.Namespace, c.StatefulSet, set)
		if err != nil {
			return nil, err
		}
		if _, ok := TemplateOf(set, c.Name); found && ok && env.Owner.Owns(set) {
			return claim, nil
		}
	}
	return nil, step.Failf("%s is not labelled as this release's", c)
}

// TemplateOf returns the claim template from which a StatefulSet would make a claim of that name.
func TemplateOf(set *appsv1.StatefulSet, claim string) (*corev1.PersistentVolumeClaim, bool) {
	for i, template := range set.Spec.VolumeClaimTemplates {
		if ordinal, ok := strings.CutPrefix(claim, template.Name+"-"+set.Name+"-"); ok {
			if number, err := strconv.Atoi(ordinal); err == nil && number >= 0 && strconv.Itoa(number) == ordinal {
				return &set.Spec.VolumeClaimTemplates[i], true
			}
		}
	}
	return nil, false
}
