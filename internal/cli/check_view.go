package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/check"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// checkView is the answer of the check command.
type checkView []*check.Report

const verdictError = "Error"

const notFollowed = "Flux Kustomizations whose paths were not followed, and need a check of their own"

// bySeverity lists the verdicts from the worst to the best. The worst one decides the exit code.
var bySeverity = []string{verdictError, verdictBlocked, verdictRepairable, verdictClear}

func verdictOn(r *check.Report) string {
	if r.Err != nil {
		return verdictError
	}
	return verdictOf(&r.Plan)
}

func severity(a, b *check.Report) int {
	return slices.Index(bySeverity, verdictOn(a)) - slices.Index(bySeverity, verdictOn(b))
}

func (v checkView) verdict() string { return verdictOn(slices.MinFunc(v, severity)) }

func (v checkView) exit() error {
	return map[string]error{verdictError: exitError, verdictBlocked: exitBlocked, verdictRepairable: exitRepairable}[v.verdict()]
}

func (v checkView) write(s *screen, output format, unread []string) {
	if output == formatMarkdown {
		v.writeMarkdown(s)
		if len(unread) > 0 {
			s.line(plain, "\n%s: %d.", notFollowed, len(unread))
		}
		return
	}
	for _, r := range v.notable() {
		writeReport(s, r)
		s.write("\n")
	}
	s.line(bold, "%s", v.summary())
	s.list(yellow, notFollowed, unread)
}

// notable leaves out the releases of which there is nothing to say, and puts the worst first.
func (v checkView) notable() checkView {
	return slices.SortedStableFunc(slices.Values(slices.DeleteFunc(slices.Clone(v), func(r *check.Report) bool {
		return r.Unchanged && len(r.Plan.Notes) == 0
	})), severity)
}

func outcomeOf(r *check.Report) string {
	switch verdict := verdictOn(r); {
	case verdict == verdictError:
		return "not checked"
	case len(r.Plan.Summary.Deletions) > 0:
		return "would lose data"
	case r.Unchanged:
		return "unchanged"
	default:
		return strings.ToLower(verdict)
	}
}

func (v checkView) summary() string {
	counts := map[string]int{}
	for _, r := range v {
		counts[outcomeOf(r)]++
	}
	var parts []string
	for _, outcome := range []string{"not checked", "would lose data", "blocked", "repairable", "clear", "unchanged"} {
		if counts[outcome] > 0 {
			parts = append(parts, fmt.Sprint(counts[outcome], " ", outcome))
		}
	}
	return count(len(v), "release") + ": " + strings.Join(parts, ", ") + "."
}

func writeReport(s *screen, r *check.Report) {
	name := "HelmRelease " + r.Key.String()
	if r.New {
		name += ", which is new"
	}
	if r.Chart != "" {
		name += " (" + r.Chart + ")"
	}
	s.item(bold, "", name+": "+outcomeOf(r))
	if r.Err != nil {
		s.item(red, "  ", r.Err.Error())
	}
	plan := r.Plan.Summary
	plan.Steps = nil
	writePlan(s, &plan, false)
	writeNotesAndPins(s, &r.Plan)
	if r.Err != nil || len(plan.Blockers) == 0 || plan.Blocked() {
		return
	}
	if r.Start.Reason == policy.None {
		s.heading("The upgrade would fail, and be repaired without asking: %s allows it.", r.Start.Consent)
		return
	}
	s.heading("The upgrade would fail, and the repair would wait: %s.", r.Start.Message)
	if plan.PlanID != "" && r.Start.Reason != policy.AbortMark {
		s.line(bold, "To approve it in the same commit, on the HelmRelease")
		writeApproval(s, plan.PlanID)
	}
}

// maxComment is a little less than the longest comment that GitHub accepts.
const maxComment = 60_000

// writeMarkdown puts all that comes from a chart or a cluster into a code block, where it stays text.
func (v checkView) writeMarkdown(s *screen) {
	s.write("### " + programName + "\n\n" + v.summary() + "\n")
	written, notable := 0, v.notable()
	for i, r := range notable {
		var text strings.Builder
		writeReport(newScreen(&text), r)
		body, fence := cut(text.String(), maxComment/4), "```"
		for strings.Contains(body, fence) {
			fence += fence
		}
		written += len(body) + 2*len(fence) + 10
		if written > maxComment {
			s.write("\n" + count(len(notable)-i, "more release") + " did not fit here.\n")
			return
		}
		s.write("\n" + fence + "text\n" + strings.TrimSpace(body) + "\n" + fence + "\n")
	}
}

type checkDocument struct {
	Verdict     string           `json:"verdict"`
	Releases    []reportDocument `json:"releases"`
	NotFollowed []string         `json:"notFollowed"`
}

type reportDocument struct {
	planDocument
	Chart     string `json:"chart"`
	New       bool   `json:"new"`
	Unchanged bool   `json:"unchanged"`
	// Consent is the annotation by which the repair would start.
	Consent string `json:"consent"`
	Waits   string `json:"waits"`
	Error   string `json:"error"`
}

func (v checkView) document(unread []string) checkDocument {
	all := checkDocument{Verdict: v.verdict(), NotFollowed: orEmpty(unread)}
	for _, r := range v {
		one := reportDocument{planDocument: documentOf(r.Key, &r.Plan), Chart: r.Chart, New: r.New, Unchanged: r.Unchanged}
		one.Verdict = verdictOn(r)
		switch {
		case r.Err != nil:
			one.Error = r.Err.Error()
		case r.Start.Reason == policy.None:
			one.Consent = r.Start.Consent
		case !r.Plan.Summary.Blocked():
			one.Waits = r.Start.Message
		}
		all.Releases = append(all.Releases, one)
	}
	return all
}

func (v checkView) writeRender(w io.Writer) error {
	s := newScreen(w)
	for _, r := range v {
		if r.Err != nil && r.Objects == nil {
			return fmt.Errorf("HelmRelease %s: %w", r.Key, r.Err)
		}
		for _, obj := range r.Objects {
			text, err := yaml.Marshal(obj.Object)
			s.err = cmp.Or(s.err, err)
			s.write("---\n" + string(text))
		}
	}
	return s.err
}
