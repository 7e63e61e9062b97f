package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// planIDs is the value of --plan, which keeps a command from acting on a plan that has replaced the one that was read.
type planIDs []string

var planIDPattern = regexp.MustCompile(`^[a-z0-9]+$`)

func (p *planIDs) bind(cmd *cobra.Command, usage string) {
	cmd.Flags().Var(p, "plan", usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("plan", cobra.NoFileCompletions))
}

func (p *planIDs) String() string { return strings.Join(*p, ",") }
func (p *planIDs) Type() string   { return "ID" }

// Set refuses an empty value, which in a script comes from a variable that is not set.
func (p *planIDs) Set(value string) error {
	for id := range strings.SplitSeq(strings.ToLower(value), ",") {
		if !planIDPattern.MatchString(id) {
			return fmt.Errorf("%q is not a plan's ID, such as c41f09e2b7d3", id)
		}
		*p = append(*p, id)
	}
	return nil
}

// one returns the ID for a command about one release, or "" if there is none.
func (p *planIDs) one() (string, error) {
	if len(*p) > 1 {
		return "", errors.New("--plan takes one ID for one release")
	}
	return p.String(), nil
}

func (p *planIDs) admit(id string) bool { return len(*p) == 0 || slices.Contains(*p, id) }

// onPlan writes the command approve or abort for one plan.
func (h hints) onPlan(verb string, release client.ObjectKey, planID string, flags ...string) string {
	return h.command(release.Namespace, append([]string{verb, release.Name, "--plan", planID}, flags...)...)
}
