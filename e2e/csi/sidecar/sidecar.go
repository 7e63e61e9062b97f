// Package sidecar stands in for Kubernetes' external provisioner, attacher and resizer. It calls a controller
// service directly, for every driver whose CSIDriver has the label Label.
package sidecar

import (
	"context"
	"errors"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Label marks the CSIDrivers that the sidecars serve.
const Label = "e2e.helm-remediator.dev/csi"

// CallLimit ends a call to attach, as the real attacher does. An attachment that takes longer never succeeds.
const CallLimit = 15 * time.Second

type sidecars struct {
	client.Client
	live    client.Client
	driver  csi.ControllerServer
	zoneKey string
}

// Setup adds the sidecars to mgr. zoneKey is the driver's one topology key.
func Setup(mgr ctrl.Manager, driver csi.ControllerServer, zoneKey string) error {
	live, err := client.New(mgr.GetConfig(), client.Options{Scheme: mgr.GetScheme()})
	if err != nil {
		return err
	}
	s := &sidecars{Client: mgr.GetClient(), live: live, driver: driver, zoneKey: zoneKey}
	return errors.Join(
		loop(mgr, "csi-provisioner", &corev1.PersistentVolumeClaim{}, s.provision),
		loop(mgr, "csi-deleter", &corev1.PersistentVolume{}, s.delete),
		loop(mgr, "csi-attacher", &storagev1.VolumeAttachment{}, s.attach),
		loop(mgr, "csi-resizer", &corev1.PersistentVolumeClaim{}, s.resize),
	)
}

func loop[T client.Object](mgr ctrl.Manager, name string, kind T, do func(context.Context, T) error) error {
	return ctrl.NewControllerManagedBy(mgr).Named(name).For(kind).WithOptions(controller.Options{
		MaxConcurrentReconciles: 16, SkipNameValidation: new(true),
		// The real ones back off to minutes.
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](50*time.Millisecond, time.Second),
	}).Complete(reconcile.AsReconciler(mgr.GetClient(), reconciler[T](do)))
}

type reconciler[T client.Object] func(context.Context, T) error

func (r reconciler[T]) Reconcile(ctx context.Context, object T) (ctrl.Result, error) {
	return ctrl.Result{}, r(ctx, object)
}

// serves reads past the cache, since no event would follow a wrong no.
func (s *sidecars) serves(ctx context.Context, name string) (bool, error) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return false, nil
	}
	driver := &storagev1.CSIDriver{}
	err := s.live.Get(ctx, client.ObjectKey{Name: name}, driver)
	return driver.Labels[Label] != "", client.IgnoreNotFound(err)
}
