package transfer

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

const (
	childEnv     = "MOVER_TEST_OPTIONS"
	namespaceEnv = "MOVER_TEST_NAMESPACE"
	testMinAge   = 10 * time.Millisecond
	// The workload's user, its group, and the pod's fsGroup.
	appUser, appGroup, fsGroup = 4001, 4002, 4003
)

// realRsync is the one on PATH, before any test has wrapped it.
var realRsync, _ = exec.LookPath("rsync")

func TestMain(m *testing.M) {
	if encoded := os.Getenv(childEnv); encoded != "" {
		opts := Options{minAge: testMinAge}
		if json.Unmarshal([]byte(encoded), &opts) != nil || Run(context.Background(), opts, os.Stdout) != nil {
			os.Exit(1)
		}
		status, _ := os.ReadFile("/proc/self/status")
		_, _ = os.Stderr.Write(status)
		return
	}
	if realRsync == "" {
		fmt.Fprintln(os.Stderr, "the mover's tests need rsync on PATH; `make test` provides it")
		os.Exit(1)
	}
	m.Run()
}

// fixture is a source and a target, and the identity of the mover between them.
type fixture struct {
	*WithT
	t        testing.TB
	src, dst string
	// start, if set, runs each pass in a process of its own.
	start func(*exec.Cmd) error
	// status is that process's /proc/self/status at its end.
	status string
	// served maps the source or the target to the stand-in through which the mover sees it.
	served map[string]*standIn
	accept []protocol.Loss
	// reclaim and epoch are passed to every pass.
	reclaim bool
	epoch   int
}

func newFixture(t testing.TB) *fixture {
	dir := t.TempDir()
	f := &fixture{WithT: NewWithT(t), t: t, src: filepath.Join(dir, "source"), dst: filepath.Join(dir, "target")}
	f.must(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755), os.Mkdir(f.src, 0o755), os.Mkdir(f.dst, 0o755))
	t.Cleanup(func() {
		// Without root, read-only directories could not be removed.
		if os.Geteuid() != 0 {
			_ = exec.Command("chmod", "-R", "u+rwx", dir).Run()
		}
	})
	return f
}

func (f *fixture) must(errs ...error) {
	f.t.Helper()
	for _, err := range errs {
		if err != nil {
			f.t.Fatal(err)
		}
	}
}

func (f *fixture) needRoot() {
	if os.Geteuid() != 0 {
		f.t.Skip("needs root")
	}
}

func (f *fixture) needStamps() {
	v, err := openVolume("test directory", f.src)
	f.must(err)
	defer v.close()
	if reason := v.whyUnreliable(); reason != "" {
		f.t.Skip(reason)
	}
}

// asPodRoot leaves the mover only the capabilities that its pod has.
func (f *fixture) asPodRoot() *fixture {
	f.needRoot()
	kept := []uintptr{unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_SETFCAP, unix.CAP_MKNOD}
	f.start = func(cmd *exec.Cmd) error {
		started := make(chan error)
		go func() {
			// Never unlocked, so the thread ends with the goroutine.
			runtime.LockOSThread()
			for c := range uintptr(64) {
				if slices.Contains(kept, c) {
					continue
				}
				if err := unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0); err != nil && err != unix.EINVAL {
					started <- err
					return
				}
			}
			started <- cmd.Start()
		}()
		return <-started
	}
	return f
}

// asWorkload runs the mover without root, on volumes as the kubelet leaves them for an fsGroup.
func (f *fixture) asWorkload() *fixture {
	f.needRoot()
	for _, dir := range []string{f.src, f.dst} {
		f.must(os.Chown(dir, 0, fsGroup), unix.Chmod(dir, 0o2775), os.Mkdir(filepath.Join(dir, lostAndFound), 0o700))
	}
	f.start = func(cmd *exec.Cmd) error {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: appUser, Gid: appGroup, Groups: []uint32{fsGroup}}}
		cmd.Dir = "/"
		return cmd.Start()
	}
	return f
}

func (f *fixture) options(pass protocol.Pass) Options {
	return Options{Flags: protocol.Flags{Pass: pass, ID: "one", Source: f.seen(f.src), Target: f.seen(f.dst), Accept: f.accept, Reclaim: f.reclaim, Epoch: f.epoch, StallTimeout: time.Minute}, minAge: testMinAge}
}

// command is a pass in a process of its own.
func (f *fixture) command(opts Options) *exec.Cmd {
	encoded, err := json.Marshal(opts)
	f.must(err)
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), childEnv+"="+string(encoded), "TMPDIR=/tmp")
	return cmd
}

// try runs a pass, and checks that its result agrees with its report.
func (f *fixture) try(opts Options) protocol.Report {
	f.t.Helper()
	var out, status bytes.Buffer
	var err error
	if f.start == nil {
		err = Run(f.t.Context(), opts, &out)
	} else {
		cmd := f.command(opts)
		cmd.Stdout, cmd.Stderr = &out, &status
		f.must(f.start(cmd))
		err = cmd.Wait()
		f.status = status.String()
	}
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	var report protocol.Report
	f.Expect(json.Unmarshal([]byte(lines[len(lines)-1]), &report)).To(Succeed(), f.status)
	f.Expect(report.Error != "").To(Equal(err != nil))
	return report
}

func (f *fixture) run(pass protocol.Pass) protocol.Report {
	f.t.Helper()
	if pass == protocol.Warm {
		f.awaitMinAge()
	}
	report := f.try(f.options(pass))
	f.Expect(report.Error).To(BeEmpty())
	return report
}

// awaitMinAge waits until the file system's clock shows that all that the test has written is old enough for a proof.
func (f *fixture) awaitMinAge() {
	f.Eventually(fileClock, time.Minute, time.Millisecond).Should(BeNumerically(">", time.Now().Add(testMinAge).UnixNano()))
}

func (f *fixture) failure(pass protocol.Pass) string { return f.try(f.options(pass)).Error }

// inOwnMounts reruns the test in a new mount namespace, and reports whether this is that run.
func inOwnMounts(t *testing.T) bool {
	if os.Getenv(namespaceEnv) != "" {
		return true
	}
	cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), namespaceEnv+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	out, err := cmd.CombinedOutput()
	if os.IsPermission(err) {
		t.Skip("needs the right to mount")
	} else if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

func (f *fixture) mount(source, dir, kind string, flags uintptr, data string) {
	f.must(unix.Mount(source, dir, kind, flags, data))
	f.t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
}

// wrapRsync puts a script in rsync's place. It finds the real one in $real.
func (f *fixture) wrapRsync(script string) {
	dir := f.t.TempDir()
	f.must(os.Symlink(realRsync, filepath.Join(dir, "real")))
	const head = "#!/bin/sh\nPATH=/usr/bin:/bin\nreal=${0%/*}/real\nfor target; do :; done\n"
	f.must(os.WriteFile(filepath.Join(dir, "rsync"), []byte(head+script), 0o755))
	f.t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func (f *fixture) overwrite(path string, at int64, data string) {
	f.t.Helper()
	info, err := os.Stat(path)
	f.must(err)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	f.must(err)
	_, err = io.WriteString(io.NewOffsetWriter(file, at), data)
	f.must(err, file.Close(), os.Chtimes(path, time.Time{}, info.ModTime()))
}
