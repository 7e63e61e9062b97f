package v1alpha1

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestEveryStuckReasonHasItsRunbook(t *testing.T) {
	g := NewWithT(t)
	for _, reason := range StuckReasons() {
		path, heading, _ := strings.Cut(reason.Runbook(), "#")
		page, err := os.ReadFile(filepath.Join("../..", path))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(strings.Count(string(page), "\n## "+heading+"\n")).To(Equal(1), "headings %q in %s", heading, path)
	}
}

// A reason that the list lacks would escape the test above.
func TestStuckReasonsAreAllListed(t *testing.T) {
	g := NewWithT(t)
	source, err := os.ReadFile("stuck.go")
	g.Expect(err).NotTo(HaveOccurred())
	var declared []StuckReason
	for _, match := range regexp.MustCompile(`StuckReason = "(.*)"`).FindAllSubmatch(source, -1) {
		declared = append(declared, StuckReason(match[1]))
	}
	g.Expect(StuckReasons()).To(ConsistOf(declared))
}

func TestRunbookCommandsNameTheirCluster(t *testing.T) {
	g := NewWithT(t)
	for _, name := range []string{"recovery.md", "backups.md"} {
		page, err := os.ReadFile(filepath.Join("../../docs", name))
		g.Expect(err).NotTo(HaveOccurred())
		blocks := strings.Join(regexp.MustCompile("(?s)```sh\n.*?```").FindAllString(string(page), -1), "\n")
		g.Expect(blocks).To(ContainSubstring("target "))
		commands := regexp.MustCompile(`# .*`).ReplaceAllString(blocks, "")
		for _, call := range regexp.MustCompile(`kubectl \S+`).FindAllString(commands, -1) {
			g.Expect(call).To(BeElementOf("kubectl --context", "kubectl --kubeconfig"), name)
		}
	}
}
