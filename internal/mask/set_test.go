package mask

import (
	"encoding/base64"
	"testing"

	. "github.com/onsi/gomega"
)

func TestSetHidesWhatAddedValuesWould(t *testing.T) {
	const rotated, kept, added = "k3J9xq2LmZp7Vt4Rb8Nw", "postgres://app:hunter2secret@db", "Zx81Qw72Er63Ty54Ui45"
	g := NewWithT(t)
	var own, sharing, merged Mask
	own.Add(rotated, kept, added)
	first := SetOf(rotated, kept)
	g.Expect(SetOf(kept, rotated)).To(BeIdenticalTo(first))
	sharing.Include("shop", first)
	g.Expect(sharing.needles).To(BeEmpty())
	g.Expect(sharing.Text("got " + added)).To(ContainSubstring(added))
	sharing.Include("shop", SetOf(kept, added))
	g.Expect(sharing.added).To(Equal(map[string]bool{rotated: true}), "the Mask keeps only what the new Set lacks")
	merged.Merge(&sharing)
	for _, text := range []string{rotated, added, "hunter2secret", added[:14], added[:9] + "...", base64.StdEncoding.EncodeToString([]byte("x" + kept))} {
		want := own.Text("got " + text)
		g.Expect(want).To(ContainSubstring(Hidden))
		g.Expect([]string{sharing.Text("got " + text), merged.Text("got " + text)}).To(HaveEach(want))
	}
}

// A value without digits is found only as a whole, and not by a part that looks generated.
func TestSetHidesAPassphrase(t *testing.T) {
	var m Mask
	m.Include("shop", SetOf("correct horse battery"))
	NewWithT(t).Expect(m.Text("got correct horse battery")).To(Equal("got " + Hidden))
}
