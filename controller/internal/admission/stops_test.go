package admission

import (
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"testing"
	"time"
)

func TestFloodIsPutOffOnlyDuringAStop(t *testing.T) {
	var s Stops
	g, now, key := NewWithT(t), time.Now(), client.ObjectKey{Name: "a"}
	g.Expect(s.PutsOff(now, true)).To(BeFalse())
	s.Begin(key, now)
	g.Expect([]bool{s.PutsOff(now, false), s.PutsOff(now, true), s.PutsOff(now, false)}).To(Equal([]bool{false, true, true}))
	g.Expect(s.PutsOff(now.Add(maxStop+time.Second), true)).To(BeFalse())
	s.Begin(key, now)
	s.End(key)
	g.Expect(s.PutsOff(now, true)).To(BeFalse())

	for passed := time.Duration(0); passed < 2*maxPutOff; passed += maxStop / 2 {
		s.Begin(key, now.Add(passed))
		g.Expect(s.PutsOff(now.Add(passed), true)).To(Equal(passed < maxPutOff), "while stops overlap")
	}
}
