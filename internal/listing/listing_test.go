package listing

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestListingsAreBoundedAndNeverGoBackInTime(t *testing.T) {
	g, all, now := NewWithT(t), &Store{}, time.Now()
	for viewer := range 5 {
		Offer(Share{all, viewer}, "shop", now, maxKept/2, "new")
	}
	g.Expect(all.kept).To(HaveLen(2))
	first := Share{all, 0}
	Offer(first, "shop", now.Add(-time.Second), MinSize, "old")
	g.Expect(Find[string](first, "shop", time.Time{}, now)).To(HaveValue(Equal("new")))
	g.Expect(Find[int](first, "shop", time.Time{}, now)).To(BeNil(), "another kind of listing")
}
