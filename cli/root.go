// Package cli turns flags into calls, and results into text.
package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

// Run runs the program, and returns its exit code.
func Run(args []string, in io.Reader, out, errOut io.Writer) int {
	root := &cobra.Command{Use: "helm-remediator", SilenceUsage: true, SilenceErrors: true}
	root.AddCommand(newControllerCommand(), newMoverCommand(), newExplainCommand())
	root.SetArgs(args[1:])
	root.SetIn(in)
	root.SetOut(out)
	root.SetErr(errOut)
	if err := root.Execute(); err != nil {
		_, _ = fmt.Fprintln(errOut, "error:", err)
		return 1
	}
	return 0
}
