package message

import (
	"html"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

const escape = '\x1b'

// maxLayers is how often a message may have been quoted inside another.
const maxLayers = 6

// clean takes off all that was put on a message on its way to us.
func clean(raw string) text {
	b := newBuilder(len(raw))
	b.addString(toUTF8(raw))
	t := b.text()
	for range maxLayers {
		before := len(t.s)
		if t = peel(t); len(t.s) == before {
			break
		}
	}
	return t
}

// peel takes off one layer of escapes and markup. It works on the squeezed text because a line can break inside either.
func peel(t text) text {
	b := newBuilder(len(t.s))
	for i := 0; i < len(t.s); {
		b.carry(t.gaps[i])
		if with, n := markupAt(t, i); n > 0 {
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
	// The escape character itself is often lost, or shown by a stand-in.
	colourCode = pattern(`^(?: (?:\x1b|␛|←|\^\[) \[ [0-9;:?]* [A-Za-z] | \[ [0-9][0-9;]* m )`)
	entity     = pattern(`^& (?:quot|amp|lt|gt|apos|nbsp|[lr][ds]quo|\#[0-9]{2,4}|\#x[0-9a-fA-F]{2,4}) ;`)
	timestamp  = pattern(`^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8} (?:\.[0-9]+)? Z`)
	codePoint  = pattern(`^\\ (?: u[0-9a-fA-F]{4} | x[0-9a-fA-F]{2} | 033 )`)
)

// markupAt returns the length of the escape or markup at i, if any, and what it stands for.
func markupAt(t text, i int) (string, int) {
	match := func(re *regexp.Regexp) string { return re.FindString(t.from(i).head(40).s) }
	switch t.s[i] {
	case '\\':
		return unescape(t, i)
	case escape:
		return "", max(1, len(match(colourCode)))
	case '[', '^', "␛"[0]:
		return "", len(match(colourCode))
	case '&':
		found := match(entity)
		return html.UnescapeString(found), len(found)
	case '>', '|', '#': // the margin of a quotation, a frame or a comment
		if t.breakAt(i) && t.spaceAt(i+1) {
			return "", 1
		}
	case '2': // CI systems stamp each line, also those of one wrapped message
		if t.breakAt(i) {
			return "", len(match(timestamp))
		}
	}
	return "", 0
}

// unescape reads the backslash escape of Go, JSON, YAML, Python or Markdown at i.
func unescape(t text, i int) (string, int) {
	if i+1 == len(t.s) || t.spaceAt(i+1) {
		return "", 1
	}
	if code := codePoint.FindString(t.from(i).head(6).s); code != "" {
		if r, _, _, err := strconv.UnquoteChar(code, 0); err == nil {
			return string(r), len(code)
		}
	}
	// YAML can fold a line with a backslash right after a name's opening quote.
	if i > 0 && t.s[i-1] == '"' && t.gaps[i+1]&indent != 0 && isLetter(t.s[i+1]) {
		return "", 1
	}
	if at := strings.IndexByte(`nrt\`, t.s[i+1]); at >= 0 {
		return "\n\r\t\\"[at : at+1], 2
	}
	return "", 1
}
