package mask

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// Plan masks all the text of a plan. It keeps the plan's ID, and the names by which objects are found and allowed.
func (m *Mask) Plan(plan *v1alpha1.Plan) {
	if m == nil {
		return
	}
	m.KeepNames(plan.PlanID, plan.Remedies, plan.Restore)
	for _, b := range plan.Blockers {
		m.KeepNames(b.Kind, b.Namespace, b.Name)
	}
	for _, s := range plan.Steps {
		// A step's ID names what it works on, which may be a workload from outside the release.
		m.KeepNames(strings.Split(s.ID, "/")[1:]...)
	}
	for i := range plan.Blockers {
		b := &plan.Blockers[i]
		b.Fields = each(b.Fields, m.Key)
		for i := range b.Changes {
			c := &b.Changes[i]
			c.Field, c.Old, c.New = m.Key(c.Field), m.Value(c.Field, c.Old), m.Value(c.Field, c.New)
		}
		b.Cause, b.Impact, b.Advice = m.Text(b.Cause), m.Text(b.Impact), m.Text(b.Advice)
	}
	plan.Warnings, plan.Deletions = m.Texts(plan.Warnings), m.Texts(plan.Deletions)
	plan.Problems, plan.Outages, plan.Unchecked = m.Texts(plan.Problems), m.Texts(plan.Outages), m.Texts(plan.Unchecked)
	for i := range plan.Steps {
		s := &plan.Steps[i]
		// A step of format 1 has no ID and is found by its name, so that name must stay as it is.
		s.Message = m.Text(s.Message)
		if s.ID != "" {
			s.Name = m.Text(s.Name)
		}
	}
}

// Status masks a Remediation's status, except for what the controller needs in order to run the plan.
func (m *Mask) Status(status *v1alpha1.RemediationStatus) {
	for _, backup := range status.Backups {
		m.KeepNames(backup.Name, backup.Claim)
	}
	m.Plan(&status.Plan)
	status.Message, status.Error = m.Text(status.Message), m.Text(status.Error)
	for i := range status.Conditions {
		status.Conditions[i].Message = m.Text(status.Conditions[i].Message)
	}
	for i := range status.Undelivered {
		status.Undelivered[i].Message = m.Text(status.Undelivered[i].Message)
	}
	if run := status.Run; run != nil {
		run.Shortfall = m.Text(run.Shortfall)
	}
	if run := status.Run; run != nil && run.Stop != nil {
		run.Stop.Cause = m.Text(run.Stop.Cause)
	}
	if run := status.Run; run != nil && run.Retreat != nil {
		run.Retreat.Cause = m.Text(run.Retreat.Cause)
	}
}

// Published records the texts of a stored status, so that a Blind mask does not hide what users have seen already.
func (m *Mask) Published(status *v1alpha1.RemediationStatus) {
	if m.published == nil {
		m.published = map[string]bool{}
	}
	// Converting a status cannot fail.
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(status)
	for _, text := range Leaves(fields) {
		m.published[text] = true
	}
}

// Texts returns a masked copy of sentences.
func (m *Mask) Texts(texts []string) []string { return each(texts, m.Text) }

func each(texts []string, change func(string) string) (changed []string) {
	for _, text := range texts {
		changed = append(changed, change(text))
	}
	return changed
}
