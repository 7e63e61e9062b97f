package transfer

import (
	"bytes"
	"os"
	"os/exec"
	"strconv"
	"strings"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"
)

// image is a real file system in a file. It needs a mount namespace of the test's own.
type image struct {
	*fixture
	kind, file, dir string
}

func (f *fixture) exec(program string, args ...string) string {
	f.t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		f.t.Skip("needs ", program)
	}
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		f.t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return strings.TrimSpace(string(out))
}

// format mounts a new file system on dir. Its file has holes, so the size costs nothing.
func (f *fixture) format(kind, dir string, size int64) *image {
	f.needRoot()
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		f.t.Skip("needs loop devices: ", err)
	}
	i := &image{fixture: f, kind: kind, file: f.t.TempDir() + "/image"}
	f.must(os.WriteFile(i.file, nil, 0o600), os.Truncate(i.file, size))
	// Checksums would keep a test from changing the UUID.
	f.exec("mkfs."+kind, append(map[string][]string{"ext4": {"-O", "^metadata_csum,^uninit_bg"}}[kind], "-q", i.file)...)
	i.attach(dir, "rw")
	f.must(os.RemoveAll(dir + "/" + lostAndFound))
	return i
}

func (i *image) attach(dir, options string) {
	if i.kind == "xfs" {
		options += ",nouuid"
	}
	i.dir = dir
	// The device is writable even for a read-only mount, which has to replay the journal. It goes with the mount.
	device := i.exec("losetup", "--find", "--show", i.file)
	defer i.exec("losetup", "--detach", device)
	i.exec("mount", "-t", i.kind, "-o", options, device, dir)
	i.t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
}

// reattach mounts the image anew, with nothing cached. A child between fork and exec may keep it busy for a moment.
func (i *image) reattach() {
	i.Eventually(func() error { return unix.Unmount(i.dir, 0) }, "10s").Should(Succeed())
	i.attach(i.dir, "rw")
}

// snapshot copies the disk as it is, and so leaves out whatever is only in the file system's cache.
func (i *image) snapshot() *image {
	clone := &image{fixture: i.fixture, kind: i.kind, file: i.t.TempDir() + "/image"}
	i.exec("cp", "--sparse=always", i.file, clone.file)
	return clone
}

// bytesRead is what the kernel has read from the image's loop device.
func (i *image) bytesRead() int64 {
	device := strings.TrimPrefix(i.exec("findmnt", "-no", "SOURCE", i.dir), "/dev/")
	stat, err := os.ReadFile("/sys/block/" + device + "/stat")
	i.must(err)
	sectors, err := strconv.ParseInt(strings.Fields(string(stat))[2], 10, 64)
	i.must(err)
	return sectors * 512
}

// lose takes a block of data off the disk, and leaves it in the mounted file system's cache.
func (i *image) lose(block []byte) {
	i.exec("sync", "-f", i.dir)
	i.overwrite(i.file, i.find(block), string(make([]byte, len(block))))
}

// find returns the place of some data on the disk.
func (i *image) find(data []byte) int64 {
	all, err := os.ReadFile(i.file)
	i.must(err)
	at := bytes.Index(all, data)
	i.Expect(at).To(BeNumerically(">", 0))
	return int64(at)
}
