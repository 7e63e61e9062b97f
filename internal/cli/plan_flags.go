package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
)

// planFlags are those of the commands that act on a plan, and can then follow it.
type planFlags struct {
	*commonFlags
	waitFlags
	plan planIDs
}

func (f *planFlags) bind(cmd *cobra.Command, planUsage string) {
	cmd.Flags().Var(&f.plan, "plan", planUsage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("plan", cobra.NoFileCompletions))
	f.waitFlags.bind(cmd)
}

// lookUp returns the release that an argument names, and the ID that --plan gives, if any.
func (f *planFlags) lookUp(ctx context.Context, c *cluster, arg string) (of *plans.Subject, planID string, err error) {
	if planID, err = f.plan.one(); err == nil {
		of, err = c.findWithHistory(ctx, arg)
	}
	return of, planID, err
}

// conclude follows the plan if the user wants that, and returns the outcome that the last argument gives for its end.
func (f *planFlags) conclude(cmd *cobra.Command, c *cluster, s *screen, rem *v1alpha1.Remediation, outcome func(*v1alpha1.Remediation) error) error {
	if f.wait {
		return f.follow(cmd, c, f.output, rem, outcome)
	}
	s.line(plain, "Follow it with: %s", c.status(plans.ReleaseOf(rem), "--wait"))
	return f.finish(cmd, rem, s.err)
}

// finish prints the Remediation for a script, and passes the command's result on.
func (f *planFlags) finish(cmd *cobra.Command, rem *v1alpha1.Remediation, result error) error {
	return errors.Join(result, f.output.encode(cmd.OutOrStdout(), withKind(rem)))
}

// planIDs is the value of --plan, which keeps a command from acting on a plan that has replaced the one that was read.
type planIDs []string

var planIDPattern = regexp.MustCompile(`^[a-z0-9]+$`)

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
