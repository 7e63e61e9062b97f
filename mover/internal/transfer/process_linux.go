package transfer

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// runInGroup runs cmd in a process group that cannot outlive the mover, however the mover ends. Pdeathsig would reach only
// the first process, and rsync forks twice. So they all inherit a pipe whose other end only the mover holds, and the kernel
// kills their group when that end closes. They get their input, and so begin to work, only once that is set up.
func runInGroup(cmd *exec.Cmd, input []byte) error {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _, _ = ours.Close(), theirs.Close() }()
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return unix.Kill(-cmd.Process.Pid, unix.SIGKILL) }
	cmd.WaitDelay = grace
	if err := cmd.Start(); err != nil {
		return err
	}
	// A sandbox may not support this. In a pod the mover is the first process, whose end kills all others anyway.
	_ = killOnClose(theirs, cmd.Process.Pid)
	go feed(stdin, input)
	return cmd.Wait()
}

func killOnClose(pipe *os.File, group int) error {
	set := func(command, value int) error {
		_, err := unix.FcntlInt(pipe.Fd(), command, value)
		return err
	}
	return errors.Join(set(unix.F_SETOWN, -group), set(unix.F_SETSIG, int(unix.SIGKILL)), set(unix.F_SETFL, unix.O_ASYNC))
}

// feed writes the input. It ignores errors, because the reader's exit code says why it stopped reading.
func feed(to io.WriteCloser, input []byte) {
	_, _ = to.Write(input)
	_ = to.Close()
}
