package cli

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"
)

func (f *commonFlags) bindYes(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "go ahead without asking")
}

var isTerminal = printers.IsTerminal

// confirm returns nil once the user has seen what is on the screen, and has agreed. The verb must end in an e.
func (f *commonFlags) confirm(cmd *cobra.Command, s *screen, question, verb string) error {
	if s.err != nil || f.yes {
		return s.err
	}
	if !isTerminal(cmd.InOrStdin()) {
		return fmt.Errorf("not %sd: there is no terminal to ask on. Pass --yes to %[1]s without being asked", verb)
	}
	answer := make(chan bool, 1)
	go func() { answer <- ask(cmd.InOrStdin(), cmd.ErrOrStderr(), printable(question)) }()
	select {
	case <-cmd.Context().Done():
		return exitInterrupted
	case yes := <-answer:
		if !yes {
			return fmt.Errorf("not %sd, and nothing was changed", verb)
		}
	}
	return nil
}

func ask(in io.Reader, out io.Writer, question string) bool {
	if _, err := fmt.Fprintf(out, "%s [y/N] ", question); err != nil {
		return false
	}
	answer, err := bufio.NewReader(in).ReadString('\n')
	answer = strings.ToLower(strings.TrimSpace(answer))
	return err == nil && (answer == "y" || answer == "yes")
}
