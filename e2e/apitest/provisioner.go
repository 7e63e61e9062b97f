package apitest

import (
	"context"
	"errors"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// The storage classes, named as in the e2e cluster. All offer every access mode, and reclaim with Delete.
const (
	Standard   = "standard" // the default class
	Shared     = "shared"
	Late       = "late"       // WaitForFirstConsumer
	Expandable = "expandable" // the only one that expands
	Never      = "never"      // provisions nothing
)

const (
	// provisionerName is the e2e cluster's, so that volumes which were stored there are served here.
	provisionerName = "e2e.helm-remediator.dev/directory"
	provisionedBy   = "pv.kubernetes.io/provisioned-by"
	wantedFrom      = "volume.kubernetes.io/storage-provisioner"
)

func storageClasses() (classes []client.Object) {
	for _, name := range []string{Standard, Shared, Late, Expandable, Never} {
		class := &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{
				"storageclass.kubernetes.io/is-default-class": strconv.FormatBool(name == Standard),
			}},
			Provisioner: provisionerName, AllowVolumeExpansion: new(name == Expandable),
		}
		if name == Late {
			class.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
		}
		classes = append(classes, class)
	}
	return classes
}

const driverParameter = "driver"

// NewClass creates a class whose volumes name a CSI driver, with more parameters as pairs of key and value.
func (n *Namespace) NewClass(driver string, more ...string) string {
	n.t.Helper()
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "class-"}, Provisioner: provisionerName, Parameters: map[string]string{driverParameter: driver},
	}
	for pair := range slices.Chunk(more, 2) {
		class.Parameters[pair[0]] = pair[1]
	}
	must(n.t, n.Client.Create(n.t.Context(), class))
	return class.Name
}

// provisioner is a stand-in whose volumes have nothing behind them.
type provisioner struct{ client.Client }

// eraser deletes released volumes, so that a test sees what a careless delete costs.
type eraser struct{ client.Client }

func addProvisioner(manager ctrl.Manager, live client.Client) error {
	cached := manager.GetClient()
	return errors.Join(
		ctrl.NewControllerManagedBy(manager).For(&corev1.PersistentVolumeClaim{}).Complete(reconcile.AsReconciler(cached, provisioner{live})),
		ctrl.NewControllerManagedBy(manager).For(&corev1.PersistentVolume{}).Complete(reconcile.AsReconciler(cached, eraser{live})),
	)
}

func (p provisioner) Reconcile(ctx context.Context, claim *corev1.PersistentVolumeClaim) (reconcile.Result, error) {
	switch {
	case claim.DeletionTimestamp != nil:
	case claim.Status.Phase == corev1.ClaimBound && claim.Spec.Resources.Requests.Storage().Cmp(*claim.Status.Capacity.Storage()) > 0:
		return unlessPaused(Provision, claim, func() error { return p.expand(ctx, claim) })
	case claim.Spec.VolumeName == "" && claim.Annotations[wantedFrom] == provisionerName && *claim.Spec.StorageClassName != Never:
		return unlessPaused(Provision, claim, func() error { return p.provision(ctx, claim) })
	}
	return reconcile.Result{}, nil
}

func (p provisioner) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	name := "pvc-" + string(claim.UID)
	class := &storagev1.StorageClass{}
	if err := p.Get(ctx, client.ObjectKey{Name: *claim.Spec.StorageClassName}, class); err != nil {
		return err
	}
	source := corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/volumes/" + name}}
	if driver := class.Parameters[driverParameter]; driver != "" {
		source = corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: name}}
	}
	return client.IgnoreAlreadyExists(p.Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{provisionedBy: provisionerName}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode,
			StorageClassName: *claim.Spec.StorageClassName, PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			ClaimRef: &corev1.ObjectReference{
				APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
			},
			PersistentVolumeSource: source,
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
					{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{NodeName}},
				}}},
			}},
		},
	}))
}

func (p provisioner) expand(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	volume := &corev1.PersistentVolume{}
	if err := p.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, volume); err != nil {
		return err
	}
	volume.Spec.Capacity, claim.Status.Capacity = claim.Spec.Resources.Requests, claim.Spec.Resources.Requests
	if err := p.Update(ctx, volume); err != nil {
		return err
	}
	return p.Status().Update(ctx, claim)
}

func (e eraser) Reconcile(ctx context.Context, volume *corev1.PersistentVolume) (reconcile.Result, error) {
	if volume.Annotations[provisionedBy] != provisionerName || volume.DeletionTimestamp != nil ||
		volume.Status.Phase != corev1.VolumeReleased || volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{}, client.IgnoreNotFound(e.Delete(ctx, volume, client.Preconditions{ResourceVersion: &volume.ResourceVersion}))
}
