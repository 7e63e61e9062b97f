package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
)

// Reason is why a plan does not start.
type Reason int

// The reasons.
const (
	// None lets the plan start.
	None Reason = iota
	// Withdrawn is for a plan or a release that is being ended, and for a release that no longer fails.
	Withdrawn
	NoConsent
	// AbortMark is left by a running Remediation that was deleted.
	AbortMark
	// EarlierAttempt and Reversal bar standing consent, but not an approval.
	EarlierAttempt
	Reversal
	// NotCurrent is for a failure that Flux may not meet again.
	NotCurrent
)

// Verdict is whether a plan starts.
type Verdict struct {
	Reason  Reason
	Message string
	// Consent is the annotation that allows the plan, or "".
	Consent string
}

// NeedsApproval reports whether approving the plan by its ID is what it waits for.
func (v Verdict) NeedsApproval() bool {
	return slices.Contains([]Reason{NoConsent, AbortMark, EarlierAttempt, Reversal}, v.Reason)
}

// candidate is what the checks look at.
type candidate struct {
	Subject
	rem     *v1alpha1.Remediation
	consent string
	now     time.Time
}

// startChecks each return a message if they are against the start.
var startChecks = []struct {
	reason Reason
	check  func(candidate) string
}{
	{Withdrawn, withdrawn}, {NoConsent, noConsent}, {AbortMark, abortMark}, {EarlierAttempt, earlierAttempt}, {Reversal, reversal},
	{NotCurrent, notCurrent},
}

// MayStart returns the first reason against starting a plan.
func (s Subject) MayStart(rem *v1alpha1.Remediation, now time.Time) Verdict {
	if s.Release == nil {
		return Verdict{Reason: Withdrawn, Message: "the HelmRelease is gone"}
	}
	return s.judge(rem, now)
}

// WouldStart is MayStart for the plan of a failure that is still to come.
func (s Subject) WouldStart(plan v1alpha1.Plan, now time.Time) Verdict {
	rem := &v1alpha1.Remediation{Spec: v1alpha1.RemediationSpec{Release: s.Release.Name}, Status: v1alpha1.RemediationStatus{Plan: plan}}
	rem.Namespace = s.Release.Namespace
	return s.judge(rem, now, Withdrawn, NotCurrent)
}

func (s Subject) judge(rem *v1alpha1.Remediation, now time.Time, besides ...Reason) Verdict {
	c := candidate{s, rem, ConsentTo(s.Release, &rem.Status.Plan), now}
	for _, against := range startChecks {
		if message := against.check(c); message != "" && !slices.Contains(besides, against.reason) {
			return Verdict{against.reason, message, c.consent}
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
	case c.rem.Status.Restore != "" && RestoreRequest(c.Release) == "":
		return "the restore is no longer asked for"
	case c.rem.Status.Restore == "" && !flux.IsRefused(c.Release):
		return "the release no longer fails"
	}
	return ""
}

func notCurrent(c candidate) string {
	// A restore is for no failure, but takes no hold on what somebody else has suspended.
	if c.rem.Status.Restore != "" && !c.Release.Spec.Suspend {
		return ""
	}
	return flux.NotCurrent(c.Release)
}

func noConsent(c candidate) string {
	if c.consent != "" {
		return ""
	}
	plan := &c.rem.Status.Plan
	return v1alpha1.AllowAnnotation + " " + cmp.Or(needsID(plan), "does not cover "+strings.Join(notAllowed(c.Release, plan), ", "))
}

func abortMark(c candidate) string {
	if c.Release.Annotations[v1alpha1.AbortedAnnotation] == "" {
		return ""
	}
	return "a running Remediation was deleted, which aborted it. To go again, remove the annotation " + v1alpha1.AbortedAnnotation
}

func earlierAttempt(c candidate) string {
	i := slices.IndexFunc(c.Remediations, c.Bars)
	if i < 0 || c.consent != v1alpha1.AllowAnnotation {
		return ""
	}
	return fmt.Sprintf("Remediation %s ended as %s, and the release has not been Ready since. Delete it, or approve this plan by its ID",
		c.Remediations[i].Name, c.Remediations[i].Status.Phase)
}

// recent is how long after a migration its reverse is more likely a reverted commit than a wish for another stop.
const recent = 30 * 24 * time.Hour

func reversal(c candidate) string {
	if c.consent != v1alpha1.AllowAnnotation {
		return ""
	}
	for _, earlier := range c.Remediations {
		if ended := earlier.Status.FinishedAt; ended == nil || c.now.Sub(ended.Time) > recent {
			continue
		}
		for _, b := range c.rem.Status.Blockers {
			if slices.ContainsFunc(earlier.Status.Blockers, func(then v1alpha1.Blocker) bool { return moved(earlier, then) && reverses(b, then) }) {
				return fmt.Sprintf("it reverses the migration of %s by plan %s, which standing consent does not cover. To approve it: %s",
					b, earlier.Status.PlanID, ApproveCommand(c.Release, c.rem.Status.PlanID))
			}
		}
	}
	return ""
}

// moved reports whether a plan has given a blocker's data a new volume, or bound it again. Its backup may be gone by now.
func moved(rem *v1alpha1.Remediation, b v1alpha1.Blocker) bool {
	return b.Remedy == v1alpha1.RebindPVC && rem.Status.Phase == v1alpha1.PhaseSucceeded || slices.ContainsFunc(rem.Status.Backups, func(backup v1alpha1.Backup) bool {
		return backup.Namespace == b.Namespace && backup.Claim == b.Name
	})
}

func reverses(now, then v1alpha1.Blocker) bool {
	return now.String() == then.String() && slices.ContainsFunc(now.Changes, func(change v1alpha1.Change) bool {
		return slices.ContainsFunc(then.Changes, func(earlier v1alpha1.Change) bool { return earlier.Field == change.Field && earlier.Old == change.New })
	})
}
