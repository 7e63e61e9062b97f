package transfer

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// maxLabelled is how many entries of the top directory are tried. A pod has only a few subPath mounts.
const maxLabelled = 256

// forAnyPod matches the labels of network mounts and of shared files, which keep no pod out.
var forAnyPod = regexp.MustCompile(`:(container_file|nfs|cifs|cephfs|fusefs)_t:s0$`)

// labelReader asks the kernel about SELinux. Tests stand in for it.
type labelReader struct {
	own  func() protocol.Label
	of   func(path string) protocol.Label
	open func(path string) (*os.File, error)
}

var kernelLabels = labelReader{
	own: func() protocol.Label {
		raw, _ := os.ReadFile("/proc/self/attr/current")
		return protocol.ParseLabel(raw)
	},
	// Categories keep a process from opening a file, but not from reading its label.
	of: func(path string) protocol.Label {
		raw, _ := readSized(func(buf []byte) (int, error) { return unix.Lgetxattr(path, selinuxLabel, buf) })
		return protocol.ParseLabel([]byte(raw))
	},
	open: func(path string) (*os.File, error) {
		return os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	},
}

// observe returns the mover's own label and, after a failure, the label that keeps it from the source.
func (r labelReader) observe(opts Options, failure error) protocol.SELinux {
	seen := protocol.SELinux{Own: r.own()}
	if seen.Own == "" || failure == nil || opts.Block {
		return seen
	}
	label := r.of(opts.Source)
	dir, err := r.open(opts.Source)
	// A file of the mover's own level is denied by its mode, and so is one that any pod may read.
	isDenied := func(err error, label protocol.Label) bool {
		return errors.Is(err, fs.ErrPermission) && label.Level() != seen.Own.Level() && !forAnyPod.MatchString(string(label))
	}
	if isDenied(err, label) {
		seen.Denied, seen.Source = true, label
	}
	if err != nil {
		return seen
	}
	defer func() { _ = dir.Close() }()
	// The container runtime labels each subPath by itself.
	entries, _ := dir.ReadDir(maxLabelled)
	for _, entry := range entries {
		path := filepath.Join(opts.Source, entry.Name())
		other := r.of(path)
		if other == label || entry.Name() == lostAndFound || !entry.IsDir() && !entry.Type().IsRegular() {
			continue
		}
		if file, err := r.open(path); err == nil {
			_ = file.Close()
		} else if isDenied(err, other) {
			seen.Denied, seen.Below, seen.Source = true, true, other
			break
		}
	}
	return seen
}
