package transfer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// Options describe one run of the mover.
type Options struct {
	protocol.Flags
	// Requests is the input of a Standby mover.
	Requests io.Reader `json:"-"`

	// seal joins the two passes of a Standby mover.
	seal *seal
	// These replace their defaults, which tests cannot wait for.
	minAge, checkpointPause, patience time.Duration
}

const (
	// grace is how long a cancelled pass may take to return. It may be stuck in a system call for ever.
	grace = time.Second
	// maxError keeps a Report under the kubelet's 4 KiB even if JSON escapes every byte.
	maxError = 600
)

// Run does one pass. It prints Progress lines and then the Report to out, and returns the failure that it reported.
func Run(ctx context.Context, opts Options, out io.Writer) error {
	if opts.Pass == protocol.Standby && !opts.Clone {
		return standBy(ctx, opts, out)
	}
	report, err := runPass(ctx, opts, &meter{}, out)
	return cmp.Or(err, publish(report, opts.ReportFile, out))
}

// runPass makes one pass. It returns a report even if the pass fails.
func runPass(ctx context.Context, opts Options, m *meter, out io.Writer) (report protocol.Report, _ error) {
	// The report file is tried first, so that no pass does its work and then cannot say so.
	err := errors.Join(opts.validate(), writeReport(opts.ReportFile, nil))
	if err == nil {
		report, err = supervise(ctx, opts.StallTimeout, m, out, func(ctx context.Context, m *meter) (protocol.Report, error) {
			report, err := move(ctx, opts, m)
			report.SELinux = kernelLabels.observe(opts, err)
			return report, err
		})
	}
	if err != nil {
		report.Error = shorten(strings.ReplaceAll(err.Error(), "\n", "; "), maxError)
		report.ForeignTarget = errors.As(err, &foreignTarget{})
	}
	// An unknown pass may be of any length.
	report.Pass, report.ID = protocol.Pass(shorten(string(opts.Pass), 20)), opts.ID
	return report, err
}

func (o Options) validate() error {
	switch {
	case o.Clone && o.Pass != protocol.Warm:
		return fmt.Errorf("only a %s pass can read a clone", protocol.Warm)
	case !slices.Contains([]protocol.Pass{protocol.Prepare, protocol.Warm, protocol.Final, protocol.Flush, protocol.Inspect}, o.Pass):
		return fmt.Errorf("unknown pass %q: use %s, %s, %s, %s, %s or %s",
			o.Pass, protocol.Inspect, protocol.Prepare, protocol.Flush, protocol.Warm, protocol.Standby, protocol.Final)
	case o.Witness != "" && !o.Clone:
		return errors.New("a witness is only of use with a clone")
	case o.Pass == protocol.Warm && o.Block && !o.Clone:
		return errors.New("a block device cannot be copied while it is in use")
	case slices.ContainsFunc(o.Accept, func(loss protocol.Loss) bool { return !slices.Contains(protocol.Losses(), loss) }):
		return fmt.Errorf("unknown loss among %q: use %s", o.Accept, strings.Join(protocol.Words(protocol.Losses()), ", "))
	case o.ID == "":
		return errors.New("the migration's ID is empty")
	case o.StallTimeout <= 0:
		return fmt.Errorf("the stall timeout must be positive, not %s", o.StallTimeout)
	}
	return nil
}

// supervise runs work, prints its progress, and gives up on it when it stalls or ctx ends.
func supervise(parent context.Context, stall time.Duration, m *meter, out io.Writer, work func(context.Context, *meter) (protocol.Report, error)) (protocol.Report, error) {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	type result struct {
		report protocol.Report
		err    error
	}
	done := make(chan result, 1)
	go func() {
		report, err := work(ctx, m)
		done <- result{report, err}
	}()

	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	printed, grew := int64(0), time.Now()
	for ctx.Err() == nil {
		select {
		case r := <-done:
			if r.err != nil && ctx.Err() != nil {
				r.err = stopped(ctx)
			}
			return r.report, r.err
		case <-ctx.Done():
		case <-tick.C:
			if p := m.read(); p.Work > printed {
				printed, grew = p.Work, time.Now()
				// The copy matters more than its log.
				_ = json.NewEncoder(out).Encode(p)
			} else if time.Since(grew) >= stall {
				cancel(fmt.Errorf("no progress for %s while %s", stall, p.Activity))
			}
		}
	}
	select {
	case r := <-done:
		if r.err == nil {
			return r.report, nil
		}
	case <-time.After(grace):
	}
	return protocol.Report{}, stopped(ctx)
}

func stopped(ctx context.Context) error {
	return fmt.Errorf("the mover stopped: %w", context.Cause(ctx))
}

func publish(report protocol.Report, file string, out io.Writer) error {
	line, err := json.Marshal(report)
	if err != nil {
		return err
	}
	line = append(line, '\n')
	fileErr := writeReport(file, line)
	_, err = out.Write(line)
	return cmp.Or(fileErr, err)
}

func writeReport(file string, line []byte) error {
	if file == "" {
		return nil
	}
	if err := os.WriteFile(file, line, 0o644); err != nil {
		return fmt.Errorf("cannot write the report: %w", err)
	}
	return nil
}

// shorten drops the middle of s, since a path's name and an error's cause come last.
func shorten(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	half := (limit - len("...")) / 2
	return strings.ToValidUTF8(s[:half]+"..."+s[len(s)-half:], "")
}

// foreignTarget is the error for a target that holds somebody else's data.
type foreignTarget struct{ error }

func (f foreignTarget) Unwrap() error { return f.error }
