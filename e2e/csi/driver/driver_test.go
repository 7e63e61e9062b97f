package driver

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const mebibyte = 1 << 20

type rig struct {
	*WithT
	*Driver
	t *testing.T
}

func newRig(t *testing.T) *rig {
	if run("unshare", "--mount", "test", "-w", "/dev/loop-control") != nil {
		t.Skip("needs root and loop devices")
	}
	d, err := New(filepath.Join(t.TempDir(), "storage"))
	r := &rig{NewWithT(t), d, t}
	r.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { r.Expect(d.Close()).To(Succeed()) })
	return r
}

// host is a node whose only process sleeps.
type host struct {
	*Node
	r    *rig
	dir  string
	kill func()
}

func (r *rig) host(name, zone string) *host {
	process := exec.Command("unshare", "--mount", "sh", "-c", "echo; exec sleep infinity")
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	said, err := process.StdoutPipe()
	r.Expect(err).NotTo(HaveOccurred())
	r.Expect(process.Start()).To(Succeed())
	h := &host{r.Node(name, zone, process.Process.Pid), r, r.t.TempDir(), func() { _, _ = process.Process.Kill(), process.Wait() }}
	r.t.Cleanup(h.kill)
	r.Expect(bufio.NewReader(said).ReadString('\n')).To(Equal("\n"))
	return h
}

func request(id string, parameters map[string]string) *csi.CreateVolumeRequest {
	return &csi.CreateVolumeRequest{
		Name: id, Parameters: parameters, CapacityRange: &csi.CapacityRange{RequiredBytes: 16 * mebibyte},
		AccessibilityRequirements: &csi.TopologyRequirement{Requisite: []*csi.Topology{{Segments: map[string]string{ZoneKey: "a"}}}},
	}
}

func (r *rig) create(id string, p Parameters) {
	r.Expect(r.CreateVolume(r.t.Context(), request(id, p.Map()))).Error().NotTo(HaveOccurred())
}

func (r *rig) delete(id string) error {
	_, err := r.DeleteVolume(r.t.Context(), &csi.DeleteVolumeRequest{VolumeId: id})
	return err
}

func (h *host) attach(id string) error {
	_, err := h.r.ControllerPublishVolume(h.r.t.Context(), &csi.ControllerPublishVolumeRequest{VolumeId: id, NodeId: h.name})
	return err
}

func (h *host) detach(id string) error {
	_, err := h.r.ControllerUnpublishVolume(h.r.t.Context(), &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: h.name})
	return err
}

func (h *host) stage(id, key string) error {
	path := filepath.Join(h.dir, id)
	h.r.Expect(os.MkdirAll(path, 0o750)).To(Succeed())
	_, err := h.NodeStageVolume(h.r.t.Context(), &csi.NodeStageVolumeRequest{
		VolumeId: id, StagingTargetPath: path, Secrets: map[string]string{SecretKey: key},
	})
	return err
}

func (h *host) publish(id, pod string, readOnly bool) error {
	_, err := h.NodePublishVolume(h.r.t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: id, StagingTargetPath: filepath.Join(h.dir, id), TargetPath: filepath.Join(h.dir, pod), Readonly: readOnly,
	})
	return err
}

// use mounts a volume for a pod, with each call made twice, and returns the file "note" on it.
func (h *host) use(id, pod string) string {
	for range 2 {
		h.r.Expect(h.attach(id)).To(Succeed())
		h.r.Expect(h.stage(id, "sesame")).To(Succeed())
		h.r.Expect(h.publish(id, pod, false)).To(Succeed())
	}
	return h.note(pod)
}

func (h *host) note(pod string) string {
	return fmt.Sprintf("/proc/%d/root%s/%s/note", h.ns, h.dir, pod)
}

func withCode(code codes.Code) OmegaMatcher { return WithTransform(status.Code, Equal(code)) }

func TestNeverTwoNodes(t *testing.T) {
	r := newRig(t)
	one, two := r.host("one", "a"), r.host("two", "a")
	r.create("disk", Parameters{})
	r.Expect(os.WriteFile(one.use("disk", "app"), []byte("text"), 0o600)).To(Succeed())
	r.Expect(two.attach("disk")).To(withCode(codes.FailedPrecondition))
	r.Expect(two.stage("disk", "")).To(withCode(codes.FailedPrecondition))
	r.Expect(r.delete("disk")).To(withCode(codes.FailedPrecondition))

	r.Expect(one.detach("disk")).To(withCode(codes.FailedPrecondition), "it is mounted")
	r.Expect(two.attach("disk")).To(withCode(codes.FailedPrecondition))
	one.kill()
	r.Expect(one.detach("disk")).To(Succeed())
	r.Expect(os.ReadFile(two.use("disk", "app"))).To(BeEquivalentTo("text"))
}

func TestAttachOnlyInTheZoneAndAfterTheDelay(t *testing.T) {
	r := newRig(t)
	near, far := r.host("near", "a"), r.host("far", "b")
	r.create("zonal", Parameters{Zonal: true})
	r.Expect(far.attach("zonal")).To(MatchError(ContainSubstring("is in zone a")))
	r.Expect(near.attach("zonal")).To(Succeed())

	r.create("slow", Parameters{AttachDelay: time.Hour})
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := r.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{VolumeId: "slow", NodeId: "near"})
	r.Expect(err).To(withCode(codes.DeadlineExceeded))
	r.Expect(near.stage("slow", "")).To(MatchError(ContainSubstring("not attached")))
}

func TestReadOnlyMountHarmsAnOpenFile(t *testing.T) {
	r := newRig(t)
	h := r.host("one", "a")
	r.create("disk", Parameters{SecondMount: TurnsReadOnly})
	file, err := os.Create(h.use("disk", "app"))
	r.Expect(err).NotTo(HaveOccurred())
	r.Expect(h.publish("disk", "writer", false)).To(Succeed())
	r.Expect(file.WriteString("before")).Error().NotTo(HaveOccurred())
	r.Expect(h.publish("disk", "reader", true)).To(Succeed())
	r.Expect(file.WriteString("after")).Error().To(HaveOccurred())
	r.Expect(file.Close()).To(Succeed())

	r.Expect(h.UnmountAll()).To(Succeed())
	note := h.use("disk", "app")
	r.Expect(os.ReadFile(note)).To(BeEquivalentTo("before"))
	r.Expect(os.WriteFile(note, nil, 0o600)).To(Succeed())
}

func TestEncryptedVolumeKeepsItsKey(t *testing.T) {
	r := newRig(t)
	h := r.host("one", "a")
	r.create("disk", Parameters{Encrypted: true})
	r.Expect(h.attach("disk")).To(Succeed())
	r.Expect(h.stage("disk", "")).To(withCode(codes.InvalidArgument))
	h.use("disk", "app")
	r.Expect(h.UnmountAll()).To(Succeed())
	r.Expect(h.stage("disk", "barley")).To(withCode(codes.InvalidArgument))
}

func TestDeletingAVolumeErasesItsDirectory(t *testing.T) {
	r := newRig(t)
	h := r.host("one", "a")
	for id, directory := range map[string]string{"data": "same", "alias": "same", "other": "another"} {
		r.create(id, Parameters{Shared: true, Directory: directory})
	}
	note := h.use("data", "app")
	r.Expect(os.WriteFile(note, nil, 0o600)).To(Succeed())
	r.Expect(r.delete("other")).To(Succeed())
	r.Expect(note).To(BeAnExistingFile())
	r.Expect(r.delete("alias")).To(Succeed())
	r.Expect(note).NotTo(BeAnExistingFile())
}

func TestBadRequests(t *testing.T) {
	r := newRig(t)
	for cause, parameters := range map[string]map[string]string{
		"parameter speed: there is no such": {"speed": "high"},
		"parameter attachDelay":             {"attachDelay": "soon"},
		`"maybe" is neither`:                {"secondMount": "maybe"},
		`"../up" is not below the share`:    {"shared": "true", "directory": "../up"},
		`"a/.." is not below the share`:     {"shared": "true", "directory": "a/.."},
		"only for shared volumes":           {"directory": "a"},
		"not for shared volumes":            {"shared": "true", "attachDelay": "1s"},
	} {
		r.Expect(r.CreateVolume(t.Context(), request("volume", parameters))).Error().To(MatchError(ContainSubstring(cause)))
	}
	many := request("volume", nil)
	many.VolumeCapabilities = []*csi.VolumeCapability{
		{AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER}},
	}
	r.Expect(r.CreateVolume(t.Context(), many)).Error().To(MatchError(ContainSubstring("cannot serve several nodes")))
}
