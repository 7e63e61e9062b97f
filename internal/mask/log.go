package mask

import (
	"fmt"
	"slices"

	"github.com/go-logr/logr"
)

// Logger masks what is logged with the Mask that is current at the time.
func Logger(log logr.Logger, current func() *Mask) logr.Logger {
	if log.GetSink() == nil {
		return log
	}
	return log.WithSink(sink{log.WithCallDepth(1).GetSink(), current})
}

type sink struct {
	logr.LogSink
	current func() *Mask
}

func (s sink) Info(level int, message string, pairs ...any) {
	s.LogSink.Info(level, s.current().Text(message), s.masked(pairs)...)
}

func (s sink) Error(err error, message string, pairs ...any) {
	s.LogSink.Error(s.current().Error(err), s.current().Text(message), s.masked(pairs)...)
}

func (s sink) WithValues(pairs ...any) logr.LogSink {
	return sink{s.LogSink.WithValues(s.masked(pairs)...), s.current}
}

func (s sink) WithName(name string) logr.LogSink { return sink{s.LogSink.WithName(name), s.current} }

func (s sink) masked(pairs []any) []any {
	pairs = slices.Clone(pairs)
	for i := 1; i < len(pairs); i += 2 {
		text := fmt.Sprint(pairs[i])
		if masked := s.current().Text(text); masked != text {
			pairs[i] = masked
		}
	}
	return pairs
}
