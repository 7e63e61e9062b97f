package cli

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// format is the value of --output.
type format string

const (
	formatText     format = "text"
	formatJSON     format = "json"
	formatYAML     format = "yaml"
	formatMarkdown format = "markdown"
)

func bindFormat(cmd *cobra.Command, more ...format) *format {
	f := &formatFlag{format: formatText}
	for _, one := range append([]format{formatText, formatJSON, formatYAML}, more...) {
		f.valid = append(f.valid, string(one))
	}
	cmd.Flags().VarP(f, "output", "o", "the output format: "+f.choices())
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(f.valid, cobra.ShellCompDirectiveNoFileComp)))
	return &f.format
}

type formatFlag struct {
	format
	valid []string
}

func (f *formatFlag) String() string { return string(f.format) }
func (f *formatFlag) Type() string   { return "format" }

func (f *formatFlag) choices() string {
	last := len(f.valid) - 1
	return strings.Join(f.valid[:last], ", ") + " or " + f.valid[last]
}

func (f *formatFlag) Set(value string) error {
	if !slices.Contains(f.valid, value) {
		return errors.New("use " + f.choices())
	}
	f.format = format(value)
	return nil
}

// encode writes a value as JSON or YAML, and nothing in text format.
func (f *format) encode(w io.Writer, value any) error {
	switch *f {
	case formatJSON:
		encoder := json.NewEncoder(w)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	case formatYAML:
		text, err := yaml.Marshal(value)
		if err == nil {
			_, err = w.Write(text)
		}
		return err
	}
	return nil
}

// screen returns where text goes while a command works. With JSON or YAML on standard output, that is standard error.
func (f *format) screen(cmd *cobra.Command) *screen {
	if *f == formatText {
		return newScreen(cmd.OutOrStdout())
	}
	return newScreen(cmd.ErrOrStderr())
}

// print writes a command's answer as a document, or else as text with its warnings on standard error.
func (f *format) print(cmd *cobra.Command, document any, warnings []string, write func(*screen)) error {
	if *f == formatJSON || *f == formatYAML {
		return f.encode(cmd.OutOrStdout(), document)
	}
	s := newScreen(cmd.OutOrStdout())
	write(s)
	for _, warning := range warnings {
		cmd.PrintErrln("warning:", printable(warning))
	}
	return s.err
}

// withKind restores what the typed client drops.
func withKind(rem *v1alpha1.Remediation) *v1alpha1.Remediation {
	rem = rem.DeepCopy()
	rem.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("Remediation"))
	rem.ManagedFields = nil
	return rem
}

// orEmpty makes an absent list encode as [], not null.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }
