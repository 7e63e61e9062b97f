//go:build e2e

package storage

import (
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/csi/driver"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// asBlock edits a claim, and asDevice a pod, for the raw block claim "raw".
var (
	asBlock  = []string{"spec:", "spec:\n  volumeMode: Block"}
	asDevice = []string{", {name: raw, mountPath: /raw}]", "], volumeDevices: [{name: raw, devicePath: /dev/raw}]"}
)

func TestDisksAttachToOneNodeAtATime(t *testing.T) {
	s := inParallel(t)
	slow, claims := csi.Class{Parameters: driver.Parameters{AttachDelay: time.Second}}, []string{"data", "raw"}
	s.claim("data", slow)
	s.claim("raw", slow, asBlock...)
	s.pod("first", s.Node2, claims, asDevice...)
	s.awaitRunning("first")
	s.Expect(s.shell("first", "grep ' /data ' /proc/mounts")).To(MatchRegexp(`^/dev/loop\d+ /data ext4 rw`))
	s.Expect(s.shell("first", "test -b /dev/raw; blockdev --getsize64 /dev/raw")).To(Equal("67108864\n"))
	s.shell("first", "echo file >/data/note; echo block >/dev/raw")

	s.pod("second", s.Node1, claims, asDevice...)
	for _, claim := range claims {
		s.awaitWarning("second", "FailedAttachVolume", s.volume(claim).Name)
		s.Expect(s.attachments(claim)).To(Equal(map[string]bool{"node2": true}))
	}
	s.Expect(s.phase("second")).To(Equal(corev1.PodPending))

	s.Kubectl("delete", "pod", "first")
	s.awaitRunning("second")
	s.Expect(s.shell("second", "cat /data/note; head -c 6 /dev/raw")).To(Equal("file\nblock\n"))
	for _, claim := range claims {
		s.Expect(s.attachments(claim)).To(Equal(map[string]bool{"node1": true}))
	}
}

func TestZones(t *testing.T) {
	s := inParallel(t)
	zonal := driver.Parameters{Zonal: true}
	s.claim("late", csi.Class{Parameters: zonal, Late: true})
	s.claim("early", csi.Class{Parameters: zonal})
	s.pod("followed", s.Node2, []string{"late"})
	s.pod("stranded", s.Node2, []string{"early"})

	s.Expect(s.zones("late")).To(ConsistOf(csi.ZoneA))
	s.Expect(s.zones("early")).To(ConsistOf(csi.ZoneB))
	conflict := "PersistentVolume's node affinity"
	if !harness.KubernetesSince(t, "1.33") {
		conflict = "volume node affinity conflict"
	}
	s.awaitWarning("stranded", "FailedScheduling", conflict)
	s.awaitRunning("followed")
}

func TestExpansion(t *testing.T) {
	s := inParallel(t)
	s.claim("data", csi.Class{Expandable: true})
	s.claim("fixed", csi.Class{})
	s.pod("before", s.Node3, []string{"data"})
	s.awaitRunning("before")
	mebibytes := func(pod string) (int, error) {
		return strconv.Atoi(strings.Fields(s.shell(pod, "df -Pm /data | tail -n 1"))[1])
	}
	s.Expect(mebibytes("before")).To(BeNumerically("<=", 64))
	s.shell("before", "echo kept >/data/note")

	const larger = `{"spec": {"resources": {"requests": {"storage": "256Mi"}}}}`
	_, err := harness.TryKubectl("-n", s.Target, "patch", "pvc", "fixed", "-p", larger)
	s.Expect(err).To(MatchError(ContainSubstring("must support resize")))
	s.Kubectl("patch", "pvc", "data", "-p", larger)
	s.WaitUntil("the disk to grow", func(g Gomega) {
		g.Expect(s.Claim("data").Status.Conditions).To(ContainElement(HaveField("Type", corev1.PersistentVolumeClaimFileSystemResizePending)))
	})
	s.Kubectl("delete", "pod", "before")
	s.pod("after", s.Node3, []string{"data"})
	s.awaitRunning("after")
	s.Expect(mebibytes("after")).To(BeNumerically(">", 200))
	s.Expect(s.shell("after", "cat /data/note")).To(Equal("kept\n"))
	s.Expect(s.Claim("data").Status.Capacity.Storage().String()).To(Equal("256Mi"))
}
