package copier

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// WhyRestamped says why each start of a pod changes the ctime of every file on the claim's volume, or returns "".
// The pod may be nil. A CSIDriver that may not be read is taken to have the default policy.
func WhyRestamped(ctx context.Context, c client.Reader, pod *corev1.PodSpec, claim string, volume *corev1.PersistentVolume) (string, error) {
	csi := volume.Spec.CSI
	if pod == nil || pod.SecurityContext == nil || pod.SecurityContext.FSGroup == nil || csi == nil || csi.ReadOnly ||
		ptr.Deref(pod.SecurityContext.FSGroupChangePolicy, "") == corev1.FSGroupChangeOnRootMismatch ||
		ptr.Deref(volume.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock || readsOnly(pod, pvc.VolumeFor(pod, claim)) {
		return "", nil
	}
	var driver storagev1.CSIDriver
	if _, err := kube.Find(ctx, c, "", csi.Driver, &driver); step.IgnoreFinal(err) != nil {
		return "", err
	}
	policy := ptr.Deref(driver.Spec.FSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy)
	once := slices.Contains(volume.Spec.AccessModes, corev1.ReadWriteOnce) || slices.Contains(volume.Spec.AccessModes, corev1.ReadWriteOncePod)
	if policy == storagev1.NoneFSGroupPolicy || policy != storagev1.FileFSGroupPolicy && (csi.FSType == "" || !once) {
		return "", nil
	}
	return "a pod of the application has fsGroup without fsGroupChangePolicy: OnRootMismatch, so the kubelet touches every file at each start", nil
}

// Flushes reports whether a stop for the snapshot is still worth making. It is not if the application's next pod relabels
// every file. The flush could then also take the volume from that pod, which does not wait for a mover that is late.
func (c Copy) Flushes() bool { return c.wantsSnapshot() && !c.isRelabelledAtStart() }

// IfFlushing returns a step function that does nothing unless the claim is flushed.
func (c Copy) IfFlushing(do step.Func) step.Func {
	return c.IfSnapshotting(func(ctx context.Context, env *step.Env) (step.Result, error) {
		if c.Flushes() {
			return do(ctx, env)
		}
		env.Emit(ctx, event.Warning(v1alpha1.ReasonCopyStarted, "The application pins no SELinux level, so each start relabels every file of %s. "+
			"Its snapshot needs no stop, but the last pass has to read all the data", c.Name).For("relabelled/"+c.ID()))
		return step.Skip()
	})
}
