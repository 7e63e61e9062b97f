package apitest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// process is a program of the control plane. Unlike envtest's, it also ends with a test that panics or times out.
type process struct {
	cmd   *exec.Cmd
	log   string
	ended chan struct{}
}

func startProcess(dir, program string, args ...string) (*process, error) {
	p := &process{cmd: exec.Command(program, args...), log: filepath.Join(dir, filepath.Base(program)+".log"), ended: make(chan struct{})}
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = dir, log, log
	// Collecting less garbage shortens the start.
	p.cmd.Env = []string{"GOGC=400", "HOME=" + dir, "TMPDIR=" + dir, "KUBECONFIG=" + filepath.Join(dir, "kubeconfig")}
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.ended)
		_ = p.cmd.Wait()
	}()
	return p, nil
}

// Launch runs another program beside the control plane, as the administrator, until the test ends.
func Launch(t testing.TB, program string, args ...string) {
	t.Helper()
	need(t)
	p, err := startProcess(plane.dir, program, args...)
	must(t, err)
	t.Cleanup(func() {
		select {
		case <-p.ended:
			t.Errorf("%s has ended early:\n%s", program, p.tail())
		default:
			p.kill()
		}
	})
}

// FreeAddress returns an address on loopback for such a program to listen on.
func FreeAddress(t testing.TB) string {
	t.Helper()
	ports, err := freePorts(1)
	must(t, err)
	return fmt.Sprint("127.0.0.1:", ports[0])
}

func (p *process) tail() []byte {
	log, _ := os.ReadFile(p.log)
	return log[max(0, len(log)-2000):]
}

// await waits until ready returns no error.
func (p *process) await(ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	for {
		err := ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(pollInterval):
			continue
		case <-p.ended:
		case <-ctx.Done():
		}
		return fmt.Errorf("%s is not ready: %w\n%s", filepath.Base(p.cmd.Path), err, p.tail())
	}
}

func (p *process) kill() {
	if p != nil {
		_ = p.cmd.Process.Kill()
		<-p.ended
	}
}

// freePorts returns loopback ports that differ.
func freePorts(count int) (ports []int, err error) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports, nil
}
