package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/mitchellh/go-wordwrap"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"
)

// style is an ANSI graphic rendition.
type style string

const (
	plain  style = ""
	bold   style = "1"
	faint  style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

// screen writes text for people. It keeps the first write error, and passes on no control character from the cluster.
type screen struct {
	w io.Writer
	// fancy allows colour and a line that is redrawn.
	fancy bool
	err   error
}

func newScreen(w io.Writer) *screen { return &screen{w: w, fancy: printers.AllowsColorOutput(w)} }

// width is 0 where the output is not a terminal. Nothing is wrapped there, so that grep finds whole sentences.
func (s *screen) width() int {
	if file, ok := s.w.(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil {
			return width
		}
	}
	return 0
}

func (s *screen) write(text string) {
	if s.err == nil {
		_, s.err = io.WriteString(s.w, text)
	}
}

func (s *screen) paint(st style, text string) string {
	if text = printable(text); !s.fancy || st == plain {
		return text
	}
	return "\x1b[" + string(st) + "m" + text + "\x1b[0m"
}

// line is never wrapped, so a command on it can be copied.
func (s *screen) line(st style, format string, args ...any) {
	s.write(s.paint(st, fmt.Sprintf(format, args...)) + "\n")
}

func (s *screen) heading(format string, args ...any) {
	s.write("\n")
	s.line(bold, format, args...)
}

// item writes text after a label, and wraps it under itself.
func (s *screen) item(st style, label, text string) {
	const narrowest, widest = 20, 110
	margin := utf8.RuneCountInString(label)
	if width := min(s.width(), widest) - margin - 1; width >= narrowest {
		text = wordwrap.WrapString(text, uint(width))
	}
	text = strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n"+strings.Repeat(" ", margin))
	s.write(printable(label) + s.paint(st, text) + "\n")
}

// field writes a named value, unless it is empty.
func (s *screen) field(st style, name, text string) {
	if text != "" {
		s.item(st, fmt.Sprintf("  %-10s", name+":"), text)
	}
}

func (s *screen) list(st style, heading string, items []string) {
	if len(items) > 0 {
		s.heading("%s", heading)
	}
	for _, text := range items {
		s.item(st, "  - ", text)
	}
}

// table aligns rows, the first of which has the headings. On a terminal, the last column is cut to fit.
func (s *screen) table(indent string, rows [][]string) {
	last := len(rows[0]) - 1
	widths := make([]int, last)
	for _, row := range rows {
		for i := range widths {
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	for _, row := range rows {
		text := indent
		for i, width := range widths {
			text += fmt.Sprintf("%-*s   ", width, row[i])
		}
		end := oneLine(row[last])
		if width := s.width(); width > 0 {
			end = cut(end, max(width-utf8.RuneCountInString(text)-1, 30))
		}
		s.line(plain, "%s", strings.TrimRight(text+end, " "))
	}
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func cut(text string, width int) string {
	if runes := []rune(text); len(runes) > width {
		return string(runes[:max(width-1, 0)]) + "…"
	}
	return text
}

func count(n int, noun string) string { return english.Plural(n, noun, "") }

func age(since time.Time) string { return duration.HumanDuration(max(time.Since(since), 0)) }

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// groupBy puts together the items that have the same key, in the order of each group's first item.
func groupBy[T any](items []T, key func(T) string) (groups [][]T) {
	at := map[string]int{}
	for _, item := range items {
		if i, found := at[key(item)]; found {
			groups[i] = append(groups[i], item)
		} else {
			at[key(item)], groups = len(groups), append(groups, []T{item})
		}
	}
	return groups
}
