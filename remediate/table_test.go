package remediate

import (
	"os"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// The first table of docs/remedies.md has the columns kind, field, remedy and cost.
func TestDocsListTheTable(t *testing.T) {
	g := NewWithT(t)
	page, err := os.ReadFile("../docs/remedies.md")
	g.Expect(err).NotTo(HaveOccurred())
	found := regexp.MustCompile(`\| Kind \| Field \| Remedy \| Cost \|\n.*\n((?:\|.*\n)+)`).FindStringSubmatch(string(page))
	g.Expect(found).NotTo(BeNil())

	var documented, coded []string
	for row := range strings.Lines(found[1]) {
		cells := strings.Split(strings.ReplaceAll(row, "`", ""), " | ")
		g.Expect(strings.Trim(cells[3], " |\n")).NotTo(BeEmpty(), "the cost in %s", row)
		for kind := range strings.SplitSeq(strings.TrimPrefix(cells[0], "| "), ", ") {
			for path := range strings.SplitSeq(cells[1], ", ") {
				documented = append(documented, kind+" "+path+" "+strings.TrimSuffix(cells[2], "none"))
			}
		}
	}
	for _, k := range table {
		for _, f := range k.Fields {
			var cure v1alpha1.Remedy
			if f.Remedy != nil {
				cure = f.Remedy.Name
			}
			coded = append(coded, k.Name+" "+f.Path+" "+string(cure))
		}
	}
	g.Expect(documented).To(ConsistOf(coded))
}
