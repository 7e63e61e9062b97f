package claim

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/mover"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/claim/consumer"
)

// bindMounters are the drivers whose second mount is a plain bind mount, by the ends of their names: Rook adds a prefix.
var bindMounters = []string{
	"rbd.csi.ceph.com", "cephfs.csi.ceph.com", "driver.longhorn.io", "cinder.csi.openstack.org", "ebs.csi.aws.com", "nfs.csi.k8s.io",
}

// mayRefuse reports whether the claim's driver is one of which we cannot say that it allows a second mount.
func (c *candidate) mayRefuse() bool {
	return c.driver() != "" && !slices.ContainsFunc(bindMounters, func(name string) bool { return strings.HasSuffix(c.driver(), name) })
}

// isOnNetwork guesses what the mover will find: a file system whose timestamps prove nothing.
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
		case c.StatefulSet == user.Name && user.Orphan:
			stopped = append(stopped, fmt.Sprintf("pod %s-%d", user.Name, kube.Ordinal(c.Name)))
		default:
			stopped = append(stopped, user.Kind+" "+user.Name)
		}
	}
	return strings.Join(stopped, ", ")
}

// besides tells of the consumers that do not simply stop and start.
func besides(use consumer.Usage) (text string) {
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

func (s copying) impact(ctx context.Context, c *candidate, use consumer.Usage) string {
	size, who := "up to "+c.live.Status.Capacity.Storage().String(), c.stopped(use)
	data, measured := c.measure(ctx, use.Node)
	if measured {
		size = fmt.Sprintf("%s in %d files", humanize.IBytes(data.bytes), data.files)
	}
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
		text += s.downtime(c, data, measured)
	}
	if len(c.Mover.Accept) > 0 {
		text += " Where the new volume cannot keep them, files lose: " + strings.Join(mover.Words(c.Mover.Accept), ", ") + "."
	}
	return text + besides(use) + " The old volume stays, in a backup claim."
}

func (s copying) downtime(c *candidate, data extent, measured bool) (text string) {
	estimate := func(d time.Duration, basis string) string {
		if !measured {
			return ""
		}
		return fmt.Sprintf(" That takes a restart and roughly %s%s.", d.Round(time.Second), basis)
	}
	whole := estimate(data.toRead(), fmt.Sprintf(", at %s and %d files a second", humanize.IBytes(bytesPerSecond), filesPerSecond))
	switch {
	case !s.warm:
		return whole
	case c.isOnNetwork():
		text = " The old volume is on the network, so every file is compared in the stop." + whole
	default:
		text = estimate(data.toScan(c.Mover.StandBy), "")
	}
	switch {
	case c.Mover.Fallback:
		text += " If " + c.driver() + " refuses a second mount, the whole copy is made in the stop." + whole
	case c.mayRefuse():
		text += " If " + c.driver() + " refuses a second mount, the plan fails before the stop (see " + v1alpha1.ColdCopyAnnotation + ")."
	}
	return text
}
