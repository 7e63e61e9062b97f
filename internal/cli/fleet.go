package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/backup"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/rollout"
)

func (a *approveCommand) bindFleet(cmd *cobra.Command) {
	a.bindAllNamespaces(cmd)
	cmd.Flags().StringVarP(&a.selector, "selector", "l", "", "approve the plans of the HelmReleases with these labels, as in unit=harbor")
	cmd.Flags().StringVar(&a.fleet.Group, "group", "", "approve the equal plans of this group, whose name status prints")
	cmd.Flags().BoolVar(&a.fleet.PastFailures, "past-failures", false, "approve plans even if an equal plan has failed on another release")
	cmd.Flags().IntVar(&a.fleet.WaveSize, "wave-size", 5, "how many plans each wave approves; one plan goes first as a trial")
}

func (a *approveCommand) isFleet() bool {
	return a.selector != "" || a.fleet.Group != "" || a.allNamespaces
}

// checkArgs also completes the request for a rollout.
func (a *approveCommand) checkArgs(cmd *cobra.Command, args []string) (err error) {
	switch {
	// In a script, an empty value comes from a variable that is not set.
	case cmd.Flags().Changed("selector") && a.selector == "", cmd.Flags().Changed("group") && a.fleet.Group == "":
		return errors.New("--selector and --group cannot be empty")
	case a.fleet.WaveSize < 1:
		return errors.New("--wave-size must be 1 or more")
	case !a.isFleet() && cmd.Flags().Changed("wave-size"):
		return errors.New("--wave-size needs --selector, --group or -A")
	case !a.isFleet() || len(args) > 1:
		return oneRelease(cmd, args)
	case a.selector == "" && a.fleet.Group == "" && len(args) == 0:
		return errors.New("-A alone would approve everything: add a release's name, --selector or --group")
	case len(args) == 1:
		ref, err := parseReference(args[0])
		if err != nil || !ref.release {
			return cmp.Or(err, errors.New("a Remediation is one plan: leave out -A, --selector and --group"))
		}
		a.fleet.Name = ref.name
	}
	a.wait, a.fleet.PlanIDs = true, a.plan
	if a.fleet.Labels, err = labels.Parse(a.selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	return nil
}

func (a *approveCommand) approveFleet(cmd *cobra.Command, c *cluster) error {
	all, err := c.plans.List(cmd.Context(), c.namespace)
	if err != nil {
		return err
	}
	v := &rolloutView{Rollout: rollout.New(all, a.fleet), hints: c.hints, s: a.output.screen(cmd)}
	if !slices.ContainsFunc(v.Members, func(m *rollout.Member) bool { return m.Standing != rollout.NotListed }) {
		return errors.New("none of the selected HelmReleases has a plan to approve. To list all plans:\n  " + c.command("", "status"))
	}
	v.writePlans(a.allSteps)
	if len(v.Waves) > 0 {
		if err := a.confirm(cmd, v.s, "Approve these plans?", "approve"); err != nil {
			return err
		}
		ctx, cancel := a.limit(cmd.Context())
		defer cancel()
		err = v.conclude(v.Run(ctx, c.plans, v))
	}
	return cmp.Or(a.output.encode(cmd.OutOrStdout(), v.Rollout), err, v.Skipped)
}

// rolloutView prints a rollout before and while it runs.
type rolloutView struct {
	*rollout.Rollout
	hints
	s    *screen
	wave int
}

// writePlans writes each group of equal plans once.
func (v *rolloutView) writePlans(allSteps bool) {
	var shown []*plans.Subject
	var skipped []string
	toApprove := 0
	for _, m := range v.Members {
		switch m.Standing {
		case rollout.NotListed:
			skipped = append(skipped, fmt.Sprintf("%s: --plan does not name its plan %s", m.Subject.Key, m.PlanID))
		case rollout.NotApprovable:
			skipped = append(skipped, fmt.Sprintf("%s is %s: %s", m.Subject.Key, phaseOf(m.Remediation), cut(m.Message, 200)))
		case rollout.EqualFailed, rollout.Halted:
			why := fmt.Sprintf("an equal plan has failed on %s.", plans.ReleaseOf(m.HeldBy))
			if m.Standing == rollout.Halted {
				why = fmt.Sprintf("the plan of %s, which an earlier rollout approved, is %s.", plans.ReleaseOf(m.HeldBy), phaseOf(m.HeldBy))
			}
			if m.IsUnderWay() {
				why += " This plan loses its approval, unless it has begun to disrupt the application."
			}
			skipped = append(skipped, fmt.Sprintf("%s: %s To go on regardless, pass --past-failures", m.Subject.Key, why))
		case rollout.ToApprove:
			toApprove++
			fallthrough
		case rollout.UnderWay:
			shown = append(shown, m.Subject)
		}
	}
	for _, group := range groupBy(shown, func(of *plans.Subject) string { return cmp.Or(rollout.GroupOf(of.Current()), of.Key.String()) }) {
		writeGroup(v.s, group, allSteps)
	}
	v.s.list(yellow, "Left out", skipped)
	v.s.heading("%s to approve and %d running or approved already, in %s. The first failure stops the rollout.",
		count(toApprove, "plan"), len(slices.Concat(v.Waves...))-toApprove, count(len(v.Waves), "wave"))
}

func (v *rolloutView) WaveBegins(number int) {
	v.wave = number
	v.s.heading("Wave %d of %d", number, len(v.Waves))
}

func (v *rolloutView) Happened(event rollout.Event, m *rollout.Member, err error) {
	st, mark, text := red, "✗ ", phaseOf(m.Remediation)+": "+m.Message
	stop := ". To stop it: " + v.onPlan("abort", m.Subject.Key, m.PlanID)
	switch event {
	case rollout.Approved:
		st, mark, text = plain, "► ", "approved plan "+m.PlanID
	case rollout.NotJoined:
		st, mark, text = yellow, "! ", "another plan's failure holds this plan back only while this command runs. "+
			"Either you lack the right to patch its Remediation, or the CRD is older than this program"
	case rollout.Waits:
		st, mark = yellow, "! "
	case rollout.Succeeded:
		st, mark = green, "✔ "
	case rollout.Deleted:
		text = "its Remediation was deleted"
	case rollout.Dropped:
		text = "its plan has left the rollout, which happens when another plan has gone wrong"
	case rollout.NotWithdrawn:
		mark, text = "! ", fmt.Sprintf("its plan may still run, because its approval could not be taken back: %v%s", plans.Clarify(err), stop)
	case rollout.StillAllowed:
		mark, text = "! ", "its plan will still run, since "+policy.ConsentTo(m.Subject.Release, &m.Remediation.Status.Plan)+" allows it"+stop
	case rollout.Withdrawn:
		st, mark, text = yellow, "↩ ", "took the approval back, since its plan had not started"
		if m.Phase == v1alpha1.PhaseRunning {
			text = "took the approval back, which aborts its plan before the application is stopped. For another attempt, see: " + v.status(m.Subject.Key)
		}
	}
	v.s.item(st, mark, m.Subject.Key.String()+": "+text)
}

func (v *rolloutView) conclude(err error) error {
	if err != nil {
		v.s.heading("Stopped in wave %d of %d. No further plan is approved, and those that still have an approval go on.", v.wave, len(v.Waves))
	} else if slices.ContainsFunc(slices.Concat(v.Waves...), func(m *rollout.Member) bool { return m.HeldBy == nil }) {
		v.s.heading("Every plan that was approved has succeeded.")
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return exitTimedOut
	case errors.Is(err, context.Canceled):
		return exitInterrupted
	}
	return cmp.Or(err, v.s.err)
}

// writeGroup shows the first plan whole, and of the others what differs from it.
func writeGroup(s *screen, group []*plans.Subject, allSteps bool) {
	first := &group[0].Chosen().Status.Plan
	s.heading("Group %s: %s, as on %s", rollout.GroupOf(group[0].Chosen()), count(len(group), "equal plan"), group[0].Key)
	shown := *first
	shown.Warnings = warningsOf(group)
	writePlan(s, &shown, allSteps)
	s.write("\n")
	rows := [][]string{{"NAMESPACE", "RELEASE", "PLAN", "CLUSTER"}}
	var differences []string
	for _, of := range group {
		plan := of.Chosen().Status.Plan
		rows = append(rows, []string{of.Key.Namespace, of.Key.Name, plan.PlanID, backup.ClusterOf(of.Release)})
		for _, outage := range plan.Outages {
			if !slices.Contains(first.Outages, outage) {
				differences = append(differences, of.Key.String()+", outage: "+outage)
			}
		}
		for _, object := range plan.Unchecked {
			if !slices.Contains(first.Unchecked, object) {
				differences = append(differences, of.Key.String()+", not checked for lack of rights: "+object)
			}
		}
		for _, b := range plan.Blockers {
			if !slices.ContainsFunc(first.Blockers, func(shown v1alpha1.Blocker) bool { return particulars(shown) == particulars(b) }) {
				differences = append(differences, of.Key.String()+", "+particulars(b))
			}
		}
	}
	s.table("  ", rows)
	s.list(yellow, "Where they differ", differences)
}

// warningsOf returns each warning of any plan, with the releases that have it.
func warningsOf(group []*plans.Subject) (warnings []string) {
	about := map[string][]*plans.Subject{}
	for _, of := range group {
		for _, warning := range of.Chosen().Status.Warnings {
			if about[warning] == nil {
				warnings = append(warnings, warning)
			}
			about[warning] = append(about[warning], of)
		}
	}
	for i, warning := range warnings {
		warnings[i] = keysOf(about[warning]) + ": " + warning
	}
	return warnings
}

// particulars returns the parts of a blocker in which equal plans may differ.
func particulars(b v1alpha1.Blocker) string {
	text := b.Kind + " " + b.Name + ": "
	for _, change := range b.Changes {
		text += change.Field + " is " + change.Old + ". "
	}
	return text + b.Impact
}

func keysOf(group []*plans.Subject) string {
	keys := make([]string, len(group))
	for i, of := range group {
		keys[i] = of.Key.String()
	}
	return strings.Join(keys, ", ")
}
