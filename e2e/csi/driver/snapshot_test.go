package driver

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
)

var thin = Parameters{Thin: true, Zonal: true}

func (r *rig) snapshot(id, volume string, p SnapshotParameters) (*csi.Snapshot, error) {
	made, err := r.CreateSnapshot(r.t.Context(), &csi.CreateSnapshotRequest{Name: id, SourceVolumeId: volume, Parameters: p.Map()})
	return made.GetSnapshot(), err
}

func (r *rig) clone(id, snapshot string, edits ...func(*csi.CreateVolumeRequest)) error {
	req := request(id, thin.Map())
	req.VolumeContentSource = &csi.VolumeContentSource{
		Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: snapshot}},
	}
	for _, edit := range edits {
		edit(req)
	}
	_, err := r.CreateVolume(r.t.Context(), req)
	return err
}

func (r *rig) deleteSnapshot(id string) error {
	_, err := r.DeleteSnapshot(r.t.Context(), &csi.DeleteSnapshotRequest{SnapshotId: id})
	return err
}

func (r *rig) identity(path string) []any {
	var stat syscall.Stat_t
	r.Expect(syscall.Stat(path, &stat)).To(Succeed())
	return []any{stat.Ino, stat.Ctim}
}

func TestSnapshotHasWhatHasReachedTheDisk(t *testing.T) {
	r := newRig(t)
	h := r.host("one", "a")
	r.create("disk", thin)
	note := h.use("disk", "app")
	file, err := os.Create(note)
	r.Expect(err).NotTo(HaveOccurred())
	defer func() { _ = file.Close() }()
	r.Expect(file.WriteString("synced")).Error().NotTo(HaveOccurred())
	r.Expect(file.Sync()).To(Succeed())
	synced := r.identity(note)
	r.Expect(r.snapshot("clean", "disk", SnapshotParameters{})).To(HaveField("ReadyToUse", true))
	r.Expect(file.WriteAt([]byte("cached"), 0)).Error().NotTo(HaveOccurred())
	r.Expect(r.snapshot("dirty", "disk", SnapshotParameters{})).Error().NotTo(HaveOccurred())
	r.Expect(r.snapshot("files", "disk", SnapshotParameters{Clone: CopiesFiles})).Error().NotTo(HaveOccurred())
	r.Expect(file.Sync()).To(Succeed())

	for _, id := range []string{"clean", "dirty", "files"} {
		r.Expect(r.clone(id+"-clone", id)).To(Succeed())
		r.Expect(os.ReadFile(h.use(id+"-clone", id))).To(BeEquivalentTo("synced"), id)
	}
	r.Expect(r.identity(h.note("clean"))).To(Equal(synced))
	r.Expect(r.identity(h.note("files"))).NotTo(Equal(synced))

	dir := t.TempDir()
	r.Expect(r.CopyFiles("disk", dir)).To(Succeed())
	r.Expect(os.ReadFile(filepath.Join(dir, "note"))).To(BeEquivalentTo("cached"))
}

func TestSnapshotsRules(t *testing.T) {
	r := newRig(t)
	r.create("disk", thin)
	r.create("thick", Parameters{})
	r.Expect(r.snapshot("no", "thick", SnapshotParameters{})).Error().To(withCode(codes.Unimplemented))
	r.Expect(r.snapshot("no", "disk", SnapshotParameters{Fail: true})).Error().To(withCode(codes.Internal))
	for id, p := range map[string]SnapshotParameters{"lags": {Lag: time.Hour}, "uploads": {Upload: time.Hour}, "useless": {Clone: Unimplemented}} {
		r.Expect(r.snapshot(id, "disk", p)).To(And(HaveField("ReadyToUse", id == "useless"), HaveField("CreationTime", Not(BeNil()))))
		r.Expect(r.snapshots[id].cut).To(Equal(id != "lags"))
		r.Expect(r.clone("clone", id)).NotTo(Succeed())
		r.Expect(r.deleteSnapshot(id)).To(Succeed())
	}

	r.Expect(r.snapshot("cut", "disk", SnapshotParameters{})).To(HaveField("SizeBytes", BeEquivalentTo(16*mebibyte)))
	for cause, edit := range map[string]func(*csi.CreateVolumeRequest){
		"the snapshot has":  func(req *csi.CreateVolumeRequest) { req.CapacityRange.RequiredBytes *= 2 },
		"class is not like": func(req *csi.CreateVolumeRequest) { req.Parameters = nil },
		"is in zone a": func(req *csi.CreateVolumeRequest) {
			req.AccessibilityRequirements.Preferred = []*csi.Topology{{Segments: map[string]string{ZoneKey: "b"}}}
		},
	} {
		r.Expect(r.clone("clone", "cut", edit)).To(MatchError(ContainSubstring(cause)))
	}
	r.Expect(r.clone("clone", "cut")).To(Succeed())
	r.Expect(r.deleteSnapshot("cut")).To(withCode(codes.FailedPrecondition))
	r.Expect(r.delete("disk")).To(withCode(codes.FailedPrecondition))
	r.Expect(r.delete("clone")).To(Succeed())
	r.Expect(r.deleteSnapshot("cut")).To(Succeed())
	r.Expect(r.delete("disk")).To(Succeed())
}

// BenchmarkSnapshot shows that a cut does not follow the size of the data.
func BenchmarkSnapshot(b *testing.B) {
	for _, size := range []int64{256 * mebibyte, 1024 * mebibyte} {
		b.Run(fmt.Sprint(size/mebibyte, "MiB"), func(b *testing.B) {
			g := NewWithT(b)
			d, err := New(filepath.Join(b.TempDir(), "storage"))
			g.Expect(err).NotTo(HaveOccurred())
			defer func() { g.Expect(d.Close()).To(Succeed()) }()
			req := request("disk", thin.Map())
			req.CapacityRange.RequiredBytes = size
			g.Expect(d.CreateVolume(b.Context(), req)).Error().NotTo(HaveOccurred())
			g.Expect(run("dd", "if=/dev/zero", "of="+d.volumes["disk"].path, "bs=1M", fmt.Sprint("count=", size/mebibyte), "conv=fsync")).To(Succeed())
			for b.Loop() {
				g.Expect(d.CreateSnapshot(b.Context(), &csi.CreateSnapshotRequest{Name: "cut", SourceVolumeId: "disk"})).Error().NotTo(HaveOccurred())
				g.Expect(d.DeleteSnapshot(b.Context(), &csi.DeleteSnapshotRequest{SnapshotId: "cut"})).Error().NotTo(HaveOccurred())
			}
		})
	}
}
