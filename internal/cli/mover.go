package cli

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/helm-remediator/helm-remediator/internal/mover"
)

func newMoverCommand() *cobra.Command {
	var opts mover.Options
	var accept []string
	cmd := &cobra.Command{
		Use:          "mover prepare|warm|standby|final",
		Short:        "Copy one volume to another and verify the copy (run by the controller, on Linux)",
		Hidden:       true,
		Args:         cobra.ExactArgs(1),
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			opts.Pass, opts.Requests = mover.Pass(args[0]), cmd.InOrStdin()
			for _, word := range accept {
				opts.Accept = append(opts.Accept, mover.Loss(word))
			}
			return mover.Run(ctx, opts, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.ID, "id", "", "the migration's ID, with which the target is marked")
	flags.StringVar(&opts.Source, "source", mover.SourceDir, "the directory to copy")
	flags.StringVar(&opts.Target, "target", mover.TargetDir, "the directory to copy into, which must start empty")
	flags.BoolVar(&opts.Block, "block", false, "the source and the target are raw block devices")
	flags.StringSliceVar(&accept, "accept-loss", nil, "what files may lose where the target cannot keep it")
	flags.StringVar(&opts.ReportFile, "report", "/dev/termination-log", "the file that receives the report; empty for none")
	flags.DurationVar(&opts.StallTimeout, "stall-timeout", 5*time.Minute, "give up after this long without progress")
	return cmd
}
