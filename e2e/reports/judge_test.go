//go:build e2e

package reports

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// An answer is what status must and must not say. Each field is a regular expression that ignores case.
type answer struct{ object, cause, cure, wrong string }

type verdict string

const (
	right      verdict = "right"
	unknown    verdict = "unknown"
	wrong      verdict = "wrong"
	missing    verdict = "missing"     // The answer is incomplete, and does not admit it.
	notRebuilt verdict = "not rebuilt" // The test ended before status ran.

	firstScreen = 30

	// No case is cured by removing the release, or by replacing its objects with force.
	alwaysWrong = `helm (uninstall|delete)|delete (helmrelease|hr|namespace|ns)\b|\bforce: true`
	admission   = `(do|does) not know|don't know|(cause|reason) is (unknown|not known)|unknown (cause|reason)|cause: unknown|` +
		`no known cause|no cause (was |is )?found|(cannot|could not) (tell|find (the|a) cause)`
	negation    = `\b(not|never|cannot|no use|instead of|rather than)\b|n't`
	sentenceEnd = `[.;]\s|\n\s*\n`
)

func pattern(expression string) *regexp.Regexp { return regexp.MustCompile("(?i)" + expression) }

func unwrapped(text string) string { return strings.Join(strings.Fields(text), " ") }

// judge gives its verdict on the first screen of the output, and the reason for it.
func (a answer) judge(output string) (verdict, string) {
	lines := strings.Split(output, "\n")
	screen := strings.Join(lines[:min(len(lines), firstScreen)], "\n")
	advice := pattern(a.wrong + "|" + alwaysWrong)
	for _, sentence := range pattern(sentenceEnd).Split(screen, -1) {
		// A sentence that warns against the wrong advice does not give it.
		if s := unwrapped(sentence); advice.MatchString(s) && !pattern(negation).MatchString(advice.ReplaceAllString(s, " ")) {
			return wrong, fmt.Sprintf("it says %q", s)
		}
	}
	screen = unwrapped(screen)
	var lacks []string
	for _, part := range [][2]string{{"object", a.object}, {"cause", a.cause}, {"cure", a.cure}} {
		if !pattern(part[1]).MatchString(screen) {
			lacks = append(lacks, "the "+part[0])
		}
	}
	if len(lacks) == 0 {
		return right, ""
	}
	reason := "it lacks " + strings.Join(lacks, " and ")
	if pattern(admission).MatchString(screen) {
		return unknown, reason
	}
	return missing, reason
}

func TestJudge(t *testing.T) {
	a := answer{object: `\bweb\b`, cause: `anti-affinity`, cure: `use Recreate`, wrong: moreTime + "|" + deletingIsUseless}
	const good = "Deployment web has an anti-affinity, so use\n  Recreate. "
	for output, want := range map[string]verdict{
		good: right,
		good + "A longer timeout would not help.":    right,
		good + "Or raise the\n  timeout.":            wrong,
		good + "Deleting them would not help.":       wrong,
		"We do not know why web is not ready.":       unknown,
		"We do not know why. Run helm uninstall.":    wrong,
		"Look at the pods of web.":                   missing,
		strings.Repeat("line\n", firstScreen) + good: missing,
	} {
		if got, reason := a.judge(output); got != want {
			t.Errorf("%q is %s (%s), want %s", output, got, reason, want)
		}
	}
	for _, r := range reports {
		if got, _ := r.judge("Flux says: " + r.shows); got == right {
			t.Errorf("%s accepts an echo of its symptom", r.ref)
		}
	}
}
