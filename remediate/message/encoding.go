package message

import (
	"encoding/binary"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// toUTF8 decodes what Windows saves: UTF-16 with or without its mark, and the quotes of code page 1252.
func toUTF8(s string) string {
	if order := utf16Order(s); order != nil {
		units := make([]uint16, len(s)/2)
		for i := range units {
			units[i] = order.Uint16([]byte{s[2*i], s[2*i+1]})
		}
		return string(utf16.Decode(units))
	}
	if utf8.ValidString(s) {
		return s
	}
	var b strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if known, ok := windows1252[s[0]]; ok && size == 1 {
			r = known
		}
		b.WriteRune(r)
		s = s[size:]
	}
	return b.String()
}

// windows1252 has the characters that matter to the grammar.
var windows1252 = map[byte]rune{0x85: '…', 0x91: '‘', 0x92: '’', 0x93: '“', 0x94: '”', 0xa0: ' '}

// utf16Order returns the byte order of UTF-16 text, and nil for any other.
func utf16Order(s string) binary.ByteOrder {
	var zeros [2]int
	sample := s[:min(len(s), 4096)]
	for i := range len(sample) {
		if sample[i] == 0 {
			zeros[i%2]++
		}
	}
	switch most := len(sample) / 4; {
	case strings.HasPrefix(s, "\xff\xfe"), zeros[1] > most && zeros[0] < most:
		return binary.LittleEndian
	case strings.HasPrefix(s, "\xfe\xff"), zeros[0] > most && zeros[1] < most:
		return binary.BigEndian
	}
	return nil
}
