package copier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// Placement is what a mover takes over from the claim's consumer, so that the new volume ends up where
// the consumer can use it.
type Placement struct {
	// Root is set where admission allows the mover to run as root.
	Root          bool                          `json:"root,omitempty"`
	User          *int64                        `json:"user,omitempty"`
	Group         *int64                        `json:"group,omitempty"`
	FSGroup       *int64                        `json:"fsGroup,omitempty"`
	Groups        []int64                       `json:"groups,omitempty"`
	SELinux       *corev1.SELinuxOptions        `json:"seLinux,omitempty"`
	NodeSelector  map[string]string             `json:"nodeSelector,omitempty"`
	NodeAffinity  *corev1.NodeAffinity          `json:"nodeAffinity,omitempty"`
	Tolerations   []corev1.Toleration           `json:"tolerations,omitempty"`
	PullSecrets   []corev1.LocalObjectReference `json:"pullSecrets,omitempty"`
	PriorityClass string                        `json:"priorityClass,omitempty"`
	Method
}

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

const moverContainer = "mover"

// PlacementOf returns the placement that follows from a consumer's pod.
func PlacementOf(pod *corev1.PodSpec, claim string) Placement {
	security := ptr.Deref(pod.SecurityContext, corev1.PodSecurityContext{})
	p := Placement{
		User: security.RunAsUser, Group: security.RunAsGroup, FSGroup: security.FSGroup, Groups: security.SupplementalGroups,
		SELinux: security.SELinuxOptions, NodeSelector: pod.NodeSelector, Tolerations: pod.Tolerations,
		NodeAffinity: ptr.Deref(pod.Affinity, corev1.Affinity{}).NodeAffinity, PullSecrets: pod.ImagePullSecrets,
		PriorityClass: pod.PriorityClassName,
	}
	name := pvc.VolumeFor(pod, claim)
	for _, container := range slices.Backward(pod.Containers) {
		mounts := slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == name }) ||
			slices.ContainsFunc(container.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == name })
		if own := container.SecurityContext; own != nil && (mounts || name == "") {
			p.User, p.Group = cmp.Or(own.RunAsUser, p.User), cmp.Or(own.RunAsGroup, p.Group)
		}
	}
	return p
}

// Admit finds out by dry run whether the mover may run as root, and if not, whether it may run as the consumer's user.
func (p *Placement) Admit(ctx context.Context, cluster kube.Cluster, c *volume.Claim, options moverpod.Settings) error {
	create := func(p Placement) error {
		job := p.job(c, options, "dry-run", "dry-run", mover.Warm, "")
		return cmp.Or(cluster.Client.Create(ctx, podOf(job), client.DryRunAll), cluster.Client.Create(ctx, job, client.DryRunAll))
	}
	// A quota may have no room in the consumer's priority class, which the mover can do without.
	try := func() error {
		plain := *p
		plain.PriorityClass = ""
		err := create(*p)
		if step.IsFinal(err) && p.PriorityClass != "" && create(plain) == nil {
			*p, err = plain, nil
		}
		return err
	}
	err := errNoRoot
	p.Root = !options.NoRoot
	if p.Root {
		if err = try(); !step.IsFinal(err) {
			return err
		}
		err = kube.Redact("Pod", err)
	}
	p.Root = false
	if ptr.Deref(p.User, 0) == 0 {
		return step.Failf("the mover may not run as root (%w), and no consumer says which other user owns the data: "+
			"set runAsUser in the workload's securityContext", err)
	}
	if err := try(); err != nil {
		return fmt.Errorf("the mover's pod is refused: %w", kube.Redact("Pod", err))
	}
	return nil
}

var errNoRoot = errors.New("the controller has --no-root-movers")

// podOf returns the pod that a Job would make, under the Job's name.
func podOf(job *batchv1.Job) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: job.Spec.Template.ObjectMeta, Spec: job.Spec.Template.Spec}
	pod.Namespace, pod.Name = job.Namespace, job.Name
	return pod
}

// job returns a mover's Job. If a node is given, the Job's pod is steered to it.
func (p Placement) job(c *volume.Claim, options moverpod.Settings, planID, name string, pass mover.Pass, node string) *batchv1.Job {
	pod := corev1.PodSpec{
		RestartPolicy:                 corev1.RestartPolicyNever,
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(gracePeriod.Seconds())),
		PriorityClassName:             cmp.Or(options.PriorityClass, p.PriorityClass),
		NodeSelector:                  labels.Merge(p.NodeSelector, options.NodeSelector),
		Tolerations:                   slices.Concat(p.Tolerations, options.Tolerations),
		ImagePullSecrets:              slices.Clone(p.PullSecrets),
		Affinity:                      &corev1.Affinity{NodeAffinity: p.affinity(node, pass)},
		Containers: []corev1.Container{{
			Name: moverContainer, Image: options.Image, ImagePullPolicy: corev1.PullIfNotPresent, Resources: options.Resources,
			Stdin:   pass == mover.Standby,
			Command: []string{mover.Program},
			Args:    mover.Flags{Pass: pass, ID: planID, StallTimeout: options.StallTimeout, Block: p.Block, Accept: p.Accept}.Args(),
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
	if pass != mover.Inspect {
		mount("target", mover.TargetDir, claim(c.StagingName(planID), false))
	}
	// Only readOnly on the claim itself keeps the kubelet from applying fsGroup to the source.
	switch {
	// A volume that has never been mounted has no file system yet, and cannot be mounted read-only.
	case pass == mover.Inspect:
		mount("source", mover.SourceDir, claim(c.Heir.Name, false))
	case pass == mover.Warm, pass == mover.Standby:
		mount("source", mover.SourceDir, claim(c.Name, true))
	// A restore's first mover may have no consumer to follow. It then mounts the backup, so that the new volume is made where
	// both can be mounted.
	case pass == mover.Final, c.Source != nil && node == "":
		source := c.BackupName(planID)
		if c.Source != nil {
			source = c.Source.Name
		}
		mount("source", mover.SourceDir, claim(source, !p.NoReadOnly && !p.Block))
	}

	meta := c.Meta(c.Derived(name, planID), v1alpha1.RoleMover, planID)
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

// affinity steers a mover to a node. It does not use nodeName, because a WaitForFirstConsumer class needs the scheduler. The
// final mover only prefers the node, which has the image but may have been drained since.
func (p Placement) affinity(node string, pass mover.Pass) *corev1.NodeAffinity {
	if node == "" {
		return p.NodeAffinity
	}
	there := corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{
		{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
	}}
	affinity := ptr.Deref(p.NodeAffinity, corev1.NodeAffinity{})
	if pass == mover.Final {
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

func (p Placement) security() (*corev1.PodSecurityContext, *corev1.SecurityContext) {
	pod := &corev1.PodSecurityContext{
		SELinuxOptions: p.SELinux, SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	container := &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
		Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
	if p.Root {
		pod.RunAsUser, pod.RunAsGroup = new(int64(0)), new(int64(0))
		container.Capabilities.Add = []corev1.Capability{"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETFCAP", "MKNOD"}
		return pod, container
	}
	pod.RunAsNonRoot, pod.RunAsUser, pod.RunAsGroup, pod.SupplementalGroups = new(true), p.User, p.Group, p.Groups
	if p.FSGroup != nil {
		// With any other policy, the kubelet would rewrite the modes of what an earlier pass has copied.
		pod.FSGroup, pod.FSGroupChangePolicy = p.FSGroup, new(corev1.FSGroupChangeOnRootMismatch)
	}
	return pod, container
}
