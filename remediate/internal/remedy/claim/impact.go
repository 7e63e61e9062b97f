package claim

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/copier"
)

// bindMounters are the drivers whose second mount is a plain bind mount. They are matched by suffix, since Rook adds a prefix.
var bindMounters = []string{
	"rbd.csi.ceph.com", "cephfs.csi.ceph.com", "driver.longhorn.io", "cinder.csi.openstack.org", "ebs.csi.aws.com", "nfs.csi.k8s.io",
}

// mayRefuse reports whether the claim has a CSI driver that is not known to allow a second mount.
func (c *candidate) mayRefuse() bool {
	return c.driver() != "" && !slices.ContainsFunc(bindMounters, func(name string) bool { return strings.HasSuffix(c.driver(), name) })
}

// isOnNetwork guesses whether the volume is a network file system, on which timestamps do not prove that a file is unchanged.
func (c *candidate) isOnNetwork() bool {
	many := slices.Contains(c.live.Spec.AccessModes, corev1.ReadWriteMany)
	return c.volume.Spec.NFS != nil || c.driver() != "" && (many || fileServers.MatchString(c.driver()))
}

var fileServers = regexp.MustCompile(`nfs|cephfs|smb|gluster|juicefs|fuse|^(efs|file|filestore|blob)\.csi\.`)

func (c *candidate) stopped(use consumer.Usage) string {
	var stopped []string
	for _, user := range use.Consumers {
		switch {
		case user.ByHand:
		case c.StatefulSet == user.Name && user.Orphan && !c.stopsAllReplicas():
			stopped = append(stopped, fmt.Sprintf("pod %s-%d", user.Name, kube.Ordinal(c.Name)))
		default:
			stopped = append(stopped, user.Kind+" "+user.Name)
		}
	}
	return strings.Join(stopped, ", ")
}

// consumerNotes describes the consumers that do not simply stop and start.
func consumerNotes(use consumer.Usage) (text string) {
	for _, user := range use.Consumers {
		if user.ByHand {
			text += " Waits until you have stopped " + user.Kind + " " + user.Name + ", which is an operator's, and tells you when to start it."
		}
	}
	if use.Rolling != "" {
		text += " Deployment " + use.Rolling + " is in the middle of a rollout, and only its new pods will start again."
	}
	if use.Jobs {
		text += " Waits for Jobs that use it, and deletes their finished pods."
	}
	return text
}

func (s copying) impact(c *candidate, use consumer.Usage) string {
	size, who := "up to "+c.live.Status.Capacity.Storage().String(), c.stopped(use)
	var text string
	switch {
	case len(use.Consumers) == 0:
		text = fmt.Sprintf("Copies %s. No workload has to stop.", size)
	case who == "" && s.warm:
		text = fmt.Sprintf("Copies %s while the application runs.", size)
	case who == "":
		text = fmt.Sprintf("Copies %s once the application has stopped, because %s.", size, c.whyCold())
	case s.warm:
		text = fmt.Sprintf("Copies %s while the application runs, then stops %s for the last changes.", size, who)
	default:
		text = fmt.Sprintf("Stops %s for the whole copy of %s, because %s.", who, size, c.whyCold())
	}
	if len(use.Consumers) > 0 {
		text += s.downtime(c)
	}
	return text + c.sideEffects(use, s.warm)
}

// sideEffects ends the impact of any copy. Early says that the data is first copied before the stop.
func (c *candidate) sideEffects(use consumer.Usage, early bool) (text string) {
	text = c.limitText(use)
	if len(c.Mover.Accept) > 0 {
		text += " Where the new volume cannot keep them, files lose: " + strings.Join(mover.Words(c.Mover.Accept), ", ") + "."
	}
	return text + c.shrinkage(early) + consumerNotes(use) + " The old volume stays, in a backup claim."
}

// estimate is how long the longest stop of a claim takes, without the application's own shutdown and start-up.
type estimate struct {
	time time.Duration
	// because says what takes that long, if it is more than a short last pass.
	because string
}

// shortStop covers the fence, a last pass for few changes, and the cut-over.
var shortStop = estimate{time: 3 * time.Second}

// moverStop covers a mover's start in the stop, besides a short last pass.
var moverStop = estimate{copier.JobStart, "a mover has to start in it, and may have to wait for its volumes"}

// timeToRead goes by the claim's capacity. Only a kubelet knows how much of that is used, and we have no right to ask one.
func (c *candidate) timeToRead() time.Duration {
	return copier.TimeToRead(c.live.Status.Capacity.Storage().Value())
}

func (c *candidate) wholeVolume(verb string) estimate {
	whole := estimate{c.timeToRead(), "all of its data is " + verb + " in the stop, if the volume is full"}
	if !c.Mover.StandBy {
		whole.time, whole.because = whole.time+moverStop.time, "a mover has to start, and "+whole.because
	}
	return whole
}

func (c *candidate) wholeVolumeText() string {
	return fmt.Sprintf(" For a full volume, that takes a restart and roughly %s at %s a second.", c.timeToRead(), humanize.IBytes(copier.BytesPerSecond))
}

func (s copying) estimate(c *candidate) estimate {
	switch {
	case !s.warm:
		return c.wholeVolume("copied")
	case c.isOnNetwork():
		return c.wholeVolume("read")
	case !c.Mover.StandBy:
		return moverStop
	}
	return shortStop
}

// downtime says how long the stop takes.
func (s copying) downtime(c *candidate) (text string) {
	whole := c.wholeVolumeText()
	switch {
	case !s.warm:
		return whole + c.noSnapshot
	case c.isOnNetwork():
		text = " The old volume is on the network, so every file is read in the stop." + whole
	default:
		text = " That takes a restart and a few seconds."
	}
	switch {
	case c.Mover.Fallback:
		text += " If " + c.driver() + " refuses a second mount, the whole copy is made in the stop." + whole
	case c.mayRefuse():
		text += " If " + c.driver() + " refuses a second mount, the plan fails before the stop (see " + v1alpha1.ColdCopyAnnotation + ")."
	}
	return text
}

// shrinkage says what happens if the data does not fit a smaller volume.
func (c *candidate) shrinkage(early bool) string {
	size := kube.As[corev1.PersistentVolumeClaim](c.blocker.Repaired()).Spec.Resources.Requests.Storage()
	switch {
	case !slices.Contains(c.Fields, sizeField) || size.Cmp(*c.live.Status.Capacity.Storage()) >= 0:
		return ""
	case early:
		return " If the data does not fit into " + size.String() + ", the plan fails before the stop."
	}
	return " If the data does not fit into " + size.String() + ", the plan fails in the stop, and the application starts again on the old volume."
}
