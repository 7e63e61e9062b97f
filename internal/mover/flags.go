package mover

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
	"time"
)

// Program is the mover's name on the image's PATH.
const Program = "helm-remediator-mover"

// The mover's pod has the volumes at these paths, whether they are directories or devices.
const (
	SourceDir = "/source"
	TargetDir = "/target"
)

// Flags are the mover's command line.
type Flags struct {
	Pass Pass
	// ID ties the target to one migration.
	ID             string
	Source, Target string
	// Block is set if the source and the target are raw block devices.
	Block bool
	// Clone is set if a warm pass reads a volume that was made of a snapshot of the source. Witness is the report of the
	// Flush pass before that snapshot. Without one, the clone's timestamps prove nothing.
	Clone   bool
	Witness string
	// Epoch grows when the source may have crashed on another node. Timestamps from another epoch prove nothing.
	Epoch int
	// Reclaim is set if an earlier mover of this migration has found the target to be its own. A last pass may have taken
	// the mark off since.
	Reclaim bool
	// Accept lists what files may lose where the target cannot keep it.
	Accept []Loss
	// ReportFile receives the Report, unless it is empty.
	ReportFile string
	// StallTimeout ends a pass that has made no progress for this long.
	StallTimeout time.Duration
}

// Args returns the arguments for a mover in a pod. They leave out the paths, whose defaults are those of the pod.
func (f Flags) Args() []string {
	args := []string{string(f.Pass), "--id=" + f.ID, "--stall-timeout=" + f.StallTimeout.String()}
	if f.Block {
		args = append(args, "--block")
	}
	if f.Clone {
		args = append(args, "--clone", "--witness="+f.Witness)
	}
	if f.Epoch != 0 {
		args = append(args, fmt.Sprint("--epoch=", f.Epoch))
	}
	if f.Reclaim {
		args = append(args, "--reclaim")
	}
	if len(f.Accept) > 0 {
		args = append(args, "--accept-loss="+strings.Join(Words(f.Accept), ","))
	}
	return args
}

// ParseFlags reads the mover's arguments. If they are wrong, it also prints the usage.
// It does not check the values, because the mover puts a wrong value into its Report.
func ParseFlags(args []string, usage io.Writer) (Flags, error) {
	var f Flags
	set := flag.NewFlagSet(Program, flag.ContinueOnError)
	set.StringVar(&f.ID, "id", "", "the migration's ID, with which the target is marked")
	set.StringVar(&f.Source, "source", SourceDir, "the directory to copy")
	set.StringVar(&f.Target, "target", TargetDir, "the directory to copy into, which must start empty")
	set.BoolVar(&f.Block, "block", false, "the source and the target are raw block devices")
	set.BoolVar(&f.Clone, "clone", false, "the source is a volume made of a snapshot of the real source")
	set.StringVar(&f.Witness, "witness", "", "what the flush pass before that snapshot has reported")
	set.IntVar(&f.Epoch, "epoch", 0, "a number that differs from the earlier passes' if the source may have crashed since")
	set.BoolVar(&f.Reclaim, "reclaim", false, "the target holds this migration's copy, even if it has no mark")
	set.Func("accept-loss", "what files may lose where the target cannot keep it, separated by commas", func(list string) error {
		for word := range strings.SplitSeq(list, ",") {
			f.Accept = append(f.Accept, Loss(word))
		}
		return nil
	})
	set.StringVar(&f.ReportFile, "report", "/dev/termination-log", "the file that receives the report; empty for none")
	set.DurationVar(&f.StallTimeout, "stall-timeout", 5*time.Minute, "give up after this long without progress")
	set.SetOutput(io.Discard)

	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		f.Pass, args = Pass(args[0]), args[1:]
	}
	err := set.Parse(args)
	switch {
	case err != nil:
	case f.Pass == "":
		err = errors.New("the first argument must name the pass")
	case set.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", set.Arg(0))
	}
	if err != nil {
		_, _ = fmt.Fprintf(usage, "Usage: %s %s|%s|%s|%s|%s|%s --id=ID [FLAGS]\n", Program, Prepare, Warm, Standby, Final, Flush, Inspect)
		set.SetOutput(usage)
		set.PrintDefaults()
		return Flags{}, err
	}
	return f, nil
}
