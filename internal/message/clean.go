package message

import (
	"html"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
)

// maxLayers is how often a message may have been quoted inside another.
const maxLayers = 6

// clean removes the quoting, colours and margins that a message has gathered on its way to us.
func clean(raw string) text {
	b := newBuilder(len(raw))
	b.addString(withoutEscapes(toUTF8(raw)))
	t := b.text()
	// The order matters, since each of these can hide the next: a margin can fall inside an escape, and a colour code starts with one.
	for _, read := range []reader{marginAt, escapeAt, markupAt} {
		for range maxLayers {
			before := len(t.s)
			t = peel(t, read)
			if len(t.s) == before {
				break
			}
		}
	}
	return t
}

// withoutEscapes removes terminal escape sequences. It goes line by line, so that a sequence which is cut short swallows no more than its line.
func withoutEscapes(s string) string {
	var plain strings.Builder
	for line := range strings.Lines(s) {
		if strings.Contains(line, "\x1b") && !cutEscape.MatchString(line) {
			line = ansi.Strip(line)
		}
		plain.WriteString(line)
	}
	return plain.String()
}

// cutEscape matches a line that was broken inside an escape sequence. That sequence is removed later, once the lines are joined.
var cutEscape = regexp.MustCompile(`\x1b[\[(]?[0-9;:?]*\s*$`)

// A reader decodes the bytes at position i. It returns what they stand for and their number, which is 0 if they need no decoding.
type reader func(t text, i int) (string, int)

// peel decodes one layer of quoting. It works on the text without white space, because a line can break inside an escape.
func peel(t text, read reader) text {
	b := newBuilder(len(t.s))
	for i := 0; i < len(t.s); {
		b.carry(t.gaps[i])
		if with, n := read(t, i); n > 0 {
			b.addString(with)
			i += n
			continue
		}
		r, n := utf8.DecodeRuneInString(t.s[i:])
		b.put(r)
		i += n
	}
	return b.text()
}

var (
	// In a quoted message the escape character is itself escaped. Elsewhere it is often lost, or shown as a symbol.
	colourCode = pattern(`^(?: (?:␛|←|\^\[) (?: \[ [0-9;:?]* [A-Za-z] | [()][AB0] ) | \[ [0-9][0-9;]* m )`)
	entity     = pattern(`^& (?:quot|amp|lt|gt|apos|nbsp|[lr][ds]quo|\#[0-9]{2,4}|\#x[0-9a-fA-F]{2,4}) ;`)
	timestamp  = pattern(`^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8} (?:\.[0-9]+)? Z`)
	codePoint  = pattern(`^\\ (?: u[0-9a-fA-F]{4} | x[0-9a-fA-F]{2} | 033 )`)
)

// codeAt returns what the expression matches at i.
func codeAt(t text, i int, re *regexp.Regexp) string {
	return re.FindString(t.from(i).head(40).s)
}

// markupAt reads colour codes and HTML entities.
func markupAt(t text, i int) (string, int) {
	switch t.s[i] {
	case '[', '^', "␛"[0]:
		return "", len(codeAt(t, i, colourCode))
	case '&':
		found := codeAt(t, i, entity)
		return html.UnescapeString(found), len(found)
	}
	return marginAt(t, i)
}

// marginAt reads what a quotation, a frame, a comment or a CI log puts in front of each line.
func marginAt(t text, i int) (string, int) {
	switch c := t.s[i]; {
	case !t.breakAt(i):
	case c == '2':
		return "", len(codeAt(t, i, timestamp))
	case (c == '>' || c == '|' || c == '#') && t.spaceAt(i+1):
		return "", 1
	}
	return "", 0
}

// escapeAt reads the backslash escapes of Go, JSON, YAML, Python and Markdown.
func escapeAt(t text, i int) (string, int) {
	if t.s[i] != '\\' {
		return marginAt(t, i)
	}
	if i+1 == len(t.s) || t.spaceAt(i+1) {
		return "", 1
	}
	if code := codeAt(t, i, codePoint); code != "" {
		if r, _, _, err := strconv.UnquoteChar(code, 0); err == nil {
			return string(r), len(code)
		}
	}
	// YAML can fold a line with a backslash right after a name's opening quote.
	if i > 0 && t.s[i-1] == '"' && t.gaps[i+1]&padded != 0 && isLetter(t.s[i+1]) {
		return "", 1
	}
	if at := strings.IndexByte(`nrt\`, t.s[i+1]); at >= 0 {
		return "\n\r\t\\"[at : at+1], 2
	}
	return "", 1
}
