package claim

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// These match the ways in which a class's parameters refer to the claim. They cover ${pvc.name} (the CSI provisioner),
// ${pvc.metadata.name} (csi-driver-nfs), ${.PVC.name} (nfs-subdir) and {{ .PVC.Name }} (local-path).
var (
	quotesName        = regexp.MustCompile(`(?i)\{[^}]*\bpvc\.(metadata\.)?name\b`)
	quotesLabels      = regexp.MustCompile(`(?i)\{[^}]*\bpvc\.(metadata\.)?labels\b`)
	quotesAnnotations = regexp.MustCompile(`(?i)\{[^}]*\bpvc\.(metadata\.)?annotations\b`)
	quotesVolume      = regexp.MustCompile(`(?i)\{[^}]*\bpv\.?(metadata\.)?name\b`)
)

func (c *candidate) checkReplaceable() error {
	switch live := c.live; {
	case c.Heir == nil && live.Annotations[v1alpha1.MoveAnnotation] != "":
		return step.Failf("it is part of the move %s: let that end first, or disarm it", live.Annotations[v1alpha1.MoveAnnotation])
	case live.Status.Phase != corev1.ClaimBound && !c.Vacant:
		return step.Failf("it is %s: bind it to its volume %s again. If that is gone, restore a backup, or delete the claim to start empty",
			live.Status.Phase, live.Spec.VolumeName)
	case volume.ForeignFinalizer(live) != "":
		return step.Failf("the finalizer %s would keep it from being replaced: wait for its controller to take it off, or ask it to", volume.ForeignFinalizer(live))
	}
	return nil
}

// newClass returns the class that is to provide the new volume.
func (c *candidate) newClass(ctx context.Context, staging *corev1.PersistentVolumeClaim) (*storagev1.StorageClass, error) {
	name := ptr.Deref(staging.Spec.StorageClassName, "")
	switch {
	case kube.Value(c.Target, "spec.volumeName") != nil && !isLookedUp(c.draft.Target, c.Target) || staging.Spec.Selector != nil:
		return nil, step.Failf("the chart ties it to a volume by volumeName or a selector, so it cannot move to a new one: " +
			"provide that volume yourself, under a claim of another name")
	case name == "":
		return nil, step.Failf("it has no storage class to provide a new volume: set storageClassName in the chart's values")
	}
	class := &storagev1.StorageClass{}
	found, err := kube.Find(ctx, c.draft.Own, "", name, class)
	if !found && err == nil {
		err = step.Failf("storage class %s does not exist: create it, or name another in the chart's values", name)
	}
	return class, err
}

// checkNames checks the parameters that a class builds from the claim, and returns a note for the plan.
// The provisioner builds them only once, from the staging claim, which has another name, the same annotations and none of the labels.
func checkNames(class *storagev1.StorageClass, oldProvisioner string) (note string, _ error) {
	for _, key := range slices.Sorted(maps.Keys(class.Parameters)) {
		value, secret := class.Parameters[key], strings.Contains(strings.ToLower(key), "secret")
		switch {
		case secret && quotesName.MatchString(value):
			return "", step.Failf("class %s names a Secret after the claim (%s), and the new volume would look for ever for one named after "+
				"our staging claim: use a class that takes the Secret's name from an annotation of the claim, or has a fixed one", class.Name, key)
		case secret:
		case quotesLabels.MatchString(value):
			return "", step.Failf("class %s builds %s from the claim's labels, which our staging claim does not have: use another class", class.Name, key)
		case quotesName.MatchString(value):
			note = " Class " + class.Name + " builds " + key + " from the claim's name, so the new volume gets the staging claim's name there."
		case quotesAnnotations.MatchString(value) && !quotesVolume.MatchString(value) && class.Provisioner == oldProvisioner && isPlace(key):
			return "", step.Failf("class %s builds %s from the claim's annotations, so the new volume could be the old one's directory: "+
				"use a class that adds the volume's name", class.Name, key)
		}
	}
	return note, nil
}

// isPlace reports whether a parameter says where the data lies, as opposed to being a tag or a description.
func isPlace(key string) bool {
	key = strings.ToLower(key)
	return strings.Contains(key, "path") || strings.Contains(key, "dir")
}

func bindsAtOnce(class *storagev1.StorageClass) bool {
	return ptr.Deref(class.VolumeBindingMode, "") != storagev1.VolumeBindingWaitForFirstConsumer
}
