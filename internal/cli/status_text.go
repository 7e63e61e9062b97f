package cli

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

func (v *statusView) writeList(s *screen, inGroups bool) {
	rows := [][]string{{"NAMESPACE", "RELEASE", "PLAN", "PHASE", "AGE", "STATUS"}}
	groups := grouped(v.subjects, func(of *subject) string {
		if !inGroups {
			return ""
		}
		return rowKey(of)
	})
	for _, group := range groups {
		rows = append(rows, rowOf(group))
	}
	switch {
	case len(v.subjects) == 0 && v.namespace == "":
		s.line(plain, "No release has a plan or a failure.")
	case len(v.subjects) == 0:
		s.line(plain, "No release in namespace %s has a plan or a failure. -A looks in all namespaces.", v.namespace)
	case v.namespace == "":
		s.table("", rows)
	default:
		for i := range rows {
			rows[i] = rows[i][1:]
		}
		s.table("", rows)
	}
	v.writeGroups(s, groups)
	var waiting []string
	for _, group := range groups {
		var units []flux.UnitRef
		for _, of := range group {
			units = append(units, v.waitingFor(of)...)
		}
		if label := group[0].key.String(); len(units) > 0 {
			if len(group) > 1 {
				label = "Group " + groupOf(group[0].shown())
			}
			waiting = append(waiting, label+" holds up "+describeUnits(units, 4))
		}
	}
	s.list(plain, "Waiting", waiting)
	writeBackups(s, v.backups)
}

func rowOf(group []*subject) []string {
	of, rem := group[0], group[0].shown()
	row := []string{
		common(group, "namespace", func(of *subject) string { return of.key.Namespace }), common(group, "name", func(of *subject) string { return of.key.Name }),
	}
	switch {
	case rem == nil:
		failed := flux.FailedCondition(of.Release)
		return append(row, "-", "-", age(failed.LastTransitionTime.Time), failed.Reason+", with no plan: "+gist(flux.SafeFailure(of.Release)))
	case len(group) == 1:
		return append(row, rem.Status.PlanID, phaseOf(rem), age(rem.CreationTimestamp.Time), of.summaryOf(rem))
	}
	summary := of.summaryOf(rem)
	if rem.Status.Phase == v1alpha1.PhaseSucceeded {
		summary = "Repaired by " + strings.ReplaceAll(rem.Status.Remedies, ",", ", ")
	}
	return append(row, fmt.Sprintf("%d × %s", len(group), groupOf(rem)), phaseOf(rem), age(rem.CreationTimestamp.Time), summary)
}

func (v *statusView) writeGroups(s *screen, groups [][]*subject) {
	for _, group := range groups {
		if rem := group[0].shown(); len(group) > 1 {
			s.heading("Group %s, %s", groupOf(rem), phaseOf(rem))
			s.item(plain, "  ", keysOf(group))
			if group[0].needsApproval(rem) {
				// The group's name alone would also cover plans that join it later.
				var ids []string
				for _, of := range group {
					ids = append(ids, of.shown().Status.PlanID)
				}
				s.line(plain, "  To approve them in waves: %s --plan %s",
					v.command(v.namespace, "approve", "--group", groupOf(rem)), shellWords([]string{strings.Join(ids, ",")}))
			}
		}
	}
}

// gist leaves out what Flux puts in front of every error of Helm's.
func gist(failure string) string {
	if lead, rest, found := strings.Cut(failure, ": "); found && strings.HasPrefix(lead, "Helm ") {
		failure = rest
	}
	return cut(failure, 200)
}

// adviceOn is for a failure that has no plan.
func adviceOn(failure string) string {
	e := remediate.Explain(failure)
	if all := slices.Concat(e.Blockers, e.Stalls, e.LookAlikes); len(all) > 0 {
		return all[0].Advice
	}
	return ""
}

func phaseOf(rem *v1alpha1.Remediation) string {
	if policy.IsStuck(rem) {
		return "Running (stuck)"
	}
	return cmp.Or(string(rem.Status.Phase), "Planning")
}

func phaseStyle(phase v1alpha1.Phase) style {
	return map[v1alpha1.Phase]style{
		v1alpha1.PhaseSucceeded: green, v1alpha1.PhaseFailed: red, v1alpha1.PhaseBlocked: red,
		v1alpha1.PhaseAwaitingApproval: yellow, v1alpha1.PhaseAborted: yellow,
	}[phase]
}

func (s *subject) summaryOf(rem *v1alpha1.Remediation) string {
	lacksConsent := rem.Status.Phase == v1alpha1.PhaseAwaitingApproval && s.MayStart(rem, time.Now()).Reason == policy.NoConsent
	switch status := &rem.Status; {
	case status.Progress != nil:
		return describeProgress(status.Progress, 0, 0)
	case lacksConsent && status.StartsEmpty:
		return "The application would start empty. Needs " + strings.ReplaceAll(status.Remedies, ",", ", ")
	case lacksConsent && len(status.Outages) > 0:
		return "Outage. Needs " + strings.ReplaceAll(status.Remedies, ",", ", ")
	case lacksConsent:
		return "Needs " + strings.ReplaceAll(status.Remedies, ",", ", ")
	}
	return rem.Status.Message
}

func (v *statusView) writeStory(s *screen, allSteps bool) {
	of := v.subjects[0]
	rem := of.shown()
	writeRelease(s, of)
	s.field(yellow, "Holds up", describeUnits(v.waitingFor(of), 50))
	if rem != nil {
		writeRun(s, of, rem)
		plan := rem.Status.Plan
		if rem.Status.Phase.Finished() && !of.IsOpen(rem) {
			plan.Outages, plan.Deletions = nil, nil
		}
		writeWhole(s, &plan, allSteps)
	}
	rows := [][]string{{"PLAN", "PHASE", "AGE", "STATUS"}}
	for _, other := range slices.Backward(of.Remediations) {
		if rem == nil || other.Name != rem.Name {
			rows = append(rows, []string{other.Status.PlanID, phaseOf(other), age(other.CreationTimestamp.Time), of.summaryOf(other)})
		}
	}
	if len(rows) > 1 {
		s.heading("Other plans")
		s.table("  ", rows)
	}
	writeBackups(s, v.backups)
	var warnings []string
	for _, event := range v.warnings {
		warnings = append(warnings, age(event.CreationTimestamp.Time)+" ago: "+event.Message)
	}
	s.list(yellow, "Recent warnings", warnings)
	v.writeNext(s, of, rem)
}

func writeRelease(s *screen, of *subject) {
	s.line(bold, "HelmRelease %s", of.key)
	hr := of.Release
	if hr == nil {
		s.field(yellow, "State", "deleted")
		return
	}
	state, st := "not reconciled yet", yellow
	switch ready := conditions.Get(hr, meta.ReadyCondition); {
	case conditions.IsReady(hr):
		state, st = "Ready", green
	case of.IsFailing():
		state, st = flux.FailedCondition(hr).Reason, red
	case ready != nil:
		state = "not Ready (" + ready.Reason + ")"
	}
	if holder := flux.Holder(hr); hr.Spec.Suspend && holder != "" {
		state += ", suspended for Remediation " + holder
	} else if hr.Spec.Suspend {
		state += ", suspended"
	}
	s.field(st, "State", state)
	s.field(plain, "Chart", hr.Status.LastAttemptedRevision)
	if hr.Spec.KubeConfig != nil {
		s.field(plain, "Cluster", "remote, through "+clusterOf(hr))
	}
	s.field(plain, "Window", oneLine(hr.Annotations[v1alpha1.WindowAnnotation]))
	s.field(plain, "Allows", oneLine(hr.Annotations[v1alpha1.AllowAnnotation]))
	if of.IsFailing() && of.shown() == nil {
		s.field(plain, "Error", cut(flux.Failure(hr), 600))
		s.field(yellow, "Advice", adviceOn(flux.Failure(hr)))
	}
}

func writeRun(s *screen, of *subject, rem *v1alpha1.Remediation) {
	status := &rem.Status
	s.heading("Remediation %s", rem.Name)
	s.field(phaseStyle(status.Phase), "Phase", phaseOf(rem))
	s.field(plain, "Status", of.summaryOf(rem))
	s.field(plain, "Found", age(rem.CreationTimestamp.Time)+" ago")
	if approval := status.Approval; approval != nil {
		s.field(plain, "Approved", fmt.Sprintf("%s ago by %s: %s, %s",
			age(approval.Time.Time), approval.Annotation, oneLine(approval.Value), policy.Author(*approval)))
	}
	switch {
	case status.FinishedAt != nil:
		s.field(plain, "Ended", age(status.FinishedAt.Time)+" ago")
	case status.Run != nil && status.Run.Stop != nil:
		s.field(yellow, "Stopping", status.Run.Stop.Cause)
	case rem.Spec.Abort:
		s.field(yellow, "Abort", "requested")
	}
	if status.Parent != "" {
		s.field(plain, "Parent", "HelmRelease "+status.Parent+" is retried if it has stalled over this one, once all that it waited for is Ready")
	}
	if status.BytesCopied > 0 {
		s.field(plain, "Copied", size(status.BytesCopied))
	}
	if status.Downtime != nil {
		s.field(plain, "Downtime", status.Downtime.Duration.String())
	}
}

func (h hints) writeNext(s *screen, of *subject, rem *v1alpha1.Remediation) {
	namespace, name := of.key.Namespace, of.key.Name
	switch {
	case of.Release == nil:
	case rem == nil && of.IsFailing():
		s.heading("There is no plan: no object is in the way, or the controller has not looked. To find out")
		s.line(plain, "  %s", h.command(namespace, "plan", name))
	case !of.IsOpen(rem):
	case of.needsApproval(rem):
		h.writeHowToApprove(s, of, &rem.Status.Plan, false)
	case rem.Status.Restore != "" && rem.Status.Phase == v1alpha1.PhaseBlocked:
		h.writeHowToDrop(s, of, rem.Status.PlanID)
	case rem.Status.Phase == v1alpha1.PhaseRunning:
		s.heading("To follow it, or to stop it")
		s.line(plain, "  %s\n  %s", h.command(namespace, "status", name, "--wait"), h.onPlan("abort", of.key, rem.Status.PlanID, "--wait"))
	case rem.Status.Phase.Finished():
		for _, next := range h.anotherAttempt(of, rem) {
			s.write("\n")
			s.item(bold, "", next.why)
			s.line(plain, "  %s", next.command)
		}
	}
}

func writeBackups(s *screen, backups []backup) {
	if len(backups) > 0 {
		s.heading("Backup claims")
		s.table("  ", backupRows(backups))
	}
}

func backupRows(backups []backup) [][]string {
	rows := [][]string{{"CLUSTER", "NAMESPACE", "NAME", "OF CLAIM", "RELEASE", "SIZE", "AGE", "STATE"}}
	for _, b := range backups {
		release := cmp.Or(path.Join(b.ReleaseNamespace, b.Release), "-")
		rows = append(rows, []string{b.Cluster, b.Namespace, b.Name, b.Claim, release, b.Size.String(), age(b.CreatedAt.Time), b.State})
	}
	return rows
}
