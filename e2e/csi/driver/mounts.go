package driver

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// namespace is the mount namespace of the process with this pid.
type namespace int

func (ns namespace) enter() []string {
	return []string{"nsenter", "--target", strconv.Itoa(int(ns)), "--mount", "--pid"}
}

func (ns namespace) run(command ...string) error { return run(append(ns.enter(), command...)...) }

func (ns namespace) has(path string) (bool, error) {
	mounts, err := procfs.GetProcMounts(int(ns))
	return slices.ContainsFunc(mounts, func(m *procfs.MountInfo) bool { return m.MountPoint == path }), err
}

// mount does nothing if something is mounted at path already.
func (ns namespace) mount(source, path string, options ...string) error {
	if mounted, err := ns.has(path); mounted || err != nil {
		return err
	}
	return ns.run("mount", "--options", strings.Join(options, ","), source, path)
}

func (ns namespace) unmount(path string) error {
	if mounted, err := ns.has(path); !mounted || err != nil {
		return err
	}
	return ns.run("umount", path)
}

// makeReadOnly acts on the file system, and so on all of its mounts. A plain remount is refused while a file is
// open for writing, which would spare the tests' writers.
func (ns namespace) makeReadOnly(path string) error {
	if err := ns.run("sync", "--file-system", path); err != nil {
		return err
	}
	return ns.run("mount", "--options", "remount,abort", path)
}

func makeMountPoint(path string, file bool) error {
	if !file {
		return os.MkdirAll(path, 0o750)
	}
	point, err := os.OpenFile(path, os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return point.Close()
}
