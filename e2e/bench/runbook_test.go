//go:build e2e

package bench

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func (c *benchClaim) patch(object client.Object, format string, values ...any) {
	c.T.Helper()
	c.Expect(c.Client.Patch(c.T.Context(), object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, values...)))).To(Succeed())
}

func (c *benchClaim) scale(replicas int) {
	c.patch(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: c.Target, Name: "web"}}, `{"spec": {"replicas": %d}}`, replicas)
}

// stopWriter returns once the container has exited, which is before its pod is gone.
func (c *benchClaim) stopWriter() {
	c.scale(0)
	benchPoll(c.Fixture, "the writer to stop", func() bool {
		return !slices.ContainsFunc(c.Pods(map[string]string{"app": "web"}), func(pod corev1.Pod) bool { return benchExit(pod) == nil })
	})
}

func benchExit(pod corev1.Pod) *corev1.ContainerStateTerminated {
	if len(pod.Status.ContainerStatuses) == 0 {
		return nil
	}
	return pod.Status.ContainerStatuses[0].State.Terminated
}

func (c *benchClaim) restart() {
	c.stopWriter()
	c.scale(1)
}

// runbook returns the downtime of a move by hand: stop, rsync, rebind, start. All else is done before or after.
func (c *benchClaim) runbook(checksums bool) float64 {
	ctx, name := c.T.Context(), "copy-"+rand.String(5)
	c.Apply(harness.Claim(name, c.class, c.mode, "2Gi"))
	benchPoll(c.Fixture, "the new volume", func() bool { return c.Claim(name).Status.Phase == corev1.ClaimBound })
	staging := c.Claim(name)
	old := harness.Object[corev1.PersistentVolume](c.Release, c.Claim("data").Spec.VolumeName)
	fresh := harness.Object[corev1.PersistentVolume](c.Release, staging.Spec.VolumeName)
	reclaim := func(policy corev1.PersistentVolumeReclaimPolicy) {
		for _, volume := range []client.Object{old, fresh} {
			c.patch(volume, `{"spec": {"persistentVolumeReclaimPolicy": %q}}`, policy)
		}
	}
	reclaim(corev1.PersistentVolumeReclaimRetain)
	job := benchRsyncJob(c.Target, name, checksums)
	gap := c.downtime(func() {
		c.stopWriter()
		c.runJob(job)
		c.rebind(fresh)
		c.scale(1)
	})
	c.Expect(c.Client.Delete(ctx, job, client.PropagationPolicy(metav1.DeletePropagationBackground))).To(Succeed())
	c.Expect(c.Client.Delete(ctx, staging)).To(Succeed())
	reclaim(corev1.PersistentVolumeReclaimDelete)
	return gap
}

// benchRsyncJob copies "data" to the claim of the Job's name. The image has no shell, so each pass is a container.
func benchRsyncJob(namespace, name string, checksums bool) *batchv1.Job {
	pass := func(name, flags string) []corev1.Container {
		return []corev1.Container{{
			Name: name, Image: harness.ControllerImage, Command: []string{"rsync", flags, "/source/", "/target/"},
			VolumeMounts: []corev1.VolumeMount{{Name: "source", MountPath: "/source"}, {Name: "target", MountPath: "/target"}},
		}}
	}
	volume := func(name, claim string) corev1.Volume {
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}}
	}
	pod := corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false),
		SecurityContext: &corev1.PodSecurityContext{RunAsUser: new(int64(0))},
		Containers:      pass("copy", "-aHAXS"), Volumes: []corev1.Volume{volume("source", "data"), volume("target", name)},
	}
	if checksums {
		pod.InitContainers, pod.Containers = pod.Containers, pass("check", "-acHAXS")
	}
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: corev1.PodTemplateSpec{Spec: pod}},
	}
}

// runJob goes on as soon as the container has exited, and forces out the pod, which would hold the claim.
func (c *benchClaim) runJob(job *batchv1.Job) {
	c.Expect(c.Client.Create(c.T.Context(), job)).To(Succeed())
	var pods []corev1.Pod
	benchPoll(c.Fixture, "rsync to end", func() bool {
		pods = c.Pods(map[string]string{batchv1.JobNameLabel: job.Name})
		return len(pods) > 0 && (benchExit(pods[0]) != nil || pods[0].Status.Phase == corev1.PodFailed)
	})
	c.Expect(benchExit(pods[0])).To(HaveField("ExitCode", BeZero()))
	c.Expect(c.Client.Delete(c.T.Context(), &pods[0], client.GracePeriodSeconds(0))).To(Succeed())
}

// rebind puts "data" on another volume. Like the controller, it names the claim's UID in the volume and touches the
// claim, so as not to wait for a resync.
func (c *benchClaim) rebind(volume *corev1.PersistentVolume) {
	ctx, old := c.T.Context(), c.Claim("data")
	c.patch(volume, `{"spec": {"claimRef": {"name": "data", "uid": null, "resourceVersion": null}}}`)
	c.Expect(c.Client.Delete(ctx, old)).To(Succeed())
	benchPoll(c.Fixture, "the old claim to go", func() bool {
		return apierrors.IsNotFound(c.Client.Get(ctx, client.ObjectKeyFromObject(old), &corev1.PersistentVolumeClaim{}))
	})
	maps.DeleteFunc(old.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, "pv.kubernetes.io/") })
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: old.Namespace, Name: old.Name, Labels: old.Labels, Annotations: old.Annotations},
		Spec:       old.Spec,
	}
	claim.Spec.VolumeName = volume.Name
	c.Expect(c.Client.Create(ctx, claim)).To(Succeed())
	c.patch(volume, `{"spec": {"claimRef": {"uid": %q}}}`, claim.UID)
	benchPoll(c.Fixture, "the new claim to be bound", func() bool {
		if c.Claim("data").Status.Phase == corev1.ClaimBound {
			return true
		}
		c.patch(claim, `{"metadata": {"annotations": {"example.com/touched": %q}}}`, time.Now().String())
		return false
	})
}
