package terms

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestParseMoves(t *testing.T) {
	g := NewWithT(t)
	for list, want := range map[string]struct {
		moves  string
		faults int
	}{
		"":                                   {},
		" app-data = app,\ndata=data-web-0,": {"app-data=app, data=data-web-0", 0},
		"a=b, a=b, other/a=b, shop/c=d":      {"a=b, other/a=b, c=d", 0},
		"a, =b, c=, d=e=f, G=h, i=other/j":   {"", 6},
		"a=a":                                {"", 1},
		"a=b, b=c, d=e":                      {"d=e", 2},
		"a=c, b=c":                           {"", 2},
		strings.Repeat("a=b,", MaxMoves+1):   {"", 1},
	} {
		moves, faults := ParseMoves(list, "shop")
		g.Expect(FormatMoves("shop", moves...)).To(Equal(want.moves), list)
		g.Expect(faults).To(HaveLen(want.faults), list)
	}
}
