package cli

import (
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
	var output *format
	cmd := &cobra.Command{
		Use:   "explain [FILE]",
		Short: "Diagnose the text of an error, without connecting to a cluster",
		Long: `Explain reads an error from Helm, Flux, kubectl, Argo CD or Terraform, and says which objects block
the upgrade. For each object it names the remedy, or says what to change if no remedy fits.

It reads standard input when FILE is absent or "-", and exits 0 whether or not it finds a blocker.`,
		Example: `  helm upgrade shop ./chart 2>&1 | helm-remediator explain
  kubectl get helmrelease shop -o yaml | helm-remediator explain -o json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			text, err := readErrorText(cmd.InOrStdin(), args)
			if err != nil {
				return err
			}
			if strings.TrimSpace(text) == "" {
				cmd.PrintErrln("The input is empty. Helm and kubectl write errors to standard error: pipe them with 2>&1.")
			}
			if !strings.HasPrefix(text, "\xff\xfe") && !strings.HasPrefix(text, "\xfe\xff") && (!utf8.ValidString(text) || strings.Contains(text, "\x00")) {
				cmd.PrintErrln("The input is neither UTF-8 nor UTF-16 with a byte order mark, so parts of it may be missed. Save it as UTF-8.")
			}
			e := remediate.Explain(text)
			return output.print(cmd, explanationDocument{e.Release, documentsOf(e.Blockers), documentsOf(e.Stalls)}, nil, func(s *screen) { writeExplanation(s, e) })
		},
	}
	output = bindFormat(cmd)
	return cmd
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

// notText lists the kinds of file in which people pass errors around. To answer "no blocker" for one would mislead.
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

type explanationDocument struct {
	Release  string            `json:"release,omitempty"`
	Blockers []findingDocument `json:"blockers"`
	Stalls   []findingDocument `json:"stalls,omitempty"`
}
