package message

import (
	"encoding/binary"
	"encoding/json"
	"html"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"

	. "github.com/onsi/gomega"
)

// breakLines breaks lines as a terminal does, in the middle of words.
func breakLines(s string, width int, lineBreak string) string {
	var lines []string
	for line := range strings.SplitSeq(s, "\n") {
		for piece := range slices.Chunk([]rune(line), width) {
			lines = append(lines, string(piece))
		}
	}
	return strings.Join(lines, lineBreak)
}

// foldLines breaks lines at spaces, as YAML and Terraform do.
func foldLines(s string, width int, lineBreak string) string {
	var b strings.Builder
	column := 0
	for word := range strings.SplitSeq(s, " ") {
		column += len(word) + 1
		if column > width {
			b.WriteString(lineBreak)
			column = len(word)
		} else {
			b.WriteByte(' ')
		}
		b.WriteString(word)
	}
	return b.String()
}

func colour(s string, random *rand.Rand) string {
	var b strings.Builder
	for _, r := range s {
		if random.IntN(25) == 0 {
			b.WriteString([]string{"\x1b[0m", "\x1b[1;31m", "\x1b[38;5;208m", "\x1b[K"}[random.IntN(4)])
		}
		b.WriteRune(r)
	}
	return b.String()
}

func toUTF16(s string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

// mangle takes a message through a random one of the ways that lead from the server to a paste.
func mangle(s string, random *rand.Rand) string {
	maybe := func(steps ...func(string) string) {
		if i := random.IntN(len(steps) + 1); i < len(steps) {
			s = steps[i](s)
		}
	}
	inJSON := func(s string) string {
		data, _ := json.Marshal(map[string]string{"level": "error", "msg": s})
		return string(data)
	}
	width := 10 + random.IntN(150)
	margin := []string{"\n", "\r\n", "\n│ ", "\n┆ ┆ ", "\n    ", "\n> ", "\n2026-01-02T03:04:05.678Z "}[random.IntN(7)]
	maybe(func(s string) string { return colour(s, random) }, html.EscapeString)
	maybe(strconv.Quote, inJSON, strconv.QuoteToASCII)
	maybe(inJSON)
	maybe(
		func(s string) string { return breakLines(s, width, margin) },
		func(s string) string { return breakLines(s, width, "\n") },
		func(s string) string { return foldLines(s, width, margin) },
	)
	maybe(strings.NewReplacer(` "`, " “", `"`, "”").Replace)
	maybe(
		func(s string) string { return toUTF16("\uFEFF"+s, binary.LittleEndian) },
		func(s string) string { return toUTF16("\uFEFF"+s, binary.BigEndian) },
		func(s string) string { return "\uFEFF" + s },
	)
	return s
}

func TestManglingChangesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, name := range slices.Sorted(maps.Keys(captured)) {
		t.Run(name, func(t *testing.T) {
			text := readCaptured(t, name)
			for range 50 {
				mangled := mangle(text, random)
				NewWithT(t).Expect(summary(mangled)).To(Equal(captured[name]), "%s", toUTF8(mangled))
			}
		})
	}
}

func TestEveryWidth(t *testing.T) {
	for name, want := range captured {
		t.Run(name, func(t *testing.T) {
			text := readCaptured(t, name)
			for width := 1; width <= 120; width++ {
				NewWithT(t).Expect(summary(breakLines(text, width, "\n"))).To(Equal(want), "width %d", width)
			}
		})
	}
}

func TestYAMLFoldInAName(t *testing.T) {
	text := "Service \\\"\\\n    nats\\\" is\\\n    \\ invalid: " + addressError
	NewWithT(t).Expect(summary(text)).To(Equal("Service nats update-only [spec.clusterIP]"))
}
