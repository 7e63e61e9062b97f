package copier

import (
	"cmp"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// Method says how the mover mounts and copies the volumes.
type Method struct {
	// Block is set for raw block volumes.
	Block bool `json:"block,omitempty"`
	// NoReadOnly is for drivers that cannot be asked for a read-only mount. The container's is read-only all the same.
	NoReadOnly bool `json:"noReadOnly,omitempty"`
	// MayRefuse is set if the driver may refuse the warm mover, and Fallback if a cold copy is then allowed.
	MayRefuse bool `json:"mayRefuse,omitempty"`
	Fallback  bool `json:"fallback,omitempty"`
	// StandBy is set if a mover is to live through the stop.
	StandBy bool `json:"standBy,omitempty"`
	// Accept lists what files may lose.
	Accept []mover.Loss `json:"accept,omitempty"`
}

const (
	moverContainer = "mover"
	sourceVolume   = "source"
)

// podOf returns the pod that a Job would make, under the Job's name.
func podOf(job *batchv1.Job) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: job.Spec.Template.ObjectMeta, Spec: job.Spec.Template.Spec}
	pod.Namespace, pod.Name = job.Namespace, job.Name
	return pod
}

// task is what tells one of a claim's movers from another.
type task struct {
	PlanID, Role string
	Pass         mover.Pass
	// Node is where the pod is steered to, unless it is empty. With Prefer, the pod may also run elsewhere.
	Node   string
	Prefer bool
	// Clone names a claim of ours that a warm pass reads in the place of the live claim.
	Clone string
	// These are passed on in mover.Flags.
	Witness string
	Epoch   int
	Reclaim bool
}

// job returns a mover's Job.
func (p Placement) job(c *volume.Claim, options moverpod.Settings, t task) *batchv1.Job {
	planID, pass, node := t.PlanID, t.Pass, t.Node
	flags := mover.Flags{
		Pass: pass, ID: planID, StallTimeout: options.StallTimeout, Block: p.Block, Accept: p.Accept,
		Clone: t.Clone != "", Witness: t.Witness, Epoch: t.Epoch, Reclaim: t.Reclaim,
	}
	pod := corev1.PodSpec{
		RestartPolicy:                 corev1.RestartPolicyNever,
		ServiceAccountName:            p.Account,
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(gracePeriod.Seconds())),
		PriorityClassName:             cmp.Or(options.PriorityClass, p.PriorityClass),
		NodeSelector:                  labels.Merge(p.NodeSelector, options.NodeSelector),
		Tolerations:                   slices.Concat(p.Tolerations, options.Tolerations),
		ImagePullSecrets:              slices.Clone(p.PullSecrets),
		Affinity:                      &corev1.Affinity{NodeAffinity: p.affinity(node, t.Prefer || pass == mover.Final)},
		Containers: []corev1.Container{{
			Name: moverContainer, Image: options.Image, ImagePullPolicy: corev1.PullIfNotPresent, Resources: options.Resources,
			Stdin:   pass == mover.Standby,
			Command: []string{mover.Program},
			Args:    flags.Args(),
		}},
	}
	for _, secret := range options.PullSecrets {
		pod.ImagePullSecrets = append(pod.ImagePullSecrets, corev1.LocalObjectReference{Name: secret})
	}
	container := &pod.Containers[0]
	pod.SecurityContext, container.SecurityContext = p.security()

	mount := func(name, path string, source corev1.VolumeSource) {
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		if p.Block && source.PersistentVolumeClaim != nil {
			container.VolumeDevices = append(container.VolumeDevices, corev1.VolumeDevice{Name: name, DevicePath: path})
			return
		}
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: path == mover.SourceDir})
	}
	claim := func(name string, readOnly bool) corev1.VolumeSource {
		return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name, ReadOnly: readOnly}}
	}
	mount("tmp", "/tmp", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	if pass != mover.Inspect && pass != mover.Flush {
		mount("target", mover.TargetDir, claim(c.StagingName(planID), false))
	}
	// Only readOnly on the claim itself keeps the kubelet from applying fsGroup and SELinux labels to the source.
	switch {
	case t.Role == trialRole:
		mount(sourceVolume, mover.SourceDir, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	// A volume that has never been mounted has no file system yet, and cannot be mounted read-only.
	case pass == mover.Inspect:
		mount(sourceVolume, mover.SourceDir, claim(c.Heir.Name, c.Heir.InUse && p.locksOut()))
	case t.Clone != "":
		mount(sourceVolume, mover.SourceDir, claim(t.Clone, false))
	case pass == mover.Flush:
		mount(sourceVolume, mover.SourceDir, claim(c.Name, !p.NoReadOnly && !p.Block))
	case pass == mover.Warm, pass == mover.Standby:
		mount(sourceVolume, mover.SourceDir, claim(c.Name, true))
	// A restore's first mover may have no consumer to follow. It then mounts the backup, so that the new volume is made where
	// both can be mounted.
	case pass == mover.Final, c.Source != nil && node == "":
		source := c.BackupName(planID)
		if c.Source != nil {
			source = c.Source.Name
		}
		mount(sourceVolume, mover.SourceDir, claim(source, !p.NoReadOnly && !p.Block))
	}

	meta := c.Meta(c.Derived(t.Role, planID), v1alpha1.RoleMover, planID)
	meta.Labels, meta.Annotations = labels.Merge(options.Labels, meta.Labels), labels.Merge(options.Annotations, meta.Annotations)
	template := metav1.ObjectMeta{
		Labels: labels.Merge(labels.Set{"sidecar.istio.io/inject": "false"}, meta.Labels),
		Annotations: labels.Merge(labels.Set{
			"linkerd.io/inject": "disabled", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true",
		}, meta.Annotations),
	}
	return &batchv1.Job{
		ObjectMeta: meta,
		Spec:       batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: corev1.PodTemplateSpec{ObjectMeta: template, Spec: pod}},
	}
}

// affinity steers a mover to a node. It does not use nodeName, because a WaitForFirstConsumer class needs the scheduler. After
// the warm copy, a mover may only prefer the node, which has the image but may have been drained since.
func (p Placement) affinity(node string, prefer bool) *corev1.NodeAffinity {
	if node == "" {
		return p.NodeAffinity
	}
	there := corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{
		{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
	}}
	affinity := ptr.Deref(p.NodeAffinity, corev1.NodeAffinity{})
	if prefer {
		affinity.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: there}}
	} else {
		affinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{there}}
	}
	return &affinity
}

// requiredNode returns the node that a mover's pod must run on, or "".
func requiredNode(pod *corev1.Pod) string {
	affinity := ptr.Deref(ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}).NodeAffinity, corev1.NodeAffinity{})
	for _, term := range ptr.Deref(affinity.RequiredDuringSchedulingIgnoredDuringExecution, corev1.NodeSelector{}).NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}
