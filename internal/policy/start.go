package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Reason is why a plan does not start.
type Reason int

// MayStart checks these reasons in the order in which they are listed.
const (
	// None means that the plan may start.
	None Reason = iota
	// Withdrawn means that the plan is no longer needed, or is being aborted, or that its release is being deleted.
	Withdrawn
	// NoConsent means that no annotation allows the plan.
	NoConsent
	// AbortMark means that the release has the annotation that is set when a running Remediation is deleted.
	AbortMark
	// EarlierAttempt means that an earlier plan failed or was aborted. An approval by ID overrides it.
	EarlierAttempt
	// Reversal means that the plan would reverse a recent migration, repeat one, or begin one that no repair has announced.
	// An approval by ID overrides it.
	Reversal
	// NotCurrent means that the plan has to wait for Flux, as when the release's last failure may be out of date.
	NotCurrent
)

// Verdict says whether a plan may start, and if not, why.
type Verdict struct {
	Reason  Reason
	Message string
	// Consent is the annotation that allows the plan, or "".
	Consent string
	// Window says why the plan, once it has consent, would wait for its maintenance window. Only WouldStart sets it.
	Window Closed
}

// LeavesOutage reports whether a previewed upgrade would disrupt the application until a person acts or a window opens.
func (v Verdict) LeavesOutage(plan *remediate.Plan) bool {
	return plan.Outage == remediate.UntilRepaired && (v.Reason != None || v.Window.Why != "" || plan.Summary.Blocked())
}

// Forecast says in whole sentences when the repair of a previewed upgrade would start.
func (v Verdict) Forecast() string {
	switch {
	case v.Reason != None && v.Window.Why != "":
		return fmt.Sprintf("The upgrade would fail, and the repair would wait: %s. With an approval it would still wait: %s.", v.Message, v.Window.Why)
	case v.Reason != None:
		return fmt.Sprintf("The upgrade would fail, and the repair would wait: %s.", v.Message)
	case v.Window.Why != "":
		return fmt.Sprintf("The upgrade would fail. %s allows the repair, but it would wait: %s.", v.Consent, v.Window.Why)
	}
	return fmt.Sprintf("The upgrade would fail, and be repaired without asking: %s allows it.", v.Consent)
}

// NeedsApproval reports whether the plan waits for a person's consent.
func (v Verdict) NeedsApproval() bool {
	return slices.Contains([]Reason{NoConsent, AbortMark, EarlierAttempt, Reversal}, v.Reason)
}

// candidate is the input of the start checks.
type candidate struct {
	Subject
	rem     *v1alpha1.Remediation
	consent string
	now     time.Time
}

// Each of the startChecks returns why the plan may not start, or "".
var startChecks = []struct {
	reason Reason
	check  func(candidate) string
}{
	{Withdrawn, withdrawn}, {NoConsent, noConsent}, {AbortMark, abortMark}, {EarlierAttempt, earlierAttempt}, {Reversal, reversal},
	{Reversal, repetition}, {Reversal, unprompted}, {NotCurrent, notCurrent},
}

// MayStart returns the first reason against starting a plan.
func (s Subject) MayStart(rem *v1alpha1.Remediation, now time.Time) Verdict {
	if s.Release == nil {
		return Verdict{Reason: Withdrawn, Message: "the HelmRelease is gone"}
	}
	return s.runStartChecks(rem, now)
}

// WouldStart predicts MayStart for an upgrade that has not failed yet. It skips the checks that need a real failure.
func (s Subject) WouldStart(plan v1alpha1.Plan, now time.Time) Verdict {
	rem := &v1alpha1.Remediation{Spec: v1alpha1.RemediationSpec{Release: s.Release.Name}, Status: v1alpha1.RemediationStatus{Plan: plan}}
	rem.Namespace = s.Release.Namespace
	verdict := s.runStartChecks(rem, now, Withdrawn, NotCurrent)
	verdict.Window = ClosedAt(s.Release, now)
	return verdict
}

func (s Subject) runStartChecks(rem *v1alpha1.Remediation, now time.Time, skipped ...Reason) Verdict {
	c := candidate{s, rem, ConsentTo(s.Release, &rem.Status.Plan), now}
	for _, startCheck := range startChecks {
		if message := startCheck.check(c); message != "" && !slices.Contains(skipped, startCheck.reason) {
			return Verdict{Reason: startCheck.reason, Message: message, Consent: c.consent}
		}
	}
	return Verdict{Consent: c.consent}
}

func withdrawn(c candidate) string {
	switch {
	case c.Release.DeletionTimestamp != nil:
		return "the HelmRelease is being deleted"
	case c.rem.Spec.Abort || c.rem.DeletionTimestamp != nil:
		return "the plan is being aborted"
	}
	return GoalOf(&c.rem.Status.Plan).Unwanted(c.Release)
}

func notCurrent(c candidate) string {
	return GoalOf(&c.rem.Status.Plan).NotCurrent(c.Release)
}

func noConsent(c candidate) string {
	if c.consent != "" {
		return ""
	}
	plan := &c.rem.Status.Plan
	return v1alpha1.AllowAnnotation + " " + cmp.Or(whyApprovalNeeded(plan), "does not cover "+strings.Join(missingGrants(c.Release, plan), ", "))
}

func abortMark(c candidate) string {
	if !HasAbortMarkFor(c.Release, &c.rem.Status.Plan) {
		return ""
	}
	return "a running Remediation was deleted, which aborted it. To go again, remove the annotation " + v1alpha1.AbortedAnnotation +
		", or run: " + RetryCommand(c.rem)
}

func earlierAttempt(c candidate) string {
	background := IsBackground(&c.rem.Status.Plan)
	i := slices.IndexFunc(c.Remediations, func(rem *v1alpha1.Remediation) bool {
		return c.BlocksStandingConsent(rem) && IsBackground(&rem.Status.Plan) == background
	})
	if i < 0 || c.consent != v1alpha1.AllowAnnotation {
		return ""
	}
	if background {
		return fmt.Sprintf("Remediation %s for these claims ended as %s. Approve this plan by its ID, or run: %s",
			c.Remediations[i].Name, c.Remediations[i].Status.Phase, RetryCommand(c.rem))
	}
	return fmt.Sprintf("Remediation %s ended as %s, and the release has not been Ready since. Approve this plan by its ID, or run: %s",
		c.Remediations[i].Name, c.Remediations[i].Status.Phase, RetryCommand(c.rem))
}

// reversalPeriod is how long after a migration its reverse needs an approval. Within that time, a reverted commit is a
// more likely cause than a wish for more downtime.
const reversalPeriod = 30 * 24 * time.Hour

func reversal(c candidate) string {
	if c.consent != v1alpha1.AllowAnnotation {
		return ""
	}
	for _, earlier := range c.Remediations {
		if ended := earlier.Status.FinishedAt; ended == nil || c.now.Sub(ended.Time) > reversalPeriod {
			continue
		}
		for _, b := range c.rem.Status.Blockers {
			if slices.ContainsFunc(earlier.Status.Blockers, func(then v1alpha1.Blocker) bool { return wasMigrated(earlier, then) && reverses(b, then) }) {
				return fmt.Sprintf("it reverses the migration of %s by plan %s, which standing consent does not cover. To approve it: %s",
					b, earlier.Status.PlanID, ApproveCommand(c.Release, c.rem.Status.PlanID))
			}
		}
	}
	return ""
}

// wasMigrated reports whether a plan has moved a blocker's data to a new volume, or has rebound its claim. The backup
// claim need not exist any more.
func wasMigrated(rem *v1alpha1.Remediation, b v1alpha1.Blocker) bool {
	rebound := b.Remedy == v1alpha1.RebindPVC && (rem.Status.Phase == v1alpha1.PhaseSucceeded || HasChangedSomething(&rem.Status))
	return rebound || slices.ContainsFunc(rem.Status.Backups, func(backup v1alpha1.Backup) bool {
		return backup.Namespace == b.Namespace && backup.Claim == b.Name
	})
}

func reverses(now, then v1alpha1.Blocker) bool {
	return now.String() == then.String() && slices.ContainsFunc(now.Changes, func(change v1alpha1.Change) bool {
		return slices.ContainsFunc(then.Changes, func(earlier v1alpha1.Change) bool { return earlier.Field == change.Field && earlier.Old == change.New })
	})
}
