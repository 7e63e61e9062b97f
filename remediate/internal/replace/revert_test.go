package replace

import (
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

func TestRevert(t *testing.T) {
	for name, c := range map[string]struct{ original, ours, live, want, conflict string }{
		"as we left it":           {`{a: 1}`, `{a: 2}`, `{a: 2}`, `{a: 1}`, ""},
		"already back":            {`{a: 1}`, `{a: 2}`, `{a: 1}`, `{a: 1}`, ""},
		"another field":           {`{s: {a: 1, b: 1}}`, `{s: {a: 2, b: 1}}`, `{s: {a: 2, b: 3}, c: 3}`, `{s: {a: 1, b: 3}, c: 3}`, ""},
		"what we added goes":      {`{}`, `{m: {a: 2}}`, `{m: {a: 2}}`, `{}`, ""},
		"what they added stays":   {`{}`, `{m: {a: 2}}`, `{m: {a: 2, b: 3}}`, `{m: {b: 3}}`, ""},
		"what we removed returns": {`{m: {a: 1}}`, `{}`, `{}`, `{m: {a: 1}}`, ""},
		"the same field":          {`{s: {a: 1}}`, `{s: {a: 2}}`, `{s: {a: 3}}`, "", "s.a"},
		"they removed it":         {`{s: {a: 1}}`, `{s: {a: 2}}`, `{}`, "", "s"},
		"a list is one field":     {`{l: [1]}`, `{l: [2]}`, `{l: [2, 3]}`, "", "l"},
		"a list that we left be":  {`{a: 1, l: [1]}`, `{a: 2, l: [1]}`, `{a: 2, l: [3]}`, `{a: 1, l: [3]}`, ""},
	} {
		g := NewWithT(t)
		parse := func(text string) (content map[string]any) {
			g.Expect(yaml.Unmarshal([]byte(text), &content)).To(Succeed())
			return content
		}
		live := parse(c.live)
		g.Expect(revert(live, parse(c.ours), parse(c.original))).To(Equal(c.conflict), name)
		if c.conflict == "" {
			g.Expect(live).To(Equal(parse(c.want)), name)
		}
	}
}

// Each field is drawn by itself, so what must become of it is known without a second merge.
func TestRevertTakesOutOurChangeAndNoOther(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(1, 2))
	values := []any{nil, "a", int64(0), false, []any{"a"}, []any{"a", "b"}}
	perhapsAnother := func(value int) int {
		if random.IntN(3) == 0 {
			return random.IntN(len(values))
		}
		return value
	}
	empty := func() *kube.Object {
		return &kube.Object{Object: map[string]any{"m": map[string]any{"n": map[string]any{}}}}
	}
	outcomes := map[bool]int{}
	for round := range 2000 {
		original, ours, live, want := empty(), empty(), empty(), empty()
		var conflicts []string
		for _, path := range []string{"a", "z", "m.a", "m.z", "m.n.a", "m.n.z"} {
			before := random.IntN(len(values))
			made := perhapsAnother(before)
			now := perhapsAnother(made)
			kube.Set(original, path, values[before])
			kube.Set(ours, path, values[made])
			kube.Set(live, path, values[now])
			if now == made {
				now = before
			} else if made != before && now != before {
				conflicts = append(conflicts, path)
			}
			kube.Set(want, path, values[now])
		}
		inputs := []any{ours.DeepCopy(), original.DeepCopy()}
		conflict := revert(live.Object, ours.Object, original.Object)
		g.Expect([]any{ours, original}).To(Equal(inputs), "round %d", round)
		outcomes[conflicts == nil]++
		if conflicts != nil {
			g.Expect(conflicts).To(ContainElement(conflict), "round %d", round)
			continue
		}
		g.Expect(conflict).To(BeEmpty(), "round %d", round)
		g.Expect(live).To(Equal(want), "round %d", round)
	}
	g.Expect(outcomes).To(And(HaveLen(2), HaveEach(BeNumerically(">", 200))))
}
