package mask

import (
	"crypto/sha256"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"weak"
)

// Set is values that many Masks hide, such as those of a namespace's Secrets. It never changes, and is safe for concurrent use.
// Each Mask would otherwise keep all of them in all spellings, and memory would grow with the square of a namespace's releases.
type Set struct {
	values, needles map[string]bool
	haystack        *haystack
}

// sets holds a weak pointer to each Set that is in use, by the digest of its values.
var sets sync.Map

// SetOf returns a Set of the values. It is the same one for as long as anybody keeps it.
func SetOf(values ...string) *Set {
	hash := sha256.New()
	for _, value := range slices.Sorted(slices.Values(values)) {
		_, _ = fmt.Fprintf(hash, "%d:%s", len(value), value)
	}
	digest := string(hash.Sum(nil))
	if known, found := sets.Load(digest); found {
		if set := known.(weak.Pointer[Set]).Value(); set != nil {
			return set
		}
	}
	var m Mask
	m.Add(values...)
	set := &Set{m.added, m.needles, newHaystack(m.needles)}
	pointer := weak.Make(set)
	sets.Store(digest, pointer)
	runtime.AddCleanup(set, func(digest string) { sets.CompareAndDelete(digest, pointer) }, digest)
	return set
}

// Include has the Mask hide a Set's values. It lets go of an earlier Set of that name, but goes on hiding that one's values.
func (m *Mask) Include(name string, set *Set) {
	earlier := m.sets[name]
	if earlier == set {
		return
	}
	if m.sets == nil {
		m.sets = map[string]*Set{}
	}
	m.sets[name], m.done = set, nil
	if earlier == nil {
		return
	}
	for value := range earlier.values {
		if !set.values[value] {
			m.Add(value)
		}
	}
}

// eachNeedle yields the Mask's own needles, and those of its Sets.
func (m *Mask) eachNeedle(yield func(string) bool) {
	for needle := range m.needles {
		if !yield(needle) {
			return
		}
	}
	for _, set := range m.sets {
		for needle := range set.needles {
			if !yield(needle) {
				return
			}
		}
	}
}
