package claim

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/helm-remediator/helm-remediator/remediate/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

func TestCopiesRunSideBySideUpToALimit(t *testing.T) {
	for width, want := range map[int]string{0: "+a +b +c -a -b -c", 1: "+a -a +b -b +c -c", 2: "+a +b -a +c -b -c", 9: "+a +b +c -a -b -c"} {
		var stops []*stop
		for _, claims := range []string{"ab", "c"} {
			s := &stop{Stop: &consumer.Stop{}}
			for name := range strings.SplitSeq(claims, "") {
				s.shares = append(s.shares, share{steps: map[phase][]step.Step{launch: {{ID: "+" + name}}, prepared: {{ID: "-" + name}}}})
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

func TestOnlyAVolumesOwnSizeIsShown(t *testing.T) {
	g, claim := NewWithT(t), stats.PVCReference{Namespace: "shop", Name: "data"}
	summary := stats.Summary{Pods: []stats.PodStats{{VolumeStats: []stats.VolumeStats{
		{Name: "tmp"}, {PVCRef: &claim, FsStats: stats.FsStats{UsedBytes: new(uint64(5)), InodesUsed: new(uint64(2)), CapacityBytes: new(uint64(100))}},
	}}}}
	data, known := extentIn(summary, claim, 100)
	g.Expect([]any{data, known}).To(Equal([]any{extent{5, 2}, true}))
	_, known = extentIn(summary, claim, 10)
	g.Expect(known).To(BeFalse(), "a share that is larger than the claim")
	_, known = extentIn(summary, stats.PVCReference{Namespace: "other", Name: "data"}, 100)
	g.Expect(known).To(BeFalse())
}
