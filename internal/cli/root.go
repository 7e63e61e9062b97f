// Package cli turns flags into calls, and results into text.
package cli

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// The names under which the program can be installed.
const (
	programName   = "helm-remediator"
	pluginName    = "kubectl-helm_remediator"
	completerName = "kubectl_complete-helm_remediator"
)

// Run runs the program, and returns its exit code.
func Run(args []string, in io.Reader, out, errOut io.Writer) int {
	return run(dial, args, in, out, errOut)
}

func run(dial dialer, args []string, in io.Reader, out, errOut io.Writer) int {
	name := strings.TrimSuffix(strings.ToLower(filepath.Base(args[0])), ".exe")
	root := newRootCommand(dial, name == pluginName || name == completerName)
	if args = args[1:]; name == completerName {
		args = slices.Concat([]string{cobra.ShellCompRequestCmd}, args)
	}
	root.SetArgs(args)
	root.SetIn(in)
	root.SetOut(out)
	root.SetErr(errOut)
	return report(errOut, root.ExecuteContext(context.Background()))
}

func newRootCommand(dial dialer, plugin bool) *cobra.Command {
	root := &cobra.Command{
		Use:   programName,
		Short: "Find out why a Flux HelmRelease is stuck, and repair it",
		Example: `  # What is stuck?
  helm-remediator status -A

  # What would be done about it, and at what cost?
  helm-remediator plan harbor -n flux-system

  # Do it.
  helm-remediator approve harbor -n flux-system --wait`,
		Version: buildVersion().Version, SilenceUsage: true, SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee '%s --help'", err, cmd.CommandPath())
	})
	root.AddGroup(&cobra.Group{ID: "releases", Title: "Commands for releases:"})
	for _, cmd := range []*cobra.Command{
		newStatusCommand(dial), newPlanCommand(dial), newCheckCommand(dial), newApproveCommand(dial), newAbortCommand(dial),
		newRetryCommand(dial), newBackupCommand(dial), newExplainCommand(),
	} {
		cmd.GroupID = "releases"
		root.AddCommand(cmd)
	}
	root.AddCommand(newControllerCommand(), newVersionCommand())
	if plugin {
		becomePlugin(root)
	}
	return root
}

func becomePlugin(root *cobra.Command) {
	const displayName = "kubectl " + programName
	root.Use, root.Annotations = pluginName, map[string]string{cobra.CommandDisplayNameAnnotation: displayName}
	// kubectl completes its plugins through completerName.
	root.CompletionOptions.DisableDefaultCmd = true
	for queue := []*cobra.Command{root}; len(queue) > 0; queue = append(queue[1:], queue[0].Commands()...) {
		cmd := queue[0]
		cmd.Example = strings.ReplaceAll(cmd.Example, " "+programName+" ", " "+displayName+" ")
	}
}

// oneRelease checks for the one argument that names a release.
func oneRelease(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("name one HelmRelease, as in '%s harbor -n flux-system'", cmd.CommandPath())
	}
	return nil
}
