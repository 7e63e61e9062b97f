package kube

import (
	"cmp"
	"fmt"
	"regexp"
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

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellWords writes a command for a person to copy, with each word quoted where a shell needs that.
func ShellWords(words ...string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// ListSome joins the first few items with commas, and counts the rest.
func ListSome(items []string, limit int) string {
	if len(items) <= limit {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:limit], ", "), len(items)-limit)
}
