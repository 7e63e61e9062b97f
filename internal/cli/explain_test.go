package cli

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/internal/message"
)

const (
	headlessError  = `Service "web" is invalid: spec.clusterIPs[0]: Invalid value: ["None"]: may not change once set`
	lookAlikeError = `PersistentVolumeClaim in version "v1" cannot be handled as a PersistentVolumeClaim: quantities must match`
)

func explainWith(stdin string, args ...string) (string, error) {
	var out strings.Builder
	cmd := newExplainCommand()
	cmd.SilenceUsage = true
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&out)
	cmd.SetErr(io.Discard)
	cmd.SetArgs(append([]string{}, args...))
	err := cmd.Execute()
	return out.String(), err
}

func TestExplainReadsAFileOrStandardInput(t *testing.T) {
	g := NewWithT(t)
	file := filepath.Join(t.TempDir(), "error.txt")
	g.Expect(os.WriteFile(file, []byte(headlessError), 0o600)).To(Succeed())
	want := HavePrefix("1 blocker.\n\nService web cannot be updated\n  Fields: spec.clusterIPs[0] to None\n  Remedy: recreate-service\n  Advice: ")
	g.Expect(explainWith(headlessError)).To(want)
	g.Expect(explainWith(headlessError, "-")).To(want)
	g.Expect(explainWith("", file)).To(want)
}

func TestExplainSaysWhyThereIsNoBlocker(t *testing.T) {
	g := NewWithT(t)
	g.Expect(explainWith(lookAlikeError)).To(MatchRegexp(`(?s)^No blockers.*is not a blocker.*would\s+not\s+help`))
	g.Expect(explainWith("timed out")).To(HavePrefix("No blockers: the text names no object"))
}

func TestExplainSaysACauseOnce(t *testing.T) {
	text := "Helm upgrade failed for release shop/app with chart app@2.0.0: "
	for _, name := range []string{"a", "b", "c"} {
		text += `failed to replace object: Service "` + name + `" is invalid: spec.clusterIP: Invalid value: "": field is immutable && `
	}
	text += `PersistentVolumeClaim "d" is invalid: spec: Forbidden: spec is immutable after creation` + "\n- \"StorageClassName\": \"slow\",\n+ \"StorageClassName\": \"quick\","
	out, err := explainWith(text)
	g := NewWithT(t)
	g.Expect(out, err).To(MatchRegexp(`(?s)^4 blockers in release shop/app.*3 objects.*Remedy: none\s+Advice: The request blanks.*Service c: spec.clusterIP to "".*` +
		`spec.storageClassName from slow to quick`))
	g.Expect(strings.Count(out, "The request blanks")).To(Equal(1))
	g.Expect(out).NotTo(ContainSubstring("recreate-service"))
}

func TestExplainJSON(t *testing.T) {
	g := NewWithT(t)
	g.Expect(explainWith("", "-o", "json")).To(MatchJSON(`{"blockers": []}`))
	g.Expect(explainWith(lookAlikeError, "-o", "json")).To(MatchJSON(`{"blockers": []}`))

	out, err := explainWith(`admission webhook "w" denied the request: it is immutable`, "-o", "json")
	g.Expect(err).NotTo(HaveOccurred())
	var got map[string][]map[string]any
	g.Expect(json.Unmarshal([]byte(out), &got)).To(Succeed())
	g.Expect(got["blockers"]).To(ConsistOf(And(
		HaveLen(5), HaveKeyWithValue("kind", ""), HaveKeyWithValue("name", ""), HaveKeyWithValue("fields", []any{}),
		HaveKeyWithValue("remedy", ""), HaveKeyWithValue("advice", ContainSubstring("Paste the whole error")),
	)))
}

func TestExplainRefusesBadInput(t *testing.T) {
	for want, c := range map[string]struct {
		stdin string
		args  []string
	}{
		"the limit is 4 MiB":     {stdin: strings.Repeat("a", message.MaxSize+1)},
		"compressed with gzip":   {stdin: "\x1f\x8b\x08"},
		"use text, json or yaml": {args: []string{"-o", "wide"}},
		"absent.txt":             {args: []string{filepath.Join(t.TempDir(), "absent.txt")}},
		"is a directory":         {args: []string{t.TempDir()}},
	} {
		out, err := explainWith(c.stdin, c.args...)
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(want)))
		NewWithT(t).Expect(out).To(BeEmpty())
	}
}

func TestExplainWarnsOfEmptyInput(t *testing.T) {
	var warnings strings.Builder
	cmd := newExplainCommand()
	cmd.SetIn(strings.NewReader("\n"))
	cmd.SetOut(io.Discard)
	cmd.SetErr(&warnings)
	cmd.SetArgs([]string{})
	g := NewWithT(t)
	g.Expect(cmd.Execute()).To(Succeed())
	g.Expect(warnings.String()).To(ContainSubstring("2>&1"))
}
