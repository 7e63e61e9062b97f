package listing

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestListingsAreBoundedAndNeverGoBackInTime(t *testing.T) {
	g, all, now := NewWithT(t), &Store{}, time.Now()
	for viewer := range 5 {
		Offer(Share{all, viewer}, Terms{"shop", now, time.Minute, maxKept / 2}, "new")
	}
	g.Expect(all.kept).To(HaveLen(2))
	first := Share{all, 0}
	Offer(first, Terms{"shop", now.Add(-time.Second), time.Minute, 1}, "old")
	g.Expect(Find[string](first, "shop", time.Time{}, now)).To(HaveValue(Equal("new")))
	g.Expect(Find[int](first, "shop", time.Time{}, now)).To(BeNil(), "another kind of listing")
}
