package copier

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

func (c Copy) ended(env *step.Env, exit *corev1.ContainerStateTerminated) (step.Result, error) {
	report, unreadable := mover.ReadReport(exit.Message, c.Pass, env.Status.PlanID)
	switch err := c.refusal(env, report); {
	case err != nil:
		return step.Result{}, err
	case exit.ExitCode != 0:
		return step.Result{}, step.Failf("the mover was killed or crashed: %s, exit code %d %s", exit.Reason, exit.ExitCode, exit.Message)
	case unreadable != nil:
		return step.Result{}, step.Failf("%w: is %s this program's image?", unreadable, c.Settings.Image)
	}
	c.last.EndedAt = env.Now()
	// It may have ended long ago, while the plan waited for another claim's.
	if at := exit.FinishedAt; !at.IsZero() && at.Time.Before(env.Now()) {
		c.last.EndedAt = at.Time
	}
	return c.accept(report)
}

// refusal notes that a pass is over, and returns the failure that it reports.
func (c Copy) refusal(env *step.Env, report mover.Report) error {
	env.Status.Progress, c.last.Work = nil, 0
	c.Note.Foreign = c.Note.Foreign || report.ForeignTarget
	switch {
	case len(report.Unaccepted) > 0:
		// The mover refuses a loss only on a volume that it has found to be its own.
		c.Note.Copied = true
		return step.Failf("%s. Choose another class, or accept that with the annotation %s: %q",
			report.Error, v1alpha1.AcceptLossAnnotation, strings.Join(mover.Words(slices.Concat(c.Placement.Accept, report.Unaccepted)), ", "))
	case report.Error != "":
		return step.Failf("the mover failed: %s", report.Error)
	}
	return nil
}

func (c Copy) accept(report mover.Report) (step.Result, error) {
	c.Note.Bytes, c.Note.Copied = report.Bytes, true
	all := fmt.Sprintf("%d files, %s", report.Files, humanize.IBytes(uint64(report.Bytes)))
	if len(report.Lacks) > 0 {
		all += ", without " + strings.Join(mover.Words(report.Lacks), ", ")
	}
	switch {
	case c.Pass == mover.Prepare:
		return step.Done("The new volume for %s is ready", c.Name)
	case c.Pass == mover.Warm:
		return step.Done("Copied and verified %s while the application ran: %s", c.Name, all)
	case c.Source != nil:
		return step.Done("The new volume for %s matches backup claim %s (%s)", c.Name, c.Source.Name, all)
	case c.Placement.Block:
		return step.Done("The new volume matches %s, a device of %s", c.Name, humanize.IBytes(uint64(report.Bytes)))
	}
	message := fmt.Sprintf("The new volume matches %s (%s). Copied since the stop: %d files, %s",
		c.Name, all, report.CopiedFiles, humanize.IBytes(uint64(report.CopiedBytes)))
	if report.FullCompare != "" {
		message += ". Compared every file's contents: " + report.FullCompare
	}
	return step.Done("%s", message)
}
