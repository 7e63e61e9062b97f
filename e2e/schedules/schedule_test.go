package schedules

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

func TestSeedDecidesTheSchedule(t *testing.T) {
	g := NewWithT(t)
	for seed := range uint64(200) {
		s := draw(seed)
		g.Expect(draw(seed).String()).To(Equal(s.String()))
		g.Expect(len(s.moves)).To(BeElementOf(1, 2, 3))
		g.Expect(s.moves).To(HaveEach(Satisfy(func(m move) bool { return m.at >= 1 && m.at <= s.scenario.writes })))
	}
}

func TestSampleHasEveryRemedyAndActor(t *testing.T) {
	g := NewWithT(t)
	covered := sets.New[string]()
	for _, s := range sample() {
		covered = covered.Union(s.features())
	}
	g.Expect(covered).To(And(HaveKey("helm3"), HaveKey("helm4"), HaveKey("statefulset-claims")))
	for _, remedy := range v1alpha1.Remedies() {
		g.Expect(covered).To(HaveKey(string(remedy)))
	}
	for _, a := range actors {
		g.Expect(covered).To(HaveKey(a.name))
	}
}
