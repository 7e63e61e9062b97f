package claim

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
)

func TestCopiesRunSideBySideUpToALimit(t *testing.T) {
	for width, want := range map[int]string{0: "+a +b +c -a -b -c", 1: "+a -a +b -b +c -c", 2: "+a +b -a +c -b -c", 9: "+a +b +c -a -b -c"} {
		var stops []*stop
		for _, claims := range []string{"ab", "c"} {
			s := &stop{Stop: &consumer.Stop{}}
			for name := range strings.SplitSeq(claims, "") {
				s.layouts = append(s.layouts, layout{steps: map[phase][]step.Step{launch: {{ID: "+" + name}}, prepared: {{ID: "-" + name}}}})
			}
			stops = append(stops, s)
		}
		var order []string
		for _, s := range prepare(stops, width) {
			order = append(order, s.ID)
		}
		NewWithT(t).Expect(strings.Join(order, " ")).To(Equal(want))
	}
}
