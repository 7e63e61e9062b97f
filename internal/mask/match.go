package mask

import (
	"bytes"
	"encoding/base64"
	"index/suffixarray"
	"maps"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"
	"unicode/utf8"
)

// span is a range of bytes.
type span struct{ from, to int }

// folded is a text without the quotes, escapes and white space that quoting and line wrapping add or change.
type folded struct {
	text string
	// origins map each byte to its place in the original text.
	origins []span
}

// escape matches an escape sequence with any number of backslashes, since a text may have been quoted several times.
var escape = regexp.MustCompile(`^\\+(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|x[0-9a-fA-F]{2}|[nrt])?`)

func fold(text string) folded {
	var kept []byte
	var origins []span
	for at := 0; at < len(text); {
		r, size := utf8.DecodeRuneInString(text[at:])
		if r == '\\' {
			found := escape.FindStringSubmatch(text[at:])
			r, _, _, _ = strconv.UnquoteChar(`\`+found[1], 0)
			size = len(found[0])
		}
		if !unicode.IsSpace(r) && !unicode.IsControl(r) && !strings.ContainsRune(`\"'`, r) {
			for kept = utf8.AppendRune(kept, r); len(origins) < len(kept); {
				origins = append(origins, span{at, at + size})
			}
		}
		at += size
	}
	return folded{string(kept), origins}
}

func (f folded) origin(from, to int) span { return span{f.origins[from].from, f.origins[to-1].to} }

// joins reports whether the bytes before and at a position belong to the same word.
func (f folded) joins(at int) bool {
	return at > 0 && at < len(f.text) && f.origins[at-1].to == f.origins[at].from &&
		isAlnum(f.text[at-1]) && isAlnum(f.text[at]) && isDigit(f.text[at-1]) == isDigit(f.text[at])
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }
func isAlnum(b byte) bool { return isDigit(b) || 'a' <= b|0x20 && b|0x20 <= 'z' }

// isMixed reports whether a text has both letters and digits, as a generated value does.
func isMixed(text string) bool {
	return strings.ContainsFunc(text, unicode.IsDigit) && strings.ContainsFunc(text, unicode.IsLetter)
}

// place is where a text is used, which decides what stays readable in it.
type place int

const (
	inValue place = iota
	inText
	inKey
)

type placed struct {
	text  string
	where place
}

// maxDone bounds the cache, for a plan that runs for a long time.
const maxDone = 1000

func (m *Mask) replace(text string, where place) string {
	if len(m.needles)+len(m.sets) == 0 || text == "" {
		return text
	}
	masked, known := m.done[placed{text, where}]
	if !known {
		if m.done == nil || len(m.done) >= maxDone {
			m.done = map[placed]string{}
		}
		masked = m.cover(text, where)
		m.done[placed{text, where}] = masked
	}
	return masked
}

func (m *Mask) cover(text string, where place) string {
	found := slices.DeleteFunc(m.find(text, 0), func(s span) bool {
		return where == inKey && word.MatchString(text[s.from:s.to]) || m.isKept(text, s, where)
	})
	slices.SortFunc(found, func(a, b span) int { return a.from - b.from })
	var masked strings.Builder
	done := 0
	for i, s := range found {
		if i == 0 || s.from > done {
			masked.WriteString(text[done:s.from] + Hidden)
		}
		done = max(done, s.to)
	}
	return masked.String() + text[done:]
}

// isKept reports whether a match lies inside a name, or inside what has been masked before.
func (m *Mask) isKept(text string, s span, where place) bool {
	inside := func(name string) bool {
		return len(name) >= s.to-s.from && strings.Contains(text[max(s.to-len(name), 0):min(s.from+len(name), len(text))], name)
	}
	if where != inValue {
		for name := range m.names {
			if inside(name) {
				return true
			}
		}
	}
	return inside(Hidden)
}

// window is the length of a part of a generated value that is enough to give it away, as after a template's trunc.
const window = 12

var (
	// gap matches the dots that stand for a part of a text that has been cut out.
	gap = regexp.MustCompile(`\.\.\.|…`)
	// encoded matches what may be base64, in either alphabet.
	encoded = regexp.MustCompile(`[\w+/-]{6,}={0,2}`)
	long    = regexp.MustCompile(`[a-zA-Z0-9+/]{` + strconv.Itoa(window) + `,}`)
)

// find returns where a text shows a value. Depth counts how often the text has been decoded.
func (m *Mask) find(text string, depth int) (found []span) {
	f := fold(text)
	for needle := range m.eachNeedle {
		for at := 0; ; at++ {
			i := strings.Index(f.text[at:], needle)
			if i < 0 {
				break
			}
			at += i
			// A short word counts only where it stands alone.
			s := f.origin(at, at+len(needle))
			if len(needle) >= 8 || !word.MatchString(needle) || !f.joins(at) && !f.joins(at+len(needle)) && !strings.Contains(text[s.from:s.to], " ") {
				found = append(found, s)
			}
		}
	}
	for _, run := range long.FindAllStringIndex(text, -1) {
		for at := run[0]; at+window <= run[1]; at++ {
			if part := text[at : at+window]; isMixed(part) && m.holds(part) {
				found = append(found, span{run[0], run[1]})
				break
			}
		}
	}
	for _, cut := range gap.FindAllStringIndex(f.text, -1) {
		found = append(found, m.remnants(f, cut[0], cut[1])...)
	}
	if depth == 2 {
		return found
	}
	for _, run := range encoded.FindAllStringIndex(text, -1) {
		if m.encodes(text[run[0]:run[1]], depth) {
			found = append(found, span{run[0], run[1]})
		}
	}
	return found
}

var toStandard = strings.NewReplacer("-", "+", "_", "/", "=", "")

// encodes reports whether a run of base64 holds a value. It tries each alignment, since the start may have been cut off.
func (m *Mask) encodes(run string, depth int) bool {
	run = toStandard.Replace(run)
	for skip := range 4 {
		// The error is ignored because the decoder still returns what comes before an incomplete last character.
		data, _ := base64.RawStdEncoding.DecodeString(run[skip:])
		if isReadable(data) && len(m.find(string(data), depth+1)) > 0 {
			return true
		}
	}
	return false
}

// isReadable reports whether decoded data is text, and not the noise that an ordinary word decodes to.
func isReadable(data []byte) bool {
	plain := 0
	for _, r := range string(data) {
		if r != utf8.RuneError && (unicode.IsGraphic(r) || unicode.IsSpace(r)) {
			plain += utf8.RuneLen(r)
		}
	}
	return len(data) >= shortest && plain*4 >= len(data)*3
}

// remnants returns the pieces of values on either side of a gap. A short piece counts only if it is a value's start or end.
func (m *Mask) remnants(f folded, from, to int) (found []span) {
	counts := func(length, at int, withEdge string) bool {
		return length >= 2*shortest || (length >= shortest || !f.joins(at)) && m.holds(withEdge)
	}
	for n := sort.Search(from, func(n int) bool { return !m.holds(f.text[from-n-1 : from]) }); n > 0; n-- {
		if counts(n, from-n, edge+f.text[from-n:from]) {
			found = append(found, f.origin(from-n, from))
			break
		}
	}
	for n := sort.Search(len(f.text)-to, func(n int) bool { return !m.holds(f.text[to : to+n+1]) }); n > 0; n-- {
		if counts(n, to+n, f.text[to:to+n]+edge) {
			return append(found, f.origin(to, to+n))
		}
	}
	return found
}

// edge marks the ends of each needle in a haystack. It never occurs in a folded text.
const edge = "\x00"

// haystack holds all the needles in one text, so that a part of any of them can be found.
type haystack struct {
	text     []byte
	searches atomic.Int64
	// index is built only after many searches, as for a large render. The controller keeps a Mask for each failing release, and seldom needs one.
	index func() *suffixarray.Index
}

const searchesWithoutIndex = 5000

func newHaystack(needles map[string]bool) *haystack {
	text := []byte(edge + strings.Join(slices.Collect(maps.Keys(needles)), edge) + edge)
	return &haystack{text: text, index: sync.OnceValue(func() *suffixarray.Index { return suffixarray.New(text) })}
}

func (h *haystack) holds(part string) bool {
	if h.searches.Add(1) <= searchesWithoutIndex {
		return bytes.Contains(h.text, []byte(part))
	}
	return len(h.index().Lookup([]byte(part), 1)) > 0
}

// holds reports whether a text is part of a value.
func (m *Mask) holds(part string) bool {
	for _, set := range m.sets {
		if set.haystack.holds(part) {
			return true
		}
	}
	if m.haystack == nil {
		m.haystack = newHaystack(m.needles)
	}
	return m.haystack.holds(part)
}
