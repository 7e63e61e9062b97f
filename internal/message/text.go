package message

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// gap records the white space that was taken out in front of a byte.
type gap uint8

const (
	blank     gap = 1 << iota // There was a space or the like.
	lineBreak                 // There was a line break, perhaps in the middle of a word.
	padded                    // There was a space next to a line break.
)

// text is a message without its white space, so that a phrase matches wherever its lines were broken.
type text struct {
	s    string
	gaps []gap // gaps[i] came before s[i], and there is one more for the end.
}

// pattern compiles a regular expression for matching a text. It drops the expression's spaces, which are only for legibility.
func pattern(expr string) *regexp.Regexp {
	return regexp.MustCompile(strings.Join(strings.Fields(expr), ""))
}

func (t text) slice(from, to int) text {
	return text{t.s[from:to], t.gaps[from : to+1]}
}

func (t text) from(i int) text { return t.slice(i, len(t.s)) }

// head returns at most the first n bytes, and tail at most the last n.
func (t text) head(n int) text { return t.slice(0, min(n, len(t.s))) }
func (t text) tail(n int) text { return t.from(max(0, len(t.s)-n)) }

// spaceAt reports whether a word surely starts at i, and breakAt reports whether a line does.
func (t text) spaceAt(i int) bool { return t.gaps[i] == blank }
func (t text) breakAt(i int) bool { return t.gaps[i]&lineBreak != 0 }

// edgeAt reports whether a word can start or end at i.
func (t text) edgeAt(i int) bool {
	return i == 0 || i == len(t.s) || t.gaps[i] != 0 || !isLetter(t.s[i-1]) || !isLetter(t.s[i])
}

// wordStart returns where the text's last word starts, given which bytes belong to a word. It reads across line breaks.
func (t text) wordStart(belongs func(byte) bool) int {
	i := len(t.s)
	for i > 0 && belongs(t.s[i-1]) {
		i--
		if t.spaceAt(i) {
			break
		}
	}
	return i
}

// builder makes a text, one character at a time.
type builder struct {
	s       []byte
	gaps    []gap
	pending gap
}

func newBuilder(size int) *builder {
	return &builder{s: make([]byte, 0, size), gaps: make([]gap, 0, size+1)}
}

func (b *builder) add(r rune) {
	switch {
	case r > ' ' && r < unicode.MaxASCII:
		b.put(r)
	case r == '\x1b': // A symbol replaces it, so that no control code can reach a terminal.
		b.put('␛')
	case r == '\n', r == '\r', r == '\u0085', r == '\u2028':
		if b.pending&blank != 0 {
			b.pending = padded
		}
		b.pending |= lineBreak
	case unicode.IsSpace(r), r >= '─' && r <= '╿': // The range holds the characters of tree drawings and frames.
		if b.pending&lineBreak == 0 {
			b.pending = blank
		} else if r == ' ' {
			b.pending |= padded
		}
	case strings.ContainsRune("“”„‟″«»＂", r):
		b.put('"')
	case r == '‘', r == '’':
		b.put('\'')
	case r == '…':
		b.addString("...")
	case unicode.IsGraphic(r) && r != utf8.RuneError:
		b.put(r)
	}
}

func (b *builder) addString(s string) {
	for _, r := range s {
		b.add(r)
	}
}

func (b *builder) put(r rune) {
	b.s = utf8.AppendRune(b.s, r)
	for len(b.gaps) < len(b.s) {
		b.gaps = append(b.gaps, b.pending)
		b.pending = 0
	}
}

// carry copies a gap from the text that is being rewritten.
func (b *builder) carry(g gap) {
	b.pending |= g
	if b.pending&lineBreak != 0 {
		b.pending &^= blank
	}
}

func (b *builder) text() text {
	return text{string(b.s), append(b.gaps, b.pending)}
}

func isUpper(c byte) bool  { return c >= 'A' && c <= 'Z' }
func isLetter(c byte) bool { return isUpper(c) || c >= 'a' && c <= 'z' }
func isAlnum(c byte) bool  { return isLetter(c) || c >= '0' && c <= '9' }
func isQuote(c byte) bool  { return c == '"' || c == '\'' || c == '`' }

// isNameByte reports whether c can be part of an object's name or of a group's.
func isNameByte(c byte) bool { return isAlnum(c) || c == '.' || c == '-' }
