package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// fleetFlags pick several releases.
type fleetFlags struct {
	selector, group string
	allNamespaces   bool
	pastFailures    bool
	wave            int
}

func (f *fleetFlags) bind(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.selector, "selector", "l", "", "approve the HelmReleases with these labels, as in unit=harbor")
	cmd.Flags().StringVar(&f.group, "group", "", "approve the plans of this group, as status names it")
	cmd.Flags().BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "look in all namespaces")
	cmd.Flags().BoolVar(&f.pastFailures, "past-failures", false, "approve plans even if an equal one has failed")
	cmd.Flags().IntVar(&f.wave, "wave-size", 5, "how many plans to approve at once, after a first one alone")
}

func (f *fleetFlags) isUsed() bool { return f.selector != "" || f.group != "" || f.allNamespaces }

func (f *fleetFlags) checkArgs(cmd *cobra.Command, args []string) error {
	switch {
	// In a script, these come from a variable that is not set.
	case cmd.Flags().Changed("selector") && f.selector == "", cmd.Flags().Changed("group") && f.group == "":
		return errors.New("--selector and --group cannot be empty")
	case f.wave < 1:
		return errors.New("--wave-size must be 1 or more")
	case !f.isUsed() && cmd.Flags().Changed("wave-size"):
		return errors.New("--wave-size needs --selector, --group or -A")
	case !f.isUsed() || len(args) > 1:
		return oneRelease(cmd, args)
	case f.selector == "" && f.group == "" && len(args) == 0:
		return errors.New("-A alone would approve everything: add a release's name, --selector or --group")
	}
	return nil
}

// fleetDocument is what became of each release that was picked and has an open plan.
type fleetDocument struct {
	Releases []*member `json:"releases"`
}

type member struct {
	Namespace string         `json:"namespace"`
	Name      string         `json:"name"`
	PlanID    string         `json:"planID"`
	Approved  bool           `json:"approved"`
	Phase     v1alpha1.Phase `json:"phase"`
	Message   string         `json:"message"`

	of  *subject
	rem *v1alpha1.Remediation
	// heldBack is set for a plan that must not begin, because another has failed before this command.
	heldBack bool
	// joined is set once its Remediation names this command's rollout.
	joined bool
}

// isUnderWay reports whether a plan runs, or bears an approval by which it will.
func (m *member) isUnderWay() bool {
	return m.Phase == v1alpha1.PhaseRunning || m.Phase == v1alpha1.PhaseAwaitingApproval && policy.Approves(m.of.Release, m.PlanID)
}

func (m *member) update(rem *v1alpha1.Remediation) {
	m.rem, m.PlanID, m.Phase, m.Message = rem, rem.Status.PlanID, rem.Status.Phase, rem.Status.Message
}

func (f *fleetFlags) pick(subjects []*subject, args []string) (picked []*member, _ error) {
	selector, err := labels.Parse(f.selector)
	if err != nil {
		return nil, fmt.Errorf("--selector: %w", err)
	}
	var name string
	if len(args) > 0 {
		ref, err := parseReference(args[0])
		if name = ref.name; err != nil || !ref.release {
			return nil, cmp.Or(err, errors.New("a Remediation is one plan: leave out -A, --selector and --group"))
		}
	}
	for _, of := range subjects {
		rem := of.current()
		if of.Release != nil && of.IsOpen(rem) && selector.Matches(labels.Set(of.Release.Labels)) && cmp.Or(name, of.key.Name) == of.key.Name &&
			cmp.Or(f.group, groupOf(rem)) == groupOf(rem) && rem.Status.Restore == "" {
			m := &member{Namespace: of.key.Namespace, Name: of.key.Name, of: of}
			m.update(rem)
			picked = append(picked, m)
		}
	}
	return picked, nil
}

func (a *approveCommand) runFleet(cmd *cobra.Command, args []string) error {
	c, err := a.cluster.connect(cmd, controller.Settings{})
	if err != nil {
		return err
	}
	if a.fleet.allNamespaces {
		c.namespace = ""
	}
	subjects, _, err := c.subjectsIn(cmd.Context(), c.namespace)
	if err != nil {
		return err
	}
	picked, err := a.fleet.pick(subjects, args)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(picked, func(m *member) bool { return a.plan.admit(m.PlanID) }) {
		return errors.New("no HelmRelease that is picked has a plan to approve. See: " + c.program + " status -A")
	}
	s := newScreen(a.output.textStream(cmd))
	waves, leftOut := a.show(s, c, picked, a.fleet.failuresAmong(subjects, picked))
	if len(waves) > 0 {
		if err := confirm(cmd, s, a.yes, "Approve them?", "approve"); err != nil {
			return err
		}
		ctx, cancel := a.wait.limit(cmd.Context())
		defer cancel()
		err = rollout{c, s, a.fleet.rolloutID(waves[0])}.run(ctx, waves)
	}
	return cmp.Or(a.output.encode(cmd.OutOrStdout(), fleetDocument{picked}), err, leftOut)
}

// rolloutID keeps that of the earlier command whose plans are under way, so that these still hold each other back.
func (f *fleetFlags) rolloutID(first []*member) string {
	for _, m := range first {
		if m.rem.Spec.Rollout != "" && !m.heldBack && !f.pastFailures {
			return m.rem.Spec.Rollout
		}
	}
	return rand.String(12)
}

// failures are those from before this command.
type failures struct {
	// byGroup has a release on which a plan of that group has failed.
	byGroup map[string]*subject
	// halt is a plan that has gone wrong in a rollout which this command would take further.
	halt *v1alpha1.Remediation
}

// failuresAmong also looks at releases that are not picked: a script that tries again must not spoil one more cluster each time.
func (f *fleetFlags) failuresAmong(subjects []*subject, picked []*member) failures {
	found := failures{byGroup: map[string]*subject{}}
	if f.pastFailures {
		return found
	}
	resumed := map[string]bool{}
	for _, m := range picked {
		resumed[m.rem.Spec.Rollout] = m.rem.Spec.Rollout != ""
	}
	for _, of := range subjects {
		for _, rem := range of.Remediations {
			if rem.Status.Phase == v1alpha1.PhaseFailed && of.Release != nil && of.IsOpen(rem) {
				found.byGroup[groupOf(rem)] = of
			}
			if resumed[rem.Spec.Rollout] && policy.HaltsRollout(rem) && (found.halt == nil || rem.Status.Phase == v1alpha1.PhaseFailed) {
				found.halt = rem
			}
		}
	}
	return found
}

// against says why a plan must not begin, with the exit code for that.
func (f failures) against(m *member) (why string, code error) {
	switch equal := f.byGroup[groupOf(m.rem)]; {
	case m.Phase != v1alpha1.PhaseAwaitingApproval && m.Phase != v1alpha1.PhaseRunning, policy.IsStuck(m.rem):
	case equal != nil:
		return "an equal plan has failed on " + equal.key.String(), exitFailed
	case f.halt != nil:
		return fmt.Sprintf("the plan of %s, which an earlier rollout has approved, is %s", releaseOf(f.halt), phaseOf(f.halt)), outcome(f.halt)
	}
	return "", nil
}

// show writes each kind of plan once, and returns the waves. The first is one plan, or all that are under way,
// since those wait for no wave. It also returns the exit code for the plans that are left out.
func (a *approveCommand) show(s *screen, c *cluster, picked []*member, earlier failures) (waves [][]*member, leftOut error) {
	var first, waiting []*member
	var subjects []*subject
	var skipped []string
	for _, m := range picked {
		switch why, code := earlier.against(m); {
		case !a.plan.admit(m.PlanID):
			skipped = append(skipped, fmt.Sprintf("%s: --plan does not name its plan %s", m.of.key, m.PlanID))
		case why != "":
			if m.heldBack = true; m.isUnderWay() {
				first, why = append(first, m), why+", so it loses its approval unless it has begun to disrupt anything"
			}
			skipped = append(skipped, fmt.Sprintf("%s: %s. To go on, pass --past-failures", m.of.key, why))
			leftOut = cmp.Or(leftOut, code)
		case m.Phase == v1alpha1.PhaseRunning:
			first = append(first, m)
		case m.Phase != v1alpha1.PhaseAwaitingApproval || c.whyNotApprove(m.of, m.rem) != nil:
			skipped = append(skipped, fmt.Sprintf("%s is %s: %s", m.of.key, phaseOf(m.rem), cut(m.Message, 200)))
			leftOut = cmp.Or(leftOut, outcome(m.rem))
		case m.isUnderWay():
			first, subjects = append(first, m), append(subjects, m.of)
		default:
			waiting, subjects = append(waiting, m), append(subjects, m.of)
		}
	}
	for _, group := range grouped(subjects, func(of *subject) string { return groupOf(of.current()) }) {
		writeGroup(s, group, a.wait.allSteps)
	}
	s.list(yellow, "Left out", skipped)

	toApprove, underWay := len(waiting), len(first)
	if len(first) > 0 {
		waves = append(waves, first)
	}
	if len(waiting) > 0 && !slices.ContainsFunc(first, func(m *member) bool { return !m.heldBack }) {
		waves, waiting = append(waves, waiting[:1]), waiting[1:]
	}
	waves = slices.AppendSeq(waves, slices.Chunk(waiting, a.fleet.wave))
	s.heading("%s to approve and %d running or approved already, in %s. The first failure ends it.", count(toApprove, "plan"), underWay, count(len(waves), "wave"))
	return waves, leftOut
}

// writeGroup shows the first plan whole, and of the others what differs from it.
func writeGroup(s *screen, group []*subject, allSteps bool) {
	first := &group[0].current().Status.Plan
	s.heading("Group %s: %s, as on %s", groupOf(group[0].current()), count(len(group), "equal plan"), group[0].key)
	shown := *first
	shown.Warnings = warningsOf(group)
	writeWhole(s, &shown, allSteps)
	s.write("\n")
	rows := [][]string{{"NAMESPACE", "RELEASE", "PLAN", "CLUSTER"}}
	var differences []string
	for _, of := range group {
		plan := of.current().Status.Plan
		rows = append(rows, []string{of.key.Namespace, of.key.Name, plan.PlanID, clusterOf(of.Release)})
		for _, outage := range plan.Outages {
			if !slices.Contains(first.Outages, outage) {
				differences = append(differences, of.key.String()+", outage: "+outage)
			}
		}
		for _, object := range plan.Unchecked {
			if !slices.Contains(first.Unchecked, object) {
				differences = append(differences, of.key.String()+", not checked for lack of rights: "+object)
			}
		}
		for _, b := range plan.Blockers {
			if !slices.ContainsFunc(first.Blockers, func(shown v1alpha1.Blocker) bool { return particulars(shown) == particulars(b) }) {
				differences = append(differences, of.key.String()+", "+particulars(b))
			}
		}
	}
	s.table("  ", rows)
	s.list(yellow, "Where they differ", differences)
}

// warningsOf returns each warning of any plan, with the releases that have it.
func warningsOf(group []*subject) (warnings []string) {
	about := map[string][]*subject{}
	for _, of := range group {
		for _, warning := range of.current().Status.Warnings {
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

// particulars are what equal plans need not share of a blocker.
func particulars(b v1alpha1.Blocker) string {
	text := b.Kind + " " + b.Name + ": "
	for _, change := range b.Changes {
		text += change.Field + " is " + change.Old + ". "
	}
	return text + b.Impact
}
