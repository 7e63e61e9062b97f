package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/backup"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/plans"
)

// hints writes commands for the user to copy.
type hints struct {
	program string
	// flags are those without which a printed command would reach another cluster.
	flags []string
}

func hintsFor(cmd *cobra.Command) hints {
	h := hints{program: cmd.Root().DisplayName()}
	for _, name := range []string{"kubeconfig", "context", "cluster", "server", "user", "as"} {
		if flag := cmd.Flag(name); flag.Changed {
			h.flags = append(h.flags, "--"+name, flag.Value.String())
		}
	}
	return h
}

// command takes "" for all namespaces.
func (h hints) command(namespace string, args ...string) string {
	scope := []string{"-n", namespace}
	if namespace == "" {
		scope = []string{"-A"}
	}
	return h.program + " " + kube.ShellWords(slices.Concat(args, scope, h.flags)...)
}

func (h hints) status(release client.ObjectKey, flags ...string) string {
	return h.command(release.Namespace, append([]string{"status", release.Name}, flags...)...)
}

// onPlan writes the command approve, abort or retry for one plan.
func (h hints) onPlan(verb string, release client.ObjectKey, planID string, flags ...string) string {
	return h.command(release.Namespace, append([]string{verb, release.Name, "--plan", planID}, flags...)...)
}

// advise adds to a refusal what the user can do next.
func (h hints) advise(err error) error {
	refusal, is := errors.AsType[*plans.Refusal](err)
	if !is {
		return err
	}
	switch of := refusal.Subject; refusal.Reason {
	case plans.OtherPlan, plans.Changed, plans.Closed, plans.NothingToRetry, backup.AlreadyRequested, backup.RequestDropped:
		return fmt.Errorf("%w. To see where the release stands:\n  %s", err, h.status(of.Key))
	case plans.FailsWithoutPlan:
		return fmt.Errorf("%w. To find out:\n  %s", err, h.command(of.Key.Namespace, "plan", of.Key.Name))
	case plans.EndedBadly:
		return fmt.Errorf("%w\n%s", err, h.anotherAttempt(of, of.Chosen()))
	case backup.NotFound:
		return fmt.Errorf("%w. To list all backup claims:\n  %s", err, h.command("", "backup", "list"))
	case backup.LastCopy:
		return fmt.Errorf("%w. If you do not need that data, pass --last-copy", err)
	}
	return err
}
