package cli

import (
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/cause"
	"github.com/helm-remediator/helm-remediator/internal/flux"
)

// lines writes commands so that they reach the same cluster as this one has.
func (h hints) lines(commands []cause.Command) []string {
	lines := []string{}
	for _, c := range commands {
		if c.Program == v1alpha1.Component {
			c.Program = h.program
		}
		lines = append(lines, c.Line(h.flags...))
	}
	return lines
}

// writeDiagnosis puts the likeliest cause first, with all that is to be done about it. The others follow Flux's own words.
func (h hints) writeDiagnosis(s *screen, hr *helmv2.HelmRelease, d *cause.Diagnosis) {
	if d == nil || len(d.Causes) == 0 {
		return
	}
	s.heading("Diagnosis")
	h.writeCause(s, d.Causes[0])
	for _, risk := range d.Risks {
		s.field(red, "Warning", risk)
	}
	if len(d.Retry) > 0 {
		s.field(plain, "Then", "If the release is still stalled once every cause is removed, have Flux try again:")
		writeCommands(s, "", h.lines(d.Retry))
	}
	for _, other := range d.Causes[1:] {
		s.heading("Also")
		h.writeCause(s, other)
	}
	s.list(yellow, "Could not look at", d.Unseen)
	if failed := flux.FailedCondition(hr); failed != nil {
		s.heading("What Flux says")
		s.field(plain, "Error", cut(failed.Message, 600))
	}
}

func (h hints) writeCause(s *screen, c cause.Cause) {
	s.field(plain, "Waits on", describeUnits(c.Through, 6))
	s.field(red, "Cause", c.Message)
	if c.Owner.Name != "" && !strings.Contains(c.Message, c.Owner.String()) {
		s.field(plain, "Holds up", c.Owner.String())
	}
	s.field(plain, "Evidence", strings.Join(c.Evidence, "\n"))
	s.field(plain, "Detail", c.Detail)
	s.field(yellow, "Advice", c.Advice)
	writeCommands(s, "Next:", h.lines(c.Commands))
}

func writeCommands(s *screen, label string, lines []string) {
	for _, line := range lines {
		s.line(plain, "  %-10s%s", label, line)
		label = ""
	}
}

// writeConditions writes those of Flux's conditions that the state and the error leave out.
func writeConditions(s *screen, hr *helmv2.HelmRelease) {
	if !cause.IsDue(hr) {
		return
	}
	var lines, said []string
	if failed := flux.FailedCondition(hr); failed != nil {
		said = append(said, failed.Message)
	}
	for _, kind := range []string{meta.StalledCondition, helmv2.RemediatedCondition, helmv2.TestSuccessCondition, meta.ReadyCondition} {
		c := conditions.Get(hr, kind)
		if c == nil || slices.Contains(said, c.Message) || isGood(c) {
			continue
		}
		reason := c.Reason
		if kind == meta.StalledCondition {
			reason = "Stalled, " + reason
		}
		lines, said = append(lines, reason+": "+cut(oneLine(c.Message), 200)), append(said, c.Message)
	}
	s.field(plain, "Flux", strings.Join(lines, "\n"))
}

func isGood(c *metav1.Condition) bool {
	return c.Status == metav1.ConditionTrue && (c.Type == meta.ReadyCondition || c.Type == helmv2.TestSuccessCondition)
}

// gistOf returns the likeliest cause in one sentence, or "" if Flux's error says more.
func gistOf(d *cause.Diagnosis) string {
	if d == nil || len(d.Causes) == 0 {
		return ""
	}
	switch c := d.Causes[0]; {
	case len(c.Through) > 0 && c.Reason != cause.Waiting:
		return "Waits on " + c.Through[len(c.Through)-1].String() + ". " + c.Message
	case c.Object.Kind == helmv2.HelmReleaseKind && slices.Contains([]cause.Reason{cause.Unknown, cause.RenderFailed, cause.SourceNotReady}, c.Reason):
		return ""
	default:
		return c.Message
	}
}

type causeDocument struct {
	cause.Cause
	Commands []string `json:"commands"`
}

// diagnosisDocument has every key, even for a release that is Ready.
type diagnosisDocument struct {
	Causes []causeDocument `json:"causes"`
	Retry  []string        `json:"retry"`
	Risks  []string        `json:"risks"`
	Unseen []string        `json:"unseen"`
}

func (h hints) diagnosisDocument(d *cause.Diagnosis) diagnosisDocument {
	if d == nil {
		d = &cause.Diagnosis{}
	}
	doc := diagnosisDocument{Causes: []causeDocument{}, Retry: h.lines(d.Retry), Risks: orEmpty(d.Risks), Unseen: orEmpty(d.Unseen)}
	for _, c := range d.Causes {
		doc.Causes = append(doc.Causes, causeDocument{c, h.lines(c.Commands)})
	}
	return doc
}

// conditionDocument has no message, since that may quote a Secret.
type conditionDocument struct {
	Type   string                 `json:"type"`
	Status metav1.ConditionStatus `json:"status"`
	Reason string                 `json:"reason"`
}

func conditionsOf(hr *helmv2.HelmRelease) []conditionDocument {
	all := []conditionDocument{}
	if hr != nil {
		for _, c := range hr.Status.Conditions {
			all = append(all, conditionDocument{c.Type, c.Status, c.Reason})
		}
	}
	return all
}
