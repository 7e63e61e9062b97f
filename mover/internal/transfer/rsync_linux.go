package transfer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

var rsyncFlags = []string{
	"--dirs", "--links", "--perms", "--times", "--owner", "--group", "--devices", "--specials",
	"--hard-links", "--acls", "--numeric-ids", "--modify-window=-1",
	// --xattrs is given twice, or rsync would leave out its own attributes. Any filter replaces its default filter for system.*.
	"--xattrs", "--xattrs", "--filter=-x " + selinuxLabel, "--filter=-x " + xfsACLs + "*", "--filter=-x system.*",
	// The verifier reads both sides, which is more than rsync's checksum would show.
	"--inplace", "--whole-file", "--checksum-choice=none",
	"--info=progress2", "--no-human-readable",
}

// copy copies exactly the jobs' paths. An error for a single entry does not fail it, and only serves to explain a failed
// verification. With ownFiles, rsync gets no regular file.
func (r *round) copy(ctx context.Context, jobs []job, ownFiles bool) (*copyErrors, error) {
	copyErrs := &copyErrors{}
	if jobs[0].path() == top {
		return copyErrs, r.runRsync(ctx, nil, copyErrs, "--exclude=*")
	}
	var listed []job
	// rsync reads all the holes of a sparse file. And its start and end take longer than a short last pass's few copies.
	ownFiles = ownFiles || r.final && r.manifest.exists() && !r.remoteManifest && costOf(jobs...) <= fewCost
	for _, j := range jobs {
		if j.src().isSparse() || ownFiles && j.src().isFile() {
			err := r.copyFile(ctx, j)
			if isFull(err) || ctx.Err() != nil {
				return copyErrs, cmp.Or(ctx.Err(), r.dst.failed("write", j.path(), err))
			}
			copyErrs.note(j.path(), err)
			r.meter.done.Add(j.src().bytes())
			continue
		}
		listed = append(listed, j)
	}
	if len(listed) == 0 {
		return copyErrs, nil
	}
	return copyErrs, r.runRsync(ctx, listed, copyErrs, "--files-from=-", "--from0", "--no-implied-dirs", "--ignore-missing-args")
}

func (r *round) runRsync(ctx context.Context, jobs []job, copyErrs *copyErrors, flags ...string) error {
	var list []byte
	for _, j := range jobs {
		for _, e := range j {
			// The slash keeps a leading # or ; from starting a comment.
			list = append(append(append(list, '/'), e.Path...), 0)
		}
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	cmd := exec.CommandContext(ctx, r.rsync, slices.Concat(rsyncFlags, r.rsyncLimits(), flags, []string{r.src.dir + "/", r.dst.dir + "/"})...)
	cmd.Env = []string{"LC_ALL=C"}
	var heard atomic.Bool
	cmd.Stdout = &lineWriter{end: '\r', line: r.rsyncProgress(&heard)}
	cmd.Stderr = &lineWriter{end: '\n', line: copyErrs.add}
	began, done := fileClock(), make(chan error)
	go func() { done <- runInGroup(cmd, list) }()
	for look := time.Tick(r.patience); ; {
		select {
		case err := <-done:
			return cmp.Or(context.Cause(ctx), rsyncFailure(err, copyErrs))
		case <-look:
			if !heard.Swap(false) && slices.ContainsFunc(jobs, func(j job) bool { return r.mayBlock(j, began) }) {
				end(errBlocked)
			}
		}
	}
}

// mayBlock reports whether an rsync that began at t may be stuck at a job. rsync opens a file some time after it has listed it,
// and waits for ever if a FIFO has taken the name meanwhile, if only while the file's directory was away.
func (r *round) mayBlock(j job, t int64) bool {
	return r.changed(j) || j.src().isFile() && !r.unchangedSince(j, t)
}

// rsyncFailure returns an error unless rsync has worked through its list.
func rsyncFailure(err error, copyErrs *copyErrors) error {
	const partial, vanished = 23, 24
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case copyErrs.full != nil:
		return copyErrs.full
	case err == nil, exited && (exit.ExitCode() == partial || exit.ExitCode() == vanished):
		return nil
	case len(copyErrs.lines) > 0:
		return fmt.Errorf("rsync failed with %w: %s", err, copyErrs.lines[0])
	}
	return fmt.Errorf("rsync failed: %w", err)
}

// rsyncProgress reads lines that start with a running total of bytes. rsync prints them only as it gets further.
func (m *mover) rsyncProgress(heard *atomic.Bool) func(string) {
	var seen int64
	return func(line string) {
		field, _, _ := strings.Cut(strings.TrimSpace(line), " ")
		if total, err := strconv.ParseInt(field, 10, 64); err == nil {
			more := max(total-seen, 0)
			seen += more
			heard.Store(true)
			m.meter.add(copying, more+1)
			m.meter.done.Add(more)
		}
	}
}

// copyErrors holds the first lines of rsync's standard error, and the errors of the mover's own copies.
type copyErrors struct {
	lines []string
	full  error
	own   map[string]error
}

func (c *copyErrors) note(path string, err error) {
	if c.own == nil {
		c.own = map[string]error{}
	}
	c.own[path] = err
}

func (c *copyErrors) add(line string) {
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

func (c *copyErrors) about(path string) string {
	if err := c.own[path]; err != nil {
		return shorten(err.Error(), 250)
	}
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
