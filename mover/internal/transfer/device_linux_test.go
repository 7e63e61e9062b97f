package transfer

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/netfs"
	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// deviceSize ends inside a page, as a device with small sectors may.
const deviceSize = 11<<20 + 512

// devices is a fixture in which two files stand in for block devices. e2e/storage has real ones.
type devices struct{ *fixture }

func newDevices(t testing.TB) devices {
	d := devices{newFixture(t)}
	d.src, d.dst = d.src+"/device", d.dst+"/device"
	d.write(d.src, noise(1, 2<<20))
	d.write(d.dst, nil)
	d.must(os.Truncate(d.src, deviceSize), os.Truncate(d.dst, 2*deviceSize))
	d.overwrite(d.src, deviceSize-3, "end")
	return d
}

func reclaiming(opts *Options) { opts.Reclaim = true }

func (d devices) options(pass protocol.Pass, edits ...func(*Options)) Options {
	opts := d.fixture.options(pass)
	opts.Block, opts.Clone = true, pass == protocol.Warm
	for _, edit := range edits {
		edit(&opts)
	}
	return opts
}

func (d devices) pass(pass protocol.Pass, edits ...func(*Options)) protocol.Report {
	return d.try(d.options(pass, edits...))
}

func (d devices) expectEqual() {
	d.t.Helper()
	d.Expect(bytes.Equal(d.read(d.dst), d.read(d.src))).To(BeTrue(), "the devices are equal")
}

func wrote(bytes int) OmegaMatcher {
	return And(HaveField("Error", ""), HaveField("CopiedBytes", BeEquivalentTo(bytes)))
}

func (d devices) read(path string) []byte {
	data, err := os.ReadFile(path)
	d.must(err)
	return data[:min(len(data), deviceSize)]
}

func TestDeviceIsCopied(t *testing.T) {
	t.Parallel()
	d := newDevices(t)
	// What an earlier volume has left must not show through the source's zeros.
	d.overwrite(d.dst, 5<<20, "stale")
	d.Expect(d.pass(protocol.Prepare).Error).To(BeEmpty())
	d.Expect(d.pass(protocol.Final)).To(And(HaveField("Error", ""), HaveField("Bytes", BeEquivalentTo(deviceSize)), HaveField("CopiedBytes", BeNumerically("<", 3<<20))))
	d.expectEqual()
	d.Expect(d.pass(protocol.Final)).To(And(HaveField("Error", ""), HaveField("CopiedBytes", BeZero())), "run again")
}

func TestDeviceIsRefused(t *testing.T) {
	t.Parallel()
	for words, spoil := range map[string]func(d *devices){
		"only a blank device": func(d *devices) { d.overwrite(d.dst, 64<<10, "_BHRfS_M") },
		"holds data":          func(d *devices) { d.overwrite(d.dst, 0, stateDir+" another") },
		"the same device":     func(d *devices) { d.dst = d.src },
		"the target only":     func(d *devices) { d.must(os.Truncate(d.dst, deviceSize-512)) },
	} {
		t.Run(words, func(t *testing.T) {
			d := newDevices(t)
			spoil(&d)
			before := d.read(d.dst)
			for _, pass := range []protocol.Pass{protocol.Warm, protocol.Final} {
				d.Expect(d.pass(pass).Error).To(ContainSubstring(words))
				if strings.HasPrefix(words, "the ") {
					d.Expect(d.pass(pass, reclaiming).Error).To(ContainSubstring(words))
				}
			}
			d.Expect(bytes.Equal(d.read(d.dst), before)).To(BeTrue(), "nothing is written")
		})
	}
}

func TestDeviceIsVerifiedAsItIsStored(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	d := newDevices(t)
	server := d.serve(filepath.Dir(d.dst), netfs.Traits{})
	d.dst = server.mounted + "/device"
	d.Expect(d.pass(protocol.Prepare).Error).To(BeEmpty())
	server.Corrupt.Store(true)
	for _, pass := range []protocol.Pass{protocol.Warm, protocol.Final} {
		d.Expect(d.pass(pass).Error).To(ContainSubstring("the copy's contents differ"))
	}
}

func TestDeviceIsCopiedFromClonesAndThenItsChanges(t *testing.T) {
	t.Parallel()
	d := newDevices(t)
	d.Expect(d.pass(protocol.Warm)).To(wrote(2<<20 - pageSize + 512))
	d.overwrite(d.src, 3<<20, "a newer clone")
	d.Expect(d.pass(protocol.Warm)).To(wrote(deviceBlock))
	d.Expect(string(d.read(d.dst)[:pageSize])).To(HavePrefix(stateDir+" one"), "the mark stays")

	d.overwrite(d.src, 5<<20-1, "across two chunks")
	d.overwrite(d.dst, 7<<20, "damage since the warm pass")
	const changes = 3*deviceBlock + pageSize
	var m meter
	d.Expect(runPass(t.Context(), d.options(protocol.Final), &m, io.Discard)).To(wrote(changes))
	d.Expect(m.work.Load()).To(BeEquivalentTo(deviceSize+changes), "only what was written is read again")
	d.expectEqual()
}

func TestDeviceIsReclaimedAfterAFinalPass(t *testing.T) {
	t.Parallel()
	d := newDevices(t)
	d.Expect(d.pass(protocol.Final).Error).To(BeEmpty())
	d.Expect(d.pass(protocol.Warm).ForeignTarget).To(BeTrue(), "a copy that is equal proves nothing to a warm pass")
	d.overwrite(d.src, 3<<20, "the application has run again")
	d.Expect(d.pass(protocol.Final).ForeignTarget).To(BeTrue())
	d.Expect(d.pass(protocol.Warm, reclaiming)).To(wrote(deviceBlock))
	d.Expect(d.pass(protocol.Final)).To(wrote(pageSize), "the mark is back")
	d.overwrite(d.src, 4<<20, "and again")
	d.Expect(d.pass(protocol.Final, reclaiming)).To(wrote(deviceBlock + pageSize))
	d.expectEqual()
}

func TestDeviceCopyGoesOnAfterAKill(t *testing.T) {
	t.Parallel()
	d, random := newDevices(t), rand.New(rand.NewPCG(1, 2))
	for round := range 4 {
		d.must(os.Truncate(d.dst, 0), os.Truncate(d.dst, deviceSize))
		for _, pass := range []protocol.Pass{protocol.Warm, protocol.Final} {
			d.write(d.src, noise(uint64(random.Uint32()), deviceSize))
			// The mover is killed as soon as this part of the source has arrived.
			at := []int64{pageSize, deviceSize / 2, deviceSize - 8, 0}[round]
			if pass == protocol.Warm {
				at = max(at, pageSize)
			}
			want, got := d.read(d.src)[at:at+8], make([]byte, 8)
			target, err := os.Open(d.dst)
			cmd := d.command(d.options(pass))
			d.must(err, cmd.Start())
			d.Eventually(func() ([]byte, error) { _, err := target.ReadAt(got, at); return got, err }, time.Minute, time.Millisecond).Should(Equal(want))
			d.must(cmd.Process.Kill(), target.Close())
			_ = cmd.Wait()
			d.Expect(d.pass(pass).Error).To(BeEmpty())
		}
		d.expectEqual()
	}
}

// loop returns a block device for a file, which lasts as long as it is open.
func (d devices) loop(file string, options ...string) *os.File {
	said, err := exec.Command("losetup", append(options, "--find", "--show", file)...).Output()
	if err != nil {
		d.t.Skip("needs root and loop devices")
	}
	device, err := os.Open(strings.TrimSpace(string(said)))
	d.must(err, exec.Command("losetup", "--detach", device.Name()).Run())
	d.t.Cleanup(func() { d.must(device.Close()) })
	return device
}

// The test is not parallel, because another test's child would keep the device's exclusive descriptor until its exec.
func TestDeviceIsComparedPastTheCache(t *testing.T) {
	files := newDevices(t)
	files.must(os.Truncate(files.dst, 12<<20))
	src, dst := files.loop(files.src, "--read-only"), files.loop(files.dst, "--sector-size=4096")
	onDevices := func(opts *Options) { opts.Source, opts.Target = src.Name(), dst.Name() }
	files.overwrite(files.dst, deviceSize, "beyond")
	files.Expect(files.pass(protocol.Warm, onDevices).Error).To(BeEmpty())
	files.read(src.Name())
	files.read(dst.Name())
	files.overwrite(files.src, 3<<20, "written on another node")
	files.overwrite(files.dst, 5<<20, "lost by the disk")
	files.Expect(files.pass(protocol.Final, onDevices)).To(wrote(2*deviceBlock + pageSize))
	files.expectEqual()
	files.Expect(os.ReadFile(files.dst)).To(WithTransform(func(all []byte) string { return string(all[deviceSize:][:6]) }, Equal("beyond")))
}

// BenchmarkDevice compares a final pass over 512 MiB, of which one block in a hundred has changed, with the whole copy.
func BenchmarkDevice(b *testing.B) {
	const size = 512 << 20
	d, s := newDevices(b), samples{}
	d.write(d.src, noise(1, size))
	for round := 0; b.Loop(); round++ {
		d.must(os.Truncate(d.dst, 0), os.Truncate(d.dst, size))
		d.flush()
		whole := s.time("whole-s", func() { d.Expect(d.pass(protocol.Final).Error).To(BeEmpty()) })
		for at := int64(deviceBlock); at < size; at += 100 * deviceBlock {
			d.overwrite(d.src, at, fmt.Sprint("round ", round))
		}
		d.flush()
		changes := s.time("changes-s", func() { d.Expect(d.pass(protocol.Final, reclaiming)).To(wrote(82*deviceBlock + pageSize)) })
		s.add("changes/whole", changes/whole)
	}
	s.report(b)
}
