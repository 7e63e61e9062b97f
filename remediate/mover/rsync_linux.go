package mover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

var rsyncFlags = []string{
	"--dirs", "--links", "--perms", "--times", "--owner", "--group", "--devices", "--specials",
	"--hard-links", "--acls", "--numeric-ids", "--modify-window=-1",
	// Twice, or rsync keeps its own attributes back. Any filter lifts its default one for system.*.
	"--xattrs", "--xattrs", "--filter=-x " + selinuxLabel, "--filter=-x " + xfsACLs + "*", "--filter=-x system.*",
	// The verifier reads both sides, which is more than rsync's checksum would show.
	"--inplace", "--whole-file", "--checksum-choice=none",
	"--info=progress2", "--no-human-readable",
}

// copy runs rsync on exactly the jobs' paths. What rsync says of single entries is only kept to explain a failed verification.
func (m *mover) copy(ctx context.Context, jobs []job) (*complaints, error) {
	said := &complaints{}
	if jobs[0].path() == top {
		return said, m.runRsync(ctx, nil, said, "--exclude=*")
	}
	var dense, sparse []byte
	for _, j := range jobs {
		list := &dense
		if j.src().isSparse() {
			list = &sparse
		}
		for _, e := range j {
			// The slash keeps a leading # or ; from starting a comment.
			*list = append(append(append(*list, '/'), e.Path...), 0)
		}
	}
	flags := []string{"--files-from=-", "--from0", "--no-implied-dirs", "--ignore-missing-args"}
	if len(dense) > 0 {
		if err := m.runRsync(ctx, dense, said, flags...); err != nil {
			return said, err
		}
	}
	// Only where needed: it is slow, and would take away the space that a database has reserved with zeros.
	if len(sparse) > 0 {
		return said, m.runRsync(ctx, sparse, said, append(flags, "--sparse")...)
	}
	return said, nil
}

func (m *mover) runRsync(ctx context.Context, list []byte, said *complaints, flags ...string) error {
	cmd := exec.CommandContext(ctx, m.rsync, slices.Concat(rsyncFlags, flags, []string{m.src.dir + "/", m.dst.dir + "/"})...)
	cmd.Env = []string{"LC_ALL=C"}
	cmd.Stdin = bytes.NewReader(list)
	cmd.Stdout = &lineWriter{end: '\r', line: m.rsyncProgress()}
	cmd.Stderr = &lineWriter{end: '\n', line: said.add}
	// rsync forks twice.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return unix.Kill(-cmd.Process.Pid, unix.SIGKILL) }
	cmd.WaitDelay = grace
	err := cmd.Run()
	const partial, vanished = 23, 24
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case said.full != nil:
		return said.full
	case err == nil, exited && (exit.ExitCode() == partial || exit.ExitCode() == vanished):
		return nil
	case len(said.lines) > 0:
		return fmt.Errorf("rsync failed with %w: %s", err, said.lines[0])
	}
	return fmt.Errorf("rsync failed: %w", err)
}

// rsyncProgress reads lines that start with a running total of bytes. rsync prints them only as it gets further.
func (m *mover) rsyncProgress() func(string) {
	var seen int64
	return func(line string) {
		field, _, _ := strings.Cut(strings.TrimSpace(line), " ")
		if total, err := strconv.ParseInt(field, 10, 64); err == nil {
			more := max(total-seen, 0)
			seen += more
			m.meter.add(copying, more+1)
			m.meter.done.Add(more)
		}
	}
}

// complaints are the first lines of rsync's standard error.
type complaints struct {
	lines []string
	full  error
}

func (c *complaints) add(line string) {
	for _, errno := range []unix.Errno{unix.ENOSPC, unix.EDQUOT} {
		if c.full == nil && strings.HasSuffix(line, fmt.Sprintf(" (%d)", int(errno))) {
			_, name, _ := strings.Cut(line, `"`)
			name = name[:max(strings.LastIndex(name, `"`), 0)]
			c.full = fmt.Errorf("cannot write %s: %w", quote(name), errno)
		}
	}
	if line != "" && !strings.Contains(line, " has vanished: ") && len(c.lines) < 100 {
		c.lines = append(c.lines, shorten(line, 1000))
	}
}

func (c *complaints) about(path string) string {
	for _, line := range c.lines {
		if strings.Contains(line, path+`"`) || strings.Contains(line, path+",") {
			return shorten(line, 250)
		}
	}
	return ""
}

type lineWriter struct {
	end  byte
	line func(string)
	rest []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	rest := slices.Concat(w.rest, p)
	for {
		line, after, found := bytes.Cut(rest, []byte{w.end})
		if !found {
			w.rest = rest
			return len(p), nil
		}
		w.line(string(line))
		rest = after
	}
}
