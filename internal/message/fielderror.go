package message

import "strings"

// fieldError is apimachinery's "path: Type: value: detail".
type fieldError struct {
	path     string
	typ      string
	value    string
	detail   text // It runs on into whatever follows, since nothing marks its end.
	unclosed bool // The value's end was not found, because it was cut or shortened.
}

const (
	typeInvalid   = "Invalidvalue"
	typeForbidden = "Forbidden"
	maxPath       = 400
)

var errorType = pattern(`Invalid value | Forbidden: |
	: (?:Required value | Unsupported value | Duplicate value | Not found: | Too (?:long|many|few|short) | Internal error:)`)

// fieldErrors returns the field errors in a text, in order.
func fieldErrors(t text) []fieldError {
	var (
		errs  []fieldError
		floor int
	)
	finish := func(end int) {
		if len(errs) > 0 {
			errs[len(errs)-1].readRest(t.slice(floor, end))
		}
	}
	for _, at := range errorType.FindAllStringIndex(t.s, -1) {
		e := fieldError{typ: strings.Trim(t.s[at[0]:at[1]], ":")}
		start := at[0]
		if t.s[start] != ':' && start > floor && t.s[start-1] == ':' {
			start--
		}
		if t.s[start] == ':' {
			e.path = pathBefore(t.slice(floor, start))
			start -= len(e.path)
		}
		if notPaths[strings.ToLower(e.path)] {
			e.path = ""
		}
		finish(start)
		errs, floor = append(errs, e), at[1]
	}
	finish(len(t.s))
	return errs
}

// notPaths are the words that logs and dumps of a Status put in front of an error.
var notPaths = map[string]bool{
	"message": true, "msg": true, "reason": true, "error": true, "err": true, "failed": true, "invalid": true, "[]": true,
}

func startsWithFieldError(t text) bool {
	errs := fieldErrors(t.head(maxPath / 4))
	return len(errs) > 0 && errs[0].path != ""
}

var pathRoot = pattern(`^(?:spec|metadata|status|data|roleRef|parameters) (?:$|[.\[])`)

// pathBefore returns the field path with which the text ends.
func pathBefore(t text) string {
	t = t.tail(maxPath)
	if strings.HasSuffix(t.s, "<nil>") {
		return "<nil>"
	}
	start, depth := len(t.s), 0
	for i := len(t.s) - 1; i >= 0; i-- {
		c := t.s[i]
		switch {
		case c == ']':
			depth++
		case c == '[' && depth > 0:
			depth--
		case depth == 0 && !isNameByte(c) && c != '_' && c != '/':
			return t.s[start:]
		}
		if depth > 0 {
			continue
		}
		if isLetter(c) {
			start = i
		}
		// A line that starts like a path is not the second half of one, unless a dot leads to it.
		if t.spaceAt(i) || t.breakAt(i) && pathRoot.MatchString(t.s[i:]) && !continuesPath(t.slice(0, i)) {
			break
		}
	}
	return t.s[start:]
}

// continuesPath reports whether the text ends in the first part of a path, and not in another line's last word.
func continuesPath(t text) bool {
	word := t.s[t.wordStart(func(c byte) bool { return isNameByte(c) || c == '[' || c == ']' }):]
	word = strings.TrimLeft(word, "[")
	return word == "meta" || strings.HasPrefix(word, "spec.") && (strings.HasSuffix(word, ".") || strings.HasSuffix(word, ".meta"))
}

// readRest separates the value from the detail, so that no word of a user's value is mistaken for the server's.
func (e *fieldError) readRest(t text) {
	if strings.HasPrefix(t.s, ":") {
		t = t.from(1)
	}
	e.detail = t
	if e.typ != typeInvalid {
		return
	}
	end := valueEnd(t.s)
	e.unclosed = end < 0
	if !e.unclosed {
		e.value, e.detail = t.s[:end], t.from(min(end+1, len(t.s)))
	}
}

var (
	scalarValue = pattern(`^(?: -?[0-9][0-9a-fx.]* | true | false | null | nil | <nil> ) :`)
	dumpedValue = pattern(`^ "? (?: [\[{(] | &? (?:[a-z0-9]+\.[A-Z][A-Za-z0-9]* | map) [\[{(] )`)
)

// valueEnd returns the place of the colon after a value, or -1.
func valueEnd(s string) int {
	if m := scalarValue.FindString(s[:min(len(s), maxKind)]); m != "" {
		return len(m) - 1
	}
	if dumpedValue.MatchString(s[:min(len(s), maxPath)]) {
		return dumpEnd(s)
	}
	if strings.HasPrefix(s, `"`) {
		if end := strings.Index(s[1:], `":`); end >= 0 {
			return end + 2
		}
	}
	return -1
}

// dumpEnd finds the end of a value that is printed as Go or JSON.
// It counts only braces, since quotes have lost their escapes, and scripts leave round brackets unpaired.
func dumpEnd(s string) int {
	depth := 0
	for i := 1; i < len(s); i++ {
		switch s[i-1] {
		case '{':
			depth++
		case '}':
			depth--
		}
		if s[i] == ':' && depth <= 0 && strings.IndexByte(`})]"`, s[i-1]) >= 0 {
			return i
		}
	}
	return -1
}

// emptied reports whether the refused value is empty or unset.
func (e *fieldError) emptied() bool {
	return strings.HasSuffix(e.value, "(nil)") || emptyValue.MatchString(e.value)
}

var emptyValue = pattern(`^ "* (?: null | nil | <nil> | \[\] | (?:\[\]string\{|\[) "" [}\]] )? "* $`)
