package copier

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// handleExit turns the exit of a mover's container into the step's result.
func (c Copy) handleExit(env *step.Env, exit *corev1.ContainerStateTerminated) (step.Result, error) {
	report, unreadable := mover.ReadReport(exit.Message, c.Pass, env.Status.PlanID)
	switch err := c.checkReport(env, report); {
	case err != nil:
		return step.Result{}, err
	case exit.Reason == "StartError", exit.Reason == "ContainerCannotRun":
		// containerd gives the first reason for a command that it cannot run, and cri-dockerd the second.
		return step.Result{}, step.Failf("the mover could not start. %s. The container runtime said: %s", c.imageAdvice(), kube.Shorten(exit.Message, 300))
	case exit.ExitCode != 0:
		return step.Result{}, step.Failf("the mover was killed or crashed: %s, exit code %d %s", exit.Reason, exit.ExitCode, exit.Message)
	case unreadable != nil:
		return step.Result{}, step.Failf("%w: is %s this program's image?", unreadable, c.Settings.Image)
	}
	c.state.EndedAt = env.Now()
	// The mover may have ended long ago, while the plan waited for another claim's mover.
	if at := exit.FinishedAt; !at.IsZero() && at.Time.Before(env.Now()) {
		c.state.EndedAt = at.Time
	}
	return c.recordSuccess(report)
}

// imageAdvice names the likely cause of a mover that the container runtime cannot start.
func (c Copy) imageAdvice() string {
	return fmt.Sprintf("Image %s must hold the program %s, which older images lack: set --mover-image to the controller's own image",
		c.Settings.Image, mover.Program)
}

// checkReport records that a pass is over, and returns the failure in its report, if there is one.
func (c Copy) checkReport(env *step.Env, report mover.Report) error {
	c.clearProgress(env)
	c.Note.Foreign = c.Note.Foreign || report.ForeignTarget
	if err := c.noteLabels(report); err != nil {
		return err
	}
	switch {
	case len(report.Unaccepted) > 0:
		// The mover refuses a loss only on a volume that it has found to be its own.
		c.Note.Copied = true
		return step.Failf("%s. Choose another class, or accept that with the annotation %s: %q",
			report.Error, v1alpha1.AcceptLossAnnotation, strings.Join(mover.Words(slices.Concat(c.Placement.Accept, report.Unaccepted)), ", "))
	case report.Error != "" && c.Pass == mover.Inspect && c.Role != trialRole:
		return c.notProvenEmpty(report)
	case report.Error != "":
		return step.Failf("the mover failed: %s", report.Error)
	}
	return nil
}

func (c Copy) recordSuccess(report mover.Report) (step.Result, error) {
	if c.Pass == mover.Inspect {
		return step.Skip()
	}
	if c.Pass == mover.Flush {
		// No epoch begins while the application is stopped.
		c.state.Flush.Witness, c.state.Flush.Epoch = report.Witness, c.state.Epoch
		return step.Skip()
	}
	c.Note.Bytes, c.Note.Copied = report.Bytes, true
	if c.Pass == mover.Warm {
		if c.state.Forecast = report.RoundTime; report.FullCompare != "" || c.readsClone() && c.state.Flush.Epoch != c.state.Epoch {
			c.state.Forecast = max(report.RoundTime, TimeToRead(report.Bytes))
		}
	}
	all := amount(report.Files, report.Bytes)
	if len(report.Lacks) > 0 {
		all += ", without " + strings.Join(mover.Words(report.Lacks), ", ")
	}
	switch {
	case c.Pass == mover.Prepare:
		return step.Done("The new volume for %s is ready", c.Name)
	case c.readsClone() && c.Snapshot.InStop && report.FullCompare != "":
		return step.Done("Copied and verified the snapshot of %s while the application ran: %s. The last pass has to read every file: %s", c.Name, all, report.FullCompare)
	case c.readsClone() && c.Placement.Block:
		return step.Done("Copied and verified the snapshot of %s while the application ran: %s", c.Name, humanize.IBytes(uint64(report.Bytes)))
	case c.readsClone():
		return step.Done("Copied and verified the snapshot of %s while the application ran: %s", c.Name, all)
	case c.Pass == mover.Warm:
		return step.Done("Copied and verified %s while the application ran: %s", c.Name, all)
	case c.Source != nil:
		return step.Done("The new volume for %s matches backup claim %s (%s)", c.Name, c.Source.Name, all)
	case c.Placement.Block:
		return step.Done("The new volume matches %s, a device of %s. Written since the stop: %s",
			c.Name, humanize.IBytes(uint64(report.Bytes)), humanize.IBytes(uint64(report.CopiedBytes)))
	}
	message := fmt.Sprintf("The new volume matches %s (%s). Copied since the stop: %s", c.Name, all, amount(report.CopiedFiles, report.CopiedBytes))
	if report.FullCompare != "" {
		message += ". Compared every file's contents: " + report.FullCompare
	}
	return step.Done("%s", message)
}

func amount(files, bytes int64) string {
	return english.Plural(int(files), "file", "") + ", " + humanize.IBytes(uint64(bytes))
}

// BytesPerSecond is the speed that an estimate assumes. The plan states it, since real storage varies widely.
const BytesPerSecond = 100 << 20

// TimeToRead estimates how long a mover takes for that much data.
func TimeToRead(bytes int64) time.Duration {
	return time.Duration(bytes/BytesPerSecond+1) * time.Second
}
