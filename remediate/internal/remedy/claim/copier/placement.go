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
	// Account is the consumer's service account, if the mover cannot do without it.
	Account string `json:"account,omitempty"`
	Labelling
	Method

	// These serve Admit, and are not stored. A scheduled pod shows what admission has added to its template.
	consumerAccount string
	scheduled       bool
}

// PlacementOf returns the placement that follows from a consumer's pod.
func PlacementOf(pod *corev1.PodSpec, claim string) Placement {
	security := ptr.Deref(pod.SecurityContext, corev1.PodSecurityContext{})
	p := Placement{
		User: security.RunAsUser, Group: security.RunAsGroup, FSGroup: security.FSGroup, Groups: security.SupplementalGroups,
		SELinux: security.SELinuxOptions, NodeSelector: pod.NodeSelector, Tolerations: pod.Tolerations,
		NodeAffinity: ptr.Deref(pod.Affinity, corev1.Affinity{}).NodeAffinity, PullSecrets: pod.ImagePullSecrets,
		PriorityClass: pod.PriorityClassName, consumerAccount: pod.ServiceAccountName, scheduled: pod.NodeName != "",
	}
	name := pvc.VolumeFor(pod, claim)
	p.Labelling = Labelling{ChangePolicy: security.SELinuxChangePolicy, ReadOnly: readsOnly(pod, name), Partial: leavesTopUnlabelled(pod, name)}
	p.Relabels = !p.ReadOnly
	for _, container := range slices.Backward(pod.Containers) {
		mounts := slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == name }) ||
			slices.ContainsFunc(container.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == name })
		if own := container.SecurityContext; own != nil && (mounts || name == "") {
			p.User, p.Group = cmp.Or(own.RunAsUser, p.User), cmp.Or(own.RunAsGroup, p.Group)
			switch options := own.SELinuxOptions; {
			case options == nil:
			case *options == corev1.SELinuxOptions{}:
				// The runtime then uses the pod's label, while the kubelet sees no level for the mount.
				if p.SELinux = security.SELinuxOptions; p.level() != "" {
					p = p.at(p.level())
				}
			default:
				// The user and the level make the files' label. The container's type could only give the mover more rights.
				label := ptr.Deref(security.SELinuxOptions, corev1.SELinuxOptions{})
				label.User, label.Level = options.User, options.Level
				p.SELinux = &label
			}
		}
	}
	return p
}

// InspectorOf returns the placement of the mover that looks into a claim's heir.
func InspectorOf(pod *corev1.PodSpec, claim, heir string) Placement {
	p := PlacementOf(pod, claim)
	p.ReadOnly, p.Partial = p.ReadOnly || readsOnly(pod, pvc.VolumeFor(pod, heir)), false
	return p
}

// readsOnly reports whether a pod asks the kubelet for a volume's claim read-only.
func readsOnly(pod *corev1.PodSpec, volume string) bool {
	return slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool {
		return v.Name == volume && v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly
	})
}

func (p Placement) security() (*corev1.PodSecurityContext, *corev1.SecurityContext) {
	pod := &corev1.PodSecurityContext{
		SELinuxOptions: p.SELinux, SELinuxChangePolicy: p.ChangePolicy,
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		// With any other policy, the kubelet would rewrite the modes of what an earlier pass has copied. Admission may add an fsGroup.
		FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch),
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
	pod.FSGroup = p.FSGroup
	return pod, container
}
