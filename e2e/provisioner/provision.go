package provisioner

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	provisionedBy = "pv.kubernetes.io/provisioned-by"
	// Kubernetes sets this once no existing volume fits, and the scheduler has placed a late claim.
	wantedFrom = "volume.kubernetes.io/storage-provisioner"
)

type provisioner struct {
	client.Client
	dir string
}

func (p *provisioner) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	claim := &corev1.PersistentVolumeClaim{}
	if err := p.Get(ctx, req.NamespacedName, claim); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	switch {
	case claim.DeletionTimestamp != nil:
	case claim.Status.Phase == corev1.ClaimBound:
		return ctrl.Result{}, p.expand(ctx, claim)
	case claim.Spec.VolumeName == "" && claim.Annotations[wantedFrom] == Name:
		return ctrl.Result{}, p.provision(ctx, claim)
	}
	return ctrl.Result{}, nil
}

func (p *provisioner) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	class := &storagev1.StorageClass{}
	if err := p.Get(ctx, client.ObjectKey{Name: *claim.Spec.StorageClassName}, class); err != nil {
		return err
	}
	if class.Parameters["never"] == "true" {
		return nil
	}
	if why := unsupported(claim, class); why != "" {
		return p.refuse(ctx, claim, why)
	}
	volume := p.volumeFor(claim, class)
	path := volume.Spec.Local.Path
	if err := os.Mkdir(path, 0o755); err != nil && !os.IsExist(err) {
		return err
	} else if err == nil && class.Parameters["limited"] == "true" {
		options := fmt.Sprintf("size=%d,mode=755", volume.Spec.Capacity.Storage().Value())
		if err := unix.Mount("tmpfs", path, "tmpfs", 0, options); err != nil {
			_ = os.Remove(path) // so that the retry mounts again
			return err
		}
	}
	return client.IgnoreAlreadyExists(p.Create(ctx, volume))
}

func unsupported(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) string {
	for _, mode := range []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany, corev1.ReadOnlyMany} {
		if class.Parameters["shared"] != "true" && slices.Contains(claim.Spec.AccessModes, mode) {
			return fmt.Sprintf("class %s does not support %s", class.Name, mode)
		}
	}
	if *claim.Spec.VolumeMode == corev1.PersistentVolumeBlock {
		return fmt.Sprintf("class %s does not support block volumes", class.Name)
	}
	return ""
}

func (p *provisioner) refuse(ctx context.Context, claim *corev1.PersistentVolumeClaim, why string) error {
	return client.IgnoreAlreadyExists(p.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: claim.Namespace, Name: "refused-" + string(claim.UID)},
		InvolvedObject: *reference(claim),
		Source:         corev1.EventSource{Component: Name},
		Type:           corev1.EventTypeWarning,
		Reason:         "ProvisioningFailed",
		Message:        "failed to provision volume: " + why,
		FirstTimestamp: metav1.Now(),
		LastTimestamp:  metav1.Now(),
	}))
}

func (p *provisioner) volumeFor(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) *corev1.PersistentVolume {
	name := "pvc-" + string(claim.UID)
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{provisionedBy: Name}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()},
			AccessModes:                   claim.Spec.AccessModes,
			ClaimRef:                      reference(claim),
			StorageClassName:              class.Name,
			PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				Local: &corev1.LocalVolumeSource{Path: filepath.Join(p.dir, name)},
			},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
					{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{"node1"}},
				}}},
			}},
		},
	}
}

// expand completes a resize. Admission lets one through only for a class that allows it.
func (p *provisioner) expand(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	wanted := *claim.Spec.Resources.Requests.Storage()
	if wanted.Cmp(*claim.Status.Capacity.Storage()) <= 0 {
		return nil
	}
	volume := &corev1.PersistentVolume{}
	if err := p.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, volume); err != nil {
		return err
	}
	if volume.Annotations[provisionedBy] != Name {
		return nil
	}
	volume.Spec.Capacity[corev1.ResourceStorage] = wanted
	if err := p.Update(ctx, volume); err != nil {
		return err
	}
	claim.Status.Capacity = volume.Spec.Capacity
	return p.Status().Update(ctx, claim)
}

func reference(claim *corev1.PersistentVolumeClaim) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
	}
}
