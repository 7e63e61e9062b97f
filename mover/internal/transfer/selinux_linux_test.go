package transfer

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	. "github.com/onsi/gomega"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

func TestOnlySELinuxLabelsAreReported(t *testing.T) {
	for raw, level := range map[string]string{
		"system_u:system_r:container_t:s0:c1,c2\x00": "s0:c1,c2", "system_u:system_r:spc_t:s0-s0:c0.c1023\n": "s0-s0:c0.c1023",
		"kernel\x00": "", "unconfined\n": "", "cri-containerd.apparmor.d (enforce)\n": "", "a:b:c:s0\x01": "",
	} {
		NewWithT(t).Expect(protocol.ParseLabel([]byte(raw)).Level()).To(Equal(level), raw)
	}
}

// The kernel's answers are a stand-in's, since the tests' kernel has no SELinux policy.
func TestFailedPassNamesTheLabelThatDeniesIt(t *testing.T) {
	const (
		own     protocol.Label = "system_u:system_r:container_t:s0:c1,c2"
		mine    protocol.Label = "system_u:object_r:container_file_t:s0:c1,c2"
		another protocol.Label = "system_u:object_r:container_file_t:s0:c3,c4"
	)
	g, source, failure := NewWithT(t), t.TempDir(), errors.New("failed")
	for _, name := range []string{"data", lostAndFound} {
		g.Expect(os.Mkdir(filepath.Join(source, name), 0o755)).To(Succeed())
	}
	observe := func(label protocol.Label, failure error, denied ...string) protocol.SELinux {
		isDenied := func(path string) bool {
			return slices.ContainsFunc(denied, func(name string) bool { return filepath.Join(source, name) == path })
		}
		return labelReader{
			own: func() protocol.Label { return own },
			of: func(path string) protocol.Label {
				return map[bool]protocol.Label{true: label, false: mine}[isDenied(path)]
			},
			open: func(path string) (*os.File, error) {
				if isDenied(path) {
					return nil, fs.ErrPermission
				}
				return kernelLabels.open(path)
			},
		}.observe(Options{Flags: protocol.Flags{Source: source}}, failure)
	}
	g.Expect(observe(another, failure, ".")).To(Equal(protocol.SELinux{Own: own, Denied: true, Source: another}))
	g.Expect(observe(another, failure, "data")).To(Equal(protocol.SELinux{Own: own, Denied: true, Below: true, Source: another}))
	g.Expect(observe(another, failure, lostAndFound)).To(Equal(protocol.SELinux{Own: own}))
	g.Expect(observe(mine, failure, ".")).To(Equal(protocol.SELinux{Own: own}), "the mode denies it")
	g.Expect(observe("system_u:object_r:nfs_t:s0", failure, ".")).To(Equal(protocol.SELinux{Own: own}), "the server denies it")
	g.Expect(observe(another, nil, ".")).To(Equal(protocol.SELinux{Own: own}))
}
