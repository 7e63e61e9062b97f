package message

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// toUTF8 decodes a text by its byte order mark. It cannot fail, because invalid bytes are replaced.
func toUTF8(s string) string {
	s, _, _ = transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), s)
	return s
}
