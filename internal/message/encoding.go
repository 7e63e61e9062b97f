package message

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// toUTF8 follows a byte order mark. It cannot fail: what is not text is replaced.
func toUTF8(s string) string {
	s, _, _ = transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), s)
	return s
}
