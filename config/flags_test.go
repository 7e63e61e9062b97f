package config

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/cli"
)

// help has the program parse its arguments, without running the command.
func help(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	code := cli.Run(slices.Concat([]string{"helm-remediator"}, args, []string{"--help"}), strings.NewReader(""), &out, &out)
	NewWithT(t).Expect(code).To(BeZero(), out.String())
	return out.String()
}

func TestManualListsEveryFlagWithItsDefault(t *testing.T) {
	defaults := func(pattern, text string) map[string]string {
		found := map[string]string{}
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found[match[1]] = strings.Trim(match[2], "`\"[] ")
		}
		return found
	}
	g := NewWithT(t)
	program := defaults(`(?m)^ +(--[a-z-]+) .*?(?:\(default (.*)\))?$`, help(t, "controller"))
	g.Expect(program).To(HaveKey("--mover-image"))
	g.Expect(defaults("(?m)^\\| `(--[a-z-]+)` \\|([^|]*)\\|", read(t, "../docs/operating.md"))).To(BeComparableTo(program))
}
