package copier

import (
	"fmt"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Under SELinux, a pod that pins no level gets a random one, and reads only files of that level. The container runtime
// gives the pod's level to all files of a volume, unless the pod asks for the claim read-only.
//
// Nothing in the API tells whether a node uses SELinux, or which level a pod has got. So each mover reports what it sees.
// Beside the application, the next mover takes the level that the volume has. Where no pod has the volume, it may relabel it.

// Labelling is how the consumer's pod gets its volume labelled.
type Labelling struct {
	// ChangePolicy must be the consumer's, or the kubelet does not mount the volume for both.
	ChangePolicy *corev1.PodSELinuxChangePolicy `json:"seLinuxChangePolicy,omitempty"`
	// ReadOnly is set if the consumer asks for the claim read-only. It then has to live with the labels that a mover leaves.
	ReadOnly bool `json:"consumerReadsOnly,omitempty"`
	// Relabels is set if the consumer asks for it writable. A plan of an earlier version has neither.
	Relabels bool `json:"consumerRelabels,omitempty"`
	// Partial is set if the consumer leaves the volume's top directory unlabelled, as with subPath or a privileged container.
	Partial bool `json:"partlyLabelled,omitempty"`
	// NoLevel is set if admission lets no mover choose its level.
	NoLevel bool `json:"noLevel,omitempty"`
}

// labelNote is what a claim's movers have found out.
type labelNote struct {
	// InUse is set once a mover has run under a level.
	InUse bool `json:"inUse,omitempty"`
	// Level is for the next movers, if the consumer pins none.
	Level string `json:"level,omitempty"`
	// Relabel makes a mover ask for a writable mount of a source that no other pod has.
	Relabel bool `json:"relabel,omitempty"`
}

// sharedLevel has no categories, so every pod may read its files.
const sharedLevel = "s0"

// randomLevel matches the levels that a container runtime draws. No mover takes a wider one from a report.
var randomLevel = regexp.MustCompile(`^s0:c\d{1,4},c\d{1,4}$`)

var errDenied = step.Failf("SELinux keeps the mover from reading")

func (p Placement) level() string { return ptr.Deref(p.SELinux, corev1.SELinuxOptions{}).Level }

// at returns the placement with a level that the kubelet does not know the consumer to have. It gives such a consumer's mount no
// context option, and Recursive keeps it from wanting one for the mover.
func (p Placement) at(level string) Placement {
	options := ptr.Deref(p.SELinux, corev1.SELinuxOptions{})
	options.Level = level
	p.SELinux, p.ChangePolicy = &options, new(corev1.SELinuxChangePolicyRecursive)
	return p
}

func (p Placement) mayTake(level string) bool {
	return p.level() == "" && !p.NoLevel && randomLevel.MatchString(level)
}

// locksOut reports whether the consumer could not read a volume that a mover has labelled.
func (p Placement) locksOut() bool { return p.ReadOnly && p.level() == "" }

// leavesTopUnlabelled reports whether the pod mounts the volume, but never in a way that labels all of it.
func leavesTopUnlabelled(pod *corev1.PodSpec, volume string) (partial bool) {
	podType := ptr.Deref(ptr.Deref(pod.SecurityContext, corev1.PodSecurityContext{}).SELinuxOptions, corev1.SELinuxOptions{}).Type
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		own := ptr.Deref(container.SecurityContext, corev1.SecurityContext{})
		// CRI-O labels nothing for these. A mover that has the pod's type reads what the pod reads.
		unconfined := ptr.Deref(own.Privileged, false) || pod.HostPID || pod.HostIPC ||
			ptr.Deref(own.SELinuxOptions, corev1.SELinuxOptions{}).Type == "spc_t" && podType != "spc_t"
		for _, mount := range container.VolumeMounts {
			if mount.Name != volume {
				continue
			}
			if !unconfined && mount.SubPath == "" && mount.SubPathExpr == "" {
				return false
			}
			partial = true
		}
	}
	return partial
}

// hasSourceAlone reports whether the application is without the volume while this mover reads it.
func (c Copy) hasSourceAlone() bool { return c.Pass == mover.Final || c.Pass == mover.Flush }

// noteLabels learns from a mover's report. It fails if SELinux rules out the next movers, or has ended this one.
func (c Copy) noteLabels(report mover.Report) error {
	seen, p, note := report.SELinux, c.Placement, &c.state.Labels
	switch {
	case seen.Denied:
		return c.denied(seen)
	case p.Block, report.Error != "", c.Pass == mover.Inspect, seen.Own == "", p.level() == "" && !randomLevel.MatchString(seen.Own.Level()):
		return nil
	case p.locksOut():
		return step.Failf("the application mounts %s read-only, so it would not relabel the new volume for SELinux, and admission "+
			"does not let the mover label it. Set seLinuxOptions.level in the workload's securityContext", c.Name)
	}
	note.InUse = true
	switch {
	case c.Pass == mover.Prepare && c.Source == nil:
		// No mover can try the source before the stop, so the next one mounts it in a way that cannot be denied.
		note.Relabel = note.Relabel || p.level() == "" && p.Relabels || p.level() != "" && p.Partial
	case c.Pass == mover.Warm && note.Level == "" && p.mayTake(seen.Own.Level()):
		// Another level would change every ctime on the new volume, and the last pass would compare all files.
		// Without an image on record, one more mover tries the changed pod before the stop.
		note.Level, c.state.Image = seen.Own.Level(), ""
	}
	return nil
}

// nextLabels prepares another mover for one that SELinux has ended, and says why. It returns "" if none would fare better.
func (c Copy) nextLabels(pod *corev1.Pod, seen mover.SELinux) string {
	note, level := &c.state.Labels, seen.Source.Level()
	switch {
	case !seen.Denied:
		return ""
	case !seen.Below && level != seen.Own.Level() && c.Placement.mayTake(level):
		note.InUse, note.Level = true, level
		return "it needs the volume's SELinux level, " + level
	case c.hasSourceAlone() && readsOnly(&pod.Spec, sourceVolume) && !c.Placement.locksOut():
		note.InUse, note.Relabel = true, true
		return "the volume has to be relabelled for SELinux, now that no other pod has it"
	}
	return ""
}

func (c Copy) denied(seen mover.SELinux) error {
	way := "See docs/hardened.md"
	if c.Pass == mover.Warm && c.Placement.MayRefuse && !c.Placement.Fallback {
		way = "To copy it in the stop, set " + v1alpha1.ColdCopyAnnotation + ": " + v1alpha1.ColdCopyFallback
	}
	label := "a label that it may not see"
	if seen.Source != "" {
		label = "the label " + string(seen.Source)
	}
	return fmt.Errorf("%w %s: it runs as %s, and has met %s. %s", errDenied, c.Name, seen.Own, label, way)
}

// mayRelabel reports whether this mover's start can take the source away from the application's next pod.
func (c Copy) mayRelabel() bool {
	return c.isRelabelledAtStart() && c.hasSourceAlone() && (c.state.Labels.Relabel || c.Placement.NoReadOnly || c.state.Cold)
}

// isRelabelledAtStart reports whether the movers have found that each pod of the application gets a new level.
func (c Copy) isRelabelledAtStart() bool { return c.state.Labels.InUse && c.Placement.level() == "" }

// labelNotes tells the plan's reader what SELinux may bring.
func (p Placement) labelNotes() (text string) {
	if kind := ptr.Deref(p.SELinux, corev1.SELinuxOptions{}).Type; kind != "" {
		text = fmt.Sprintf(" The mover has the application's SELinux type, %s.", kind)
	}
	const why = " The application labels only a part of the volume. If SELinux therefore keeps the mover from reading it, "
	switch {
	case !p.Partial || !p.MayRefuse:
	case p.Fallback:
		text += why + "the whole copy is made in the stop."
	case p.level() != "":
		text += why + "the plan fails before the stop (see " + v1alpha1.ColdCopyAnnotation + ")."
	}
	return text
}
