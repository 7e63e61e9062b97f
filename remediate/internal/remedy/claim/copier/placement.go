package copier

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/pvc"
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
