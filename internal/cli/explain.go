package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/remediate"
)

func newExplainCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:   "explain [FILE]",
		Short: "Diagnose pasted error text, with no cluster",
		Long: `Explain reads an error from Helm, Flux, kubectl, Argo CD or Terraform, and says which objects are in
the way, which remedy fits each, and what to change where none does.

It reads standard input when FILE is absent or "-", and exits 0 whether or not it finds a blocker.`,
		Example: `  helm upgrade shop ./chart 2>&1 | helm-remediator explain
  kubectl get helmrelease shop -o yaml | helm-remediator explain -o json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			write, ok := explanationWriters[output]
			if !ok {
				return fmt.Errorf("unknown output format %q: use text or json", output)
			}
			text, err := readErrorText(cmd.InOrStdin(), args)
			if err != nil {
				return err
			}
			if strings.TrimSpace(text) == "" {
				cmd.PrintErrln("The input is empty. Helm and kubectl write errors to standard error: pipe them with 2>&1.")
			}
			if !strings.HasPrefix(text, "\xff\xfe") && !strings.HasPrefix(text, "\xfe\xff") && (!utf8.ValidString(text) || strings.Contains(text, "\x00")) {
				cmd.PrintErrln("The input is not UTF-8, or UTF-16 with a byte order mark, so parts of it may be missed. Save it as UTF-8.")
			}
			return write(cmd.OutOrStdout(), remediate.Explain(text))
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "text", "output format: text or json")
	return cmd
}

var explanationWriters = map[string]func(io.Writer, remediate.Explanation) error{
	"text": writeExplanationText,
	"json": writeExplanationJSON,
}

func readErrorText(in io.Reader, args []string) (string, error) {
	source := "standard input"
	if len(args) == 1 && args[0] != "-" {
		file, err := os.Open(args[0])
		if err != nil {
			return "", err
		}
		defer func() { _ = file.Close() }()
		in, source = file, args[0]
	}
	data, err := io.ReadAll(io.LimitReader(in, message.MaxSize+1))
	if err != nil {
		return "", fmt.Errorf("reading %s: %w", source, err)
	}
	if len(data) > message.MaxSize {
		return "", fmt.Errorf("%s is too large: the limit is %d MiB, so pass only the part with the error", source, message.MaxSize>>20)
	}
	text := string(data)
	for _, file := range notText {
		if strings.HasPrefix(text, file.magic) {
			return "", fmt.Errorf("%s is %s: pass the error as text", source, file.what)
		}
	}
	return text, nil
}

// notText has the files in which errors get passed around, and for which "no blocker" would mislead.
var notText = []struct{ magic, what string }{
	{"\x1f\x8b", "compressed with gzip"},
	{"PK\x03\x04", "a zip archive"},
	{"\x89PNG", "an image"},
	{"\xff\xd8\xff", "an image"},
	{"%PDF-", "a PDF"},
}

type findingDocument struct {
	Kind    string            `json:"kind"`
	Name    string            `json:"name"`
	Fields  []string          `json:"fields"`
	Changes []v1alpha1.Change `json:"changes,omitempty"`
	Remedy  v1alpha1.Remedy   `json:"remedy"`
	Advice  string            `json:"advice"`
}

func documentsOf(findings []remediate.Finding) []findingDocument {
	all := make([]findingDocument, len(findings))
	for i, f := range findings {
		all[i] = findingDocument{Kind: f.Kind, Name: f.Name, Fields: orEmpty(f.Fields), Remedy: f.Remedy, Advice: f.FullAdvice()}
		for _, value := range f.Values {
			all[i].Changes = append(all[i].Changes, v1alpha1.Change(value))
		}
	}
	return all
}

func writeExplanationJSON(w io.Writer, e remediate.Explanation) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(struct {
		Release  string            `json:"release,omitempty"`
		Blockers []findingDocument `json:"blockers"`
		Stalls   []findingDocument `json:"stalls,omitempty"`
	}{e.Release, documentsOf(e.Blockers), documentsOf(e.Stalls)})
}
