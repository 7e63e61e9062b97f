package cli

import (
	"cmp"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/mitchellh/go-wordwrap"

	"github.com/helm-remediator/helm-remediator/remediate"
)

func writeExplanationText(w io.Writer, e remediate.Explanation) error {
	var b strings.Builder
	var of string
	if e.Release != "" {
		of = " in release " + e.Release
	}
	switch {
	case len(e.Blockers) > 0:
		fmt.Fprintf(&b, "%s%s.\n", count(len(e.Blockers), "blocker"), of)
	case len(e.Stalls) > 0:
		fmt.Fprintf(&b, "No field is immutable%s, but the text gives %s.\n", of, count(len(e.Stalls), "other cause"))
	case len(e.LookAlikes) > 0:
		fmt.Fprintf(&b, "No blockers%s.\n", of)
	default:
		b.WriteString("No blockers: the text names no object that the API server refused, so it gives no reason to delete any.\n" +
			"If it only says that an upgrade failed, look for the error in the HelmRelease's Released condition.\n")
	}
	writeFindings(&b, e.Blockers, "cannot be updated", "none")
	writeFindings(&b, e.Stalls, "has stalled the release", "none")
	writeFindings(&b, e.LookAlikes, "was refused, but is not a blocker", "")
	if len(e.Blockers)+len(e.Stalls) > 0 {
		b.WriteString("\nThis is read from the text alone. `helm-remediator plan RELEASE` asks the cluster.\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// writeFindings says a cause once, for all the objects that share it.
func writeFindings(b *strings.Builder, findings []remediate.Finding, verdict, noRemedy string) {
	var causes []string
	shared := map[string][]remediate.Finding{}
	for _, f := range findings {
		if shared[f.Advice] == nil {
			causes = append(causes, f.Advice)
		}
		shared[f.Advice] = append(shared[f.Advice], f)
	}
	for _, cause := range causes {
		all := shared[cause]
		together := remediate.Finding{Advice: cause}
		for _, f := range all {
			together.Consent = append(together.Consent, f.Consent...)
		}
		together.Consent = slices.Compact(together.Consent)
		if len(all) == 1 {
			fmt.Fprintf(b, "\n%s %s\n", objectOf(all[0], noRemedy != "" && all[0].Remedy == "" && len(all[0].Fields) == 0), verdict)
			writeRow(b, "Fields", fieldsOf(all[0]))
		} else {
			fmt.Fprintf(b, "\nEach of %d objects %s, for the same reason\n", len(all), verdict)
		}
		writeRow(b, "Remedy", cmp.Or(string(all[0].Remedy), noRemedy))
		writeRow(b, "Advice", together.FullAdvice())
		if len(all) > 1 {
			for _, f := range all {
				writeRow(b, "Object", strings.TrimSuffix(objectOf(f, false)+": "+fieldsOf(f), ": "))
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

func writeRow(b *strings.Builder, label, text string) {
	const width, margin = 70, "\n          "
	if text != "" {
		fmt.Fprintf(b, "  %s: %s\n", label, strings.ReplaceAll(wordwrap.WrapString(text, width), "\n", margin))
	}
}
