package config

import (
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/internal/cli"
)

// help has the program parse its arguments, without running the command.
func help(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	code := cli.Run(slices.Concat([]string{"helm-remediator"}, args, []string{"--help"}), strings.NewReader(""), &out, &out)
	NewWithT(t).Expect(code).To(BeZero(), out.String())
	return out.String()
}

var update = flag.Bool("update", false, "rewrite docs/flags.md")

const (
	rewrite = "go test ./config -run TestFlagReference -update"
	preface = "# Flags\n\nThis page is generated from `--help`, by `" + rewrite + "`.\n" +
		"A flag that several commands share is described only once. [Operating](operating.md#flags) says how to set the controller's flags.\n"
)

var (
	commandLists = regexp.MustCompile(`(?m)^.*Commands.*:\n((?:  .*\n)+)`)
	flagList     = regexp.MustCompile(`(?m)^Flags:\n((?:  .*\n)+)`)
	flagLine     = regexp.MustCompile(`^ +((?:-\w, )?(--[\w-]+)(?: \S+)?)  +(.*?)(?: \(default ([^:]\S*)\))?\n$`)
)

// describeFlags writes the flags of a command and of those below it. seen says under which command each row is written.
func describeFlags(t *testing.T, page *strings.Builder, seen map[string]string, command ...string) {
	t.Helper()
	g, text := NewWithT(t), help(t, command...)
	var rows []string
	title, shared := strings.Join(command, " "), map[string][]string{}
	for line := range strings.Lines(flagList.FindStringSubmatch(text)[1]) {
		match := flagLine.FindStringSubmatch(line)
		g.Expect(match).NotTo(BeNil(), "this line of %s --help is not understood: %s", command, line)
		usage, name, meaning, value := match[1], match[2], match[3], strings.Trim(match[4], `"[]`)
		if value != "" {
			value = "`" + value + "` "
		}
		row := fmt.Sprintf("| `%s` | %s| %s |\n", usage, value, strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`).Replace(meaning))
		switch {
		case name == "--help" || len(command) == 0:
		case seen[row] != "":
			shared[seen[row]] = append(shared[seen[row]], "`"+name+"`")
		default:
			rows, seen[row] = append(rows, row), title
		}
	}
	if len(rows)+len(shared) > 0 {
		fmt.Fprintf(page, "\n## %s\n", title)
	}
	if len(rows) > 0 {
		fmt.Fprintf(page, "\n| Flag | Default | Meaning |\n| --- | --- | --- |\n%s", strings.Join(rows, ""))
	}
	for _, first := range slices.Sorted(maps.Keys(shared)) {
		fmt.Fprintf(page, "\nIt also takes these flags, described under `%s`: %s.\n", first, strings.Join(shared[first], ", "))
	}

	var below []string
	for _, list := range commandLists.FindAllStringSubmatch(text, -1) {
		for line := range strings.Lines(list[1]) {
			switch name := strings.Fields(line)[0]; name {
			case "help", "completion":
			case "controller":
				below = slices.Insert(below, 0, name)
			default:
				below = append(below, name)
			}
		}
	}
	for _, name := range below {
		describeFlags(t, page, seen, append(slices.Clone(command), name)...)
	}
}

func TestFlagReference(t *testing.T) {
	const path = "../docs/flags.md"
	var page strings.Builder
	page.WriteString(preface)
	describeFlags(t, &page, map[string]string{})
	g := NewWithT(t)
	g.Expect(page.String()).To(And(ContainSubstring("| `--step-timeout duration` | `5m0s` |"), ContainSubstring("\n## backup restore\n")))
	if *update {
		write(t, path, page.String())
	}
	g.Expect(read(t, path)).To(BeComparableTo(page.String()), "run: "+rewrite)
}
