package transfer

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/netfs"
	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

const deviceSize = spanSize + 3<<20

// devices is a fixture in which two files stand in for block devices. e2e/storage has real ones.
type devices struct{ *fixture }

func newDevices(t *testing.T) devices {
	d := devices{newFixture(t)}
	d.src, d.dst = d.src+"/device", d.dst+"/device"
	d.write(d.src, noise(1, 2<<20))
	d.write(d.dst, nil)
	d.must(os.Truncate(d.src, deviceSize), os.Truncate(d.dst, 2*deviceSize))
	d.overwrite(d.src, deviceSize-3, "end")
	return d
}

func (d devices) pass(pass protocol.Pass) protocol.Report {
	opts := d.options(pass)
	opts.Block = true
	return d.try(opts)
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
	d.Expect(bytes.Equal(d.read(d.dst), d.read(d.src))).To(BeTrue())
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
			d.Expect(d.pass(protocol.Final).Error).To(ContainSubstring(words))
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
	d.Expect(d.pass(protocol.Final).Error).To(ContainSubstring("the copy's contents differ"))
}
