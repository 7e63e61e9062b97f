package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/backup"
	"github.com/helm-remediator/helm-remediator/internal/cause"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/rollout"
	"github.com/helm-remediator/helm-remediator/internal/terms"
)

// The STATUS column is cut to these widths. The status of one release has the whole text.
const openWidth, finishedWidth = 160, 80

func (v *statusView) writeList(s *screen, inGroups bool) {
	isOver := func(of *plans.Subject) bool { return of.Shown() != nil && !of.IsOpen(of.Shown()) }
	open := slices.DeleteFunc(slices.Clone(v.subjects), isOver)
	over := slices.DeleteFunc(slices.Clone(v.subjects), func(of *plans.Subject) bool { return !isOver(of) })
	groups := groupBy(append(open, over...), func(of *plans.Subject) string {
		if !inGroups {
			return of.Key.String()
		}
		return rowKey(of)
	})
	rows := [][]string{{"NAMESPACE", "RELEASE", "PLAN", "PHASE", "AGE", "STATUS"}}
	for _, group := range groups {
		rows = append(rows, rowOf(group))
	}
	switch {
	case len(v.subjects) == 0 && v.namespace == "":
		s.line(plain, "No release has a plan or a failure.")
	case len(v.subjects) == 0:
		s.line(plain, "No release in namespace %s has a plan or a failure. To look in all namespaces, pass -A.", v.namespace)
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
		if label := group[0].Key.String(); len(units) > 0 {
			if len(group) > 1 {
				label = "Group " + rollout.GroupOf(group[0].Shown())
			}
			waiting = append(waiting, label+" holds up "+describeUnits(units, 4))
		}
	}
	s.list(plain, "Waiting", waiting)
	writeBackups(s, v.Backups)
}

// describeUnits names at most limit of the HelmReleases and Kustomizations.
func describeUnits(units []flux.UnitRef, limit int) string {
	var names []string
	for _, unit := range units[:min(len(units), limit)] {
		names = append(names, unit.String())
	}
	if len(units) > limit {
		names = append(names, fmt.Sprintf("and %d more", len(units)-limit))
	}
	return strings.Join(names, ", ")
}

// rowKey is the same for releases that can share a row. A plan that runs or has gone wrong keeps its own row, as does a deleted release.
func rowKey(of *plans.Subject) string {
	rem := of.Shown()
	switch group := rollout.GroupOf(rem); {
	case group == "" || of.Release == nil:
	case rem.Status.Phase == v1alpha1.PhaseBlocked:
		return group + phaseOf(rem)
	case rem.Status.Phase == v1alpha1.PhaseAwaitingApproval, rem.Status.Phase == v1alpha1.PhaseSucceeded:
		return group + phaseOf(rem) + summaryOf(of, rem)
	}
	return of.Key.String()
}

func rowOf(group []*plans.Subject) []string {
	// common returns the value that the whole group has, or else how many different ones there are.
	common := func(noun string, value func(*plans.Subject) string) string {
		if different := len(groupBy(group, value)); different > 1 {
			return "(" + count(different, noun) + ")"
		}
		return value(group[0])
	}
	row := []string{common("namespace", func(of *plans.Subject) string { return of.Key.Namespace }), common("name", func(of *plans.Subject) string { return of.Key.Name })}
	of, rem := group[0], group[0].Shown()
	if rem == nil {
		failed := flux.FailedCondition(of.Release)
		return append(row, "-", "-", age(failed.LastTransitionTime.Time), failed.Reason+", with no plan: "+cmp.Or(cut(gistOf(of.Diagnosis), openWidth), gist(flux.SafeFailure(of.Release))))
	}
	cells := planCells(of, rem)
	if len(group) > 1 {
		cells[0] = fmt.Sprintf("%d × %s", len(group), rollout.GroupOf(rem))
	}
	if of.Release == nil && of.IsOpen(rem) && rem.Status.Phase != v1alpha1.PhaseAwaitingApproval {
		cells[3] = "The HelmRelease has been deleted. The plan's last message: " + cells[3]
	} else if of.Release == nil {
		cells[3] = "The HelmRelease has been deleted"
	}
	return append(row, cells...)
}

// planCells returns the columns PLAN, PHASE, AGE and STATUS.
func planCells(of *plans.Subject, rem *v1alpha1.Remediation) []string {
	width := openWidth
	if rem.Status.Phase.Finished() {
		width = finishedWidth
	}
	return []string{rem.Status.PlanID, phaseOf(rem), age(rem.CreationTimestamp.Time), cut(oneLine(summaryOf(of, rem)), width)}
}

func (v *statusView) writeGroups(s *screen, groups [][]*plans.Subject) {
	for _, group := range groups {
		if rem := group[0].Shown(); len(group) > 1 {
			s.heading("Group %s, %s", rollout.GroupOf(rem), phaseOf(rem))
			s.item(plain, "  ", keysOf(group))
			if group[0].NeedsApproval(rem) {
				// The group's name alone would also cover plans that join it later.
				var ids []string
				for _, of := range group {
					ids = append(ids, of.Shown().Status.PlanID)
				}
				s.line(plain, "  To approve them in waves: %s --plan %s",
					v.command(v.namespace, "approve", "--group", rollout.GroupOf(rem)), kube.ShellWords(strings.Join(ids, ",")))
			}
		}
	}
}

// gist leaves out what Flux puts in front of every error of Helm's.
func gist(failure string) string {
	if lead, rest, found := strings.Cut(failure, ": "); found && strings.HasPrefix(lead, "Helm ") {
		failure = rest
	}
	return cut(failure, openWidth)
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

func remediesOf(rem *v1alpha1.Remediation) string {
	return strings.ReplaceAll(rem.Status.Remedies, ",", ", ")
}

// describeSuccess says only what stays true. The stored message also says that the release is Ready and that backups exist.
func describeSuccess(rem *v1alpha1.Remediation) string {
	text := "Repaired by " + remediesOf(rem)
	if rem.Status.Goal() == v1alpha1.GoalRestore {
		text = "Restored the data of backup claim " + rem.Status.Restore
	}
	if rem.Status.MovesClaims {
		text = "Prepared the move of " + count(len(rem.Status.Blockers), "claim")
	}
	if rem.Status.LaggingClaims {
		text = "Made the claims follow their template by " + remediesOf(rem)
	}
	if slices.ContainsFunc(rem.Status.Steps, func(step v1alpha1.Step) bool { return step.Left }) {
		text += ". Some objects were left alone"
	}
	return text
}

// describeMove says where the moves of a plan stand now, since they outlast it.
func describeMove(hr *helmv2.HelmRelease, rem *v1alpha1.Remediation) string {
	text := "The move of " + count(len(rem.Status.Blockers), "claim")
	among := func(moves []terms.Move) bool {
		return !slices.ContainsFunc(rem.Status.Blockers, func(b v1alpha1.Blocker) bool {
			return !slices.ContainsFunc(moves, func(m terms.Move) bool { return m.Namespace == b.Namespace && m.From == b.Name })
		})
	}
	switch {
	case !among(policy.MovesToKeep(hr)):
		return text + " is no longer asked for, and not armed"
	case !among(policy.OpenMoves(hr)):
		return text + " is over. Take the annotation off"
	case flux.IsReady(hr):
		return text + " is armed. Run check, and merge the upgrade"
	}
	return text + " is armed, and ends when the upgrade is Ready"
}

func summaryOf(of *plans.Subject, rem *v1alpha1.Remediation) string {
	lacksConsent := rem.Status.Phase == v1alpha1.PhaseAwaitingApproval && of.MayStart(rem, time.Now()).Reason == policy.NoConsent
	switch status := &rem.Status; {
	case status.Phase == v1alpha1.PhaseSucceeded && status.MovesClaims && of.Release != nil && of.Current().Name == rem.Name:
		return describeMove(of.Release, rem)
	case status.Phase == v1alpha1.PhaseSucceeded:
		return describeSuccess(rem)
	case status.Progress != nil:
		return describeProgress(status.Progress, 0, 0)
	case lacksConsent && status.StartsEmpty:
		return "The application would start empty. Needs approval for " + remediesOf(rem)
	case lacksConsent && status.MayOverrun:
		return "The stop may exceed max-downtime. Needs approval for " + remediesOf(rem)
	case lacksConsent && len(status.Outages) > 0:
		return "There is an outage. Needs approval for " + remediesOf(rem)
	case lacksConsent && status.LaggingClaims:
		return "Claims lag behind their template. Needs approval for " + remediesOf(rem)
	case lacksConsent && status.Drift && policy.IsForStandstill(&status.Plan):
		return "The retry undoes a change that was made by hand. Needs approval for " + remediesOf(rem)
	case lacksConsent:
		return "Needs approval for " + remediesOf(rem)
	}
	return rem.Status.Message
}

func (v *statusView) writeDetails(s *screen, allSteps bool) {
	of := v.subjects[0]
	rem := of.Shown()
	writeRelease(s, of)
	s.field(yellow, "Holds up", describeUnits(v.waitingFor(of), 50))
	// That an object blocks the upgrade is no news beside the plan that has tried to repair it.
	if d := of.Diagnosis; d != nil && (rem == nil || !d.Has(cause.Blocker)) {
		v.writeDiagnosis(s, of.Release, d)
	}
	if rem != nil {
		writeRun(s, of, rem)
		if of.Release != nil && of.IsOpen(rem) && of.NeedsApproval(rem) {
			writeCommands(s, "Next:", []string{v.onPlan("approve", of.Key, rem.Status.PlanID, "--wait")})
		}
		plan := rem.Status.Plan
		if rem.Status.Phase.Finished() && !of.IsOpen(rem) {
			plan.Outages, plan.Deletions = nil, nil
		}
		writePlan(s, &plan, allSteps)
	}
	rows := [][]string{{"PLAN", "PHASE", "AGE", "STATUS"}}
	for _, other := range slices.Backward(of.Remediations) {
		if rem == nil || other.Name != rem.Name {
			rows = append(rows, planCells(of, other))
		}
	}
	if len(rows) > 1 {
		s.heading("Other plans")
		s.table("  ", rows)
	}
	writeBackups(s, v.Backups)
	var warnings []string
	for _, event := range v.events {
		warnings = append(warnings, age(event.CreationTimestamp.Time)+" ago: "+event.Message)
	}
	s.list(yellow, "Recent warnings", warnings)
	v.writeNext(s, of, rem)
	if i := slices.IndexFunc(v.Backups, func(b backup.Claim) bool { return b.State == string(corev1.ClaimBound) }); i >= 0 && !of.IsOpen(rem) && !of.IsFailing() && of.Release != nil {
		s.heading("To delete a backup claim once you no longer need it")
		s.line(plain, "  %s", v.command(of.Key.Namespace, "backup", "delete", v.Backups[i].Key().String()))
	}
}

func writeRelease(s *screen, of *plans.Subject) {
	s.line(bold, "HelmRelease %s", of.Key)
	hr := of.Release
	if hr == nil {
		s.field(yellow, "State", "deleted")
		return
	}
	state, st := "not reconciled yet", yellow
	switch ready := conditions.Get(hr, meta.ReadyCondition); {
	case hr.DeletionTimestamp != nil:
		state = "being deleted"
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
	writeConditions(s, hr)
	s.field(plain, "Chart", hr.Status.LastAttemptedRevision)
	if hr.Spec.KubeConfig != nil {
		s.field(plain, "Cluster", "remote, through "+backup.ClusterOf(hr))
	}
	s.field(plain, "Window", oneLine(hr.Annotations[v1alpha1.WindowAnnotation]))
	s.field(plain, "Allows", oneLine(hr.Annotations[v1alpha1.AllowAnnotation]))
	s.field(plain, "Moves", oneLine(hr.Annotations[v1alpha1.MoveClaimsAnnotation]))
}

func writeRun(s *screen, of *plans.Subject, rem *v1alpha1.Remediation) {
	status := &rem.Status
	s.heading("Remediation %s", rem.Name)
	s.field(phaseStyle(status.Phase), "Phase", phaseOf(rem))
	s.field(plain, "Status", summaryOf(of, rem))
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
		s.field(plain, "Parent", "HelmRelease "+status.Parent+" installs this release. If it has stalled too, it is retried once everything that it waited for is Ready")
	}
	if status.BytesCopied > 0 {
		s.field(plain, "Copied", size(status.BytesCopied))
	}
	if status.Downtime != nil {
		s.field(plain, "Downtime", status.Downtime.Duration.String())
	}
}

func (h hints) writeNext(s *screen, of *plans.Subject, rem *v1alpha1.Remediation) {
	switch {
	case of.Release == nil, !of.IsOpen(rem):
	case of.NeedsApproval(rem):
		h.writeHowToApprove(s, of, &rem.Status.Plan, false)
	case rem.Status.Goal() == v1alpha1.GoalRestore && rem.Status.Phase == v1alpha1.PhaseBlocked:
		h.writeHowToDrop(s, of, rem.Status.PlanID)
	case rem.Status.Phase == v1alpha1.PhaseRunning, policy.IsSetAside(rem):
		s.heading("To follow the plan, or to stop it")
		s.line(plain, "  %s\n  %s", h.status(of.Key, "--wait"), h.onPlan("abort", of.Key, rem.Status.PlanID, "--wait"))
	case rem.Status.Phase.Finished():
		why, command, _ := strings.Cut(h.anotherAttempt(of, rem), "\n")
		s.write("\n")
		s.item(bold, "", why)
		s.line(plain, "%s", command)
	case rem.Status.Phase == v1alpha1.PhaseBlocked:
		s.heading("To have the controller look again at once, when you have removed the cause")
		s.line(plain, "  %s", h.command(of.Key.Namespace, "retry", of.Key.Name))
	}
}

func writeBackups(s *screen, backups []backup.Claim) {
	if len(backups) > 0 {
		s.heading("Backup claims")
		s.table("  ", backupRows(backups...))
	}
}
