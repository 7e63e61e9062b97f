package cli

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate"
)

func isActive(step v1alpha1.Step) bool {
	return step.State == v1alpha1.StepRunning || step.State == v1alpha1.StepUndoing
}

func bindAllSteps(cmd *cobra.Command, all *bool) {
	cmd.Flags().BoolVar(all, "all-steps", false, "also show the steps that are routine checks or clean-up")
}

// writeSteps numbers the steps of a plan that has not begun, and marks those of one that has.
func writeSteps(s *screen, steps []v1alpha1.Step, all bool) {
	if len(steps) == 0 {
		return
	}
	shown := slices.DeleteFunc(slices.Clone(steps), func(step v1alpha1.Step) bool {
		return !all && remediate.IsRoutine(step) && !isActive(step) && !step.Left
	})
	begun := slices.ContainsFunc(steps, func(step v1alpha1.Step) bool { return step.State != v1alpha1.StepPending })
	s.heading("Steps")
	for i, step := range shown {
		if begun {
			writeStep(s, "  ", step)
		} else {
			s.item(plain, fmt.Sprintf("%3d. ", i+1), step.Name)
		}
	}
	if hidden := len(steps) - len(shown); hidden > 0 {
		s.item(faint, "  ", fmt.Sprintf("and %s of checks and clean-up (--all-steps)", count(hidden, "step")))
	}
}

func writeStep(s *screen, indent string, step v1alpha1.Step) {
	mark, st, text := "·", faint, step.Name
	switch step.State {
	case v1alpha1.StepDone:
		mark, st = "✔", green
		if step.StartedAt != nil && step.UpdatedAt != nil {
			if took := step.UpdatedAt.Sub(step.StartedAt.Time); took >= time.Second {
				text += fmt.Sprintf(" (%s)", took.Round(time.Second))
			}
		}
	case v1alpha1.StepRunning:
		mark, st = "►", bold
	case v1alpha1.StepUndoing:
		mark, st, text = "►", yellow, "Undoing: "+text
	case v1alpha1.StepUndone:
		mark, st, text = "↩", yellow, "Undone: "+text
	}
	if step.Left {
		mark, st = "!", yellow
	}
	if (isActive(step) || step.Left) && step.Message != "" {
		text += ": " + step.Message
	}
	s.item(st, indent+mark+" ", text)
}
