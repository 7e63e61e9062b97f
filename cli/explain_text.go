package cli

import (
	"cmp"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/mitchellh/go-wordwrap"

	"github.com/helm-remediator/helm-remediator/remediate"
)

func writeExplanationText(w io.Writer, e remediate.Explanation) error {
	var b strings.Builder
	switch n := len(e.Blockers); {
	case n == 1:
		b.WriteString("1 blocker.\n")
	case n > 1:
		fmt.Fprintf(&b, "%d blockers.\n", n)
	case len(e.LookAlikes) > 0:
		b.WriteString("No blockers.\n")
	default:
		b.WriteString("No blockers: the text names no object that the API server refused, so it gives no reason to delete any.\n" +
			"If it only says that an upgrade failed, look for the error in the HelmRelease's Released condition.\n")
	}
	for _, f := range e.Blockers {
		writeFinding(&b, f, "cannot be updated", cmp.Or(string(f.Remedy), "none"))
	}
	for _, f := range e.LookAlikes {
		writeFinding(&b, f, "was refused, but is not a blocker", "")
	}
	if len(e.Blockers) > 0 {
		b.WriteString("\nThis is read from the text alone. `helm-remediator plan RELEASE` asks the cluster.\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func writeFinding(b *strings.Builder, f remediate.Finding, verdict, remedy string) {
	object := cmp.Or(f.Kind, "An object")
	if f.Name != "" {
		object += " " + path.Join(f.Namespace, f.Name)
	}
	fmt.Fprintf(b, "\n%s %s\n", object, verdict)
	for _, row := range [][2]string{{"Fields", strings.Join(f.Fields, ", ")}, {"Remedy", remedy}, {"Advice", f.Advice}} {
		if row[1] != "" {
			const width, margin = 70, "\n          "
			fmt.Fprintf(b, "  %s: %s\n", row[0], strings.ReplaceAll(wordwrap.WrapString(row[1], width), "\n", margin))
		}
	}
}
