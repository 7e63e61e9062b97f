package transfer

import (
	"encoding/binary"
	"os"
	"testing"

	. "github.com/onsi/gomega"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// asReleased leaves the state directory as 9abf666's warm pass does, with a proof for every path. It shares no code
// with the manifest's writer.
func (f *fixture) asReleased() {
	var manifest []byte
	last := ""
	for _, path := range f.paths(f.src)[1:] {
		shared := 0
		for shared < min(len(path), len(last)) && path[shared] == last[shared] {
			shared++
		}
		manifest = binary.AppendUvarint(binary.AppendUvarint(manifest, uint64(shared)), uint64(len(path)-shared))
		manifest, last = append(manifest, path[shared:]...), path
		for _, root := range []string{f.src, f.dst} {
			st := f.stat(root + "/" + path)
			manifest = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(manifest, st.Ino), uint64(st.Ctim.Nano()))
		}
	}
	f.must(os.RemoveAll(f.dst + "/.helm-remediator-mover"))
	f.write(f.dst+"/.helm-remediator-mover/id", []byte("one"))
	f.write(f.dst+"/.helm-remediator-mover/manifest", manifest)
}

func TestFinishesTheReleasedWarmPass(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.needStamps()
	f.plantFew()
	f.run(protocol.Warm)
	f.asReleased()
	f.Expect(f.proofs()).To(Equal(5))
	f.overwrite(f.src+"/a/file", 3, "other")
	f.must(os.Remove(f.src + "/b/file"))
	f.Expect(f.run(protocol.Final).CopiedFiles).To(BeEquivalentTo(1))
	f.expectEqualTrees()
}

// For a network target, that pass made its proofs without making sure that a later write would move the ctime.
func TestTrustsNoReleasedProofOnANetworkTarget(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for _, passes := range [][]protocol.Pass{{protocol.Final}, {protocol.Warm, protocol.Final}} {
		f, _ := onNetwork(t)
		f.plantFew()
		f.run(protocol.Warm)
		f.overwrite(f.src+"/a/file", 3, "other")
		f.asReleased()
		f.remount()
		for _, pass := range passes {
			f.run(pass)
		}
		f.expectEqualTrees()
	}
}
