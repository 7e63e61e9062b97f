package kube

import (
	"cmp"
	"slices"
	"strings"
)

// Sentences joins sentences with spaces, and leaves out the empty ones.
func Sentences(all ...string) string {
	return strings.Join(slices.DeleteFunc(all, func(s string) bool { return s == "" }), " ")
}

// ListOr joins items with commas, or returns otherwise if there are none.
func ListOr(items []string, otherwise string) string {
	return cmp.Or(strings.Join(items, ", "), otherwise)
}

// Shorten puts text on one line of at most limit bytes, by leaving out its middle.
func Shorten(text string, limit int) string {
	text = strings.Join(strings.Fields(text), " ")
	if len(text) <= limit {
		return text
	}
	const gap = " ... "
	head := (limit - len(gap)) * 2 / 3
	tail := limit - len(gap) - head
	return strings.ToValidUTF8(text[:head]+gap+text[len(text)-tail:], "")
}
