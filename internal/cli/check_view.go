package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/check"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// checkView is the answer of the check command.
type checkView struct {
	*check.Outcome
	// isCommit is set for --checkout, whose verdict covers what was not followed too.
	isCommit, failOnOutage bool
}

const verdictError = "Error"

// bySeverity lists the verdicts from the worst to the best. The worst one decides the exit code.
var bySeverity = []string{verdictError, verdictBlocked, verdictRepairable, verdictClear}

func (v checkView) verdictOn(r *check.Report) string {
	switch verdict := verdictOf(&r.Plan); {
	case r.Err != nil:
		return verdictError
	case verdict == verdictBlocked || v.failOnOutage && r.Start.LeavesOutage(&r.Plan):
		return verdictBlocked
	case len(r.Plan.Unchecked) > 0:
		return verdictError
	default:
		return verdict
	}
}

func (v checkView) severity(a, b *check.Report) int {
	return slices.Index(bySeverity, v.verdictOn(a)) - slices.Index(bySeverity, v.verdictOn(b))
}

func (v checkView) verdict() string {
	worst := v.verdictOn(slices.MinFunc(v.Reports, v.severity))
	if v.isCommit && len(v.NotFollowed) > 0 && worst != verdictBlocked {
		return verdictError
	}
	return worst
}

func (v checkView) exit() error {
	return map[string]error{verdictError: exitError, verdictBlocked: exitBlocked, verdictRepairable: exitRepairable}[v.verdict()]
}

func (v checkView) write(s *screen, output format) {
	if output == formatMarkdown {
		v.writeMarkdown(s)
		return
	}
	for _, r := range v.notable() {
		v.writeReport(s, r)
		s.write("\n")
	}
	s.line(bold, "%s", v.summary())
	v.writeNotFollowed(s)
}

func (v checkView) writeNotFollowed(s *screen) {
	if v.isCommit {
		s.list(red, "Not followed, so the commit does not count as clear", v.NotFollowed)
	} else {
		s.list(yellow, "Flux Kustomizations whose paths were not followed. To follow them, use --checkout", v.NotFollowed)
	}
}

// notable leaves out the units of which there is nothing to say, and puts the worst first.
func (v checkView) notable() []*check.Report {
	return slices.SortedStableFunc(slices.Values(slices.DeleteFunc(slices.Clone(v.Reports), func(r *check.Report) bool {
		return r.Unchanged && len(r.Plan.Notes) == 0 && v.verdictOn(r) == verdictClear
	})), v.severity)
}

// outcomes are the words for what happens to a unit, from the worst to the best.
var outcomes = []string{"not checked", "would lose data", "blocked", "would cause an outage", "repairable", "removed", "clear", "unchanged"}

func (v checkView) outcomeOf(r *check.Report) string {
	switch verdict := v.verdictOn(r); {
	case verdict == verdictError:
		return "not checked"
	case len(r.Plan.Summary.Deletions) > 0:
		return "would lose data"
	case !r.Plan.Summary.Blocked() && r.Start.LeavesOutage(&r.Plan):
		return "would cause an outage"
	case verdict == verdictClear && r.Unchanged:
		return "unchanged"
	case verdict == verdictClear && r.Removed:
		return "removed"
	default:
		return strings.ToLower(verdict)
	}
}

func (v checkView) summary() string {
	var sentences []string
	for _, noun := range []string{"Kustomization", "release"} {
		counts, total := map[string]int{}, 0
		for _, r := range v.Reports {
			if (r.Unit.Kind == input.Releases) == (noun == "release") {
				counts[v.outcomeOf(r)]++
				total++
			}
		}
		var parts []string
		for _, outcome := range outcomes {
			if counts[outcome] > 0 {
				parts = append(parts, fmt.Sprint(counts[outcome], " ", outcome))
			}
		}
		if total > 0 {
			sentences = append(sentences, count(total, noun)+": "+strings.Join(parts, ", ")+".")
		}
	}
	return strings.Join(sentences, " ")
}

func (v checkView) writeReport(s *screen, r *check.Report) {
	name, outcome := r.Unit.String(), v.outcomeOf(r)
	if r.New {
		name += ", which is new"
	} else if r.Removed && outcome != "removed" {
		name += ", which would be removed"
	}
	if r.Chart != "" {
		name += " (" + r.Chart + ")"
	}
	s.item(bold, "", name+": "+outcome)
	if r.Err != nil {
		s.item(red, "  ", r.Err.Error())
	}
	plan := r.Plan.Summary
	plan.Steps = nil
	if r.Removed || r.Unit.Kind != input.Releases {
		s.list(red, "Data at stake", plan.Deletions)
		plan.Deletions = nil
	}
	writePlan(s, &plan, false)
	s.list(yellow, "Flux would delete", r.Pruned)
	writeNotesAndPins(s, &r.Plan)
	if r.Err != nil || len(plan.Blockers) == 0 || r.Plan.Summary.Blocked() {
		return
	}
	s.heading("%s", r.Start.Forecast())
	// A plan that starts the application empty must be approved by somebody who has read that.
	if plan.PlanID != "" && !plan.StartsEmpty && r.Start.Reason != policy.None && r.Start.Reason != policy.AbortMark {
		s.line(bold, "To approve it in the same commit, on the HelmRelease")
		writeApproval(s, plan.PlanID)
	}
}

// maxComment is a little less than the longest comment that GitHub accepts.
const maxComment = 60_000

// writeMarkdown puts all that comes from a chart or a cluster into a code block, where it stays text.
func (v checkView) writeMarkdown(s *screen) {
	s.write("### " + programName + "\n\n" + v.summary() + "\n")
	written := 0
	block := func(write func(*screen)) bool {
		var text strings.Builder
		write(newScreen(&text))
		body, fence := cut(text.String(), maxComment/4), "```"
		for strings.Contains(body, fence) {
			fence += fence
		}
		if written += len(body) + 2*len(fence) + 10; written <= maxComment {
			s.write("\n" + fence + "text\n" + strings.TrimSpace(body) + "\n" + fence + "\n")
		}
		return written <= maxComment
	}
	if len(v.NotFollowed) > 0 {
		block(v.writeNotFollowed)
	}
	notable := v.notable()
	for i, r := range notable {
		if !block(func(s *screen) { v.writeReport(s, r) }) {
			s.write("\n" + count(len(notable)-i, "more report") + " did not fit here.\n")
			return
		}
	}
}

func (v checkView) writeRender(w io.Writer) error {
	s := newScreen(w)
	for _, r := range v.Reports {
		if r.Err != nil && r.Objects == nil {
			s.err = cmp.Or(s.err, fmt.Errorf("%s: %w", r.Unit, r.Err))
		}
	}
	for _, r := range v.Reports {
		for _, obj := range r.Objects {
			text, err := yaml.Marshal(obj.Object)
			s.err = cmp.Or(s.err, err)
			s.write("---\n")
			if v.isCommit {
				s.line(plain, "# %s", r.Unit)
			}
			s.write(string(text))
		}
	}
	return s.err
}
