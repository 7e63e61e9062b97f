package cli

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/mitchellh/go-wordwrap"

	"github.com/helm-remediator/helm-remediator/remediate"
)

func writeExplanation(s *screen, e remediate.Explanation) {
	var of string
	if e.Release != "" {
		of = " in release " + e.Release
	}
	switch {
	case len(e.Blockers) > 0:
		s.line(plain, "%s%s.", count(len(e.Blockers), "blocker"), of)
	case len(e.Stalls) > 0:
		s.line(plain, "No field is immutable%s. The stall has another cause.", of)
	case len(e.LookAlikes) > 0:
		s.line(plain, "No blockers%s.", of)
	default:
		s.line(plain, "No blockers: the text names no object that the API server refused, so it gives no reason to delete any.\n"+
			"If it only says that an upgrade failed, look for the error in the HelmRelease's Released condition.")
	}
	writeFindings(s, e.Blockers, "cannot be updated", "none")
	writeFindings(s, e.Stalls, "has stalled the release", "none that the text shows")
	writeFindings(s, e.LookAlikes, "was refused, but is not a blocker", "")
	const checkIt = "\nThis diagnosis comes from the text alone. To check it against the cluster, run: helm-remediator %s RELEASE"
	if len(e.Blockers) > 0 || slices.ContainsFunc(e.Stalls, func(f remediate.Finding) bool { return f.Remedy != "" }) {
		s.line(plain, checkIt, "plan")
	} else if len(e.Stalls) > 0 {
		s.line(plain, checkIt, "status")
	}
}

// writeFindings says a cause once, for all the objects that share it.
func writeFindings(s *screen, findings []remediate.Finding, verdict, noRemedy string) {
	for _, all := range groupBy(findings, func(f remediate.Finding) string { return f.Advice }) {
		together := remediate.Finding{Advice: all[0].Advice}
		for _, f := range all {
			together.Consent = append(together.Consent, f.Consent...)
		}
		together.Consent = slices.Compact(together.Consent)
		if len(all) == 1 {
			s.line(plain, "\n%s %s", objectOf(all[0], noRemedy != "" && all[0].Remedy == "" && len(all[0].Fields) == 0), verdict)
			writeRow(s, "Fields", fieldsOf(all[0]))
		} else {
			s.line(plain, "\nEach of %d objects %s, for the same reason", len(all), verdict)
		}
		writeRow(s, "Remedy", cmp.Or(string(all[0].Remedy), noRemedy))
		writeRow(s, "Advice", together.FullAdvice())
		if len(all) > 1 {
			for _, f := range all {
				writeRow(s, "Object", strings.TrimSuffix(objectOf(f, false)+": "+fieldsOf(f), ": "))
			}
		}
	}
}

func objectOf(f remediate.Finding, vague bool) string {
	if f.Kind == "" && f.Name == "" && vague {
		return "Something"
	}
	return strings.TrimSpace(cmp.Or(f.Kind, "An object") + " " + path.Join(f.Namespace, f.Name))
}

func fieldsOf(f remediate.Finding) string {
	fields := slices.Clone(f.Fields)
	for _, value := range f.Values {
		text := value.Field
		if value.Old != "" {
			text += " from " + value.Old
		}
		if value.New != "" {
			text += " to " + value.New
		}
		if i := slices.IndexFunc(fields, func(field string) bool { return field == value.Field || field == "spec" }); i >= 0 {
			fields[i] = text
		} else {
			fields = append(fields, text)
		}
	}
	return strings.Join(fields, ", ")
}

func writeRow(s *screen, label, text string) {
	const width, margin = 70, "\n          "
	if text != "" {
		s.line(plain, "  %s: %s", label, strings.ReplaceAll(wordwrap.WrapString(text, width), "\n", margin))
	}
}
