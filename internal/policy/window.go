package policy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // The image has no zone files.

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Closed says why a release may not be disrupted now. The zero value is an open window.
type Closed struct {
	Why string
	// Until is when the window opens. It is zero if the window never opens, so that a person has to correct the annotation.
	Until time.Time
}

// ClosedAt says why the release's maintenance window is closed at a given time. An invalid window is always closed.
func ClosedAt(hr *helmv2.HelmRelease, now time.Time) Closed {
	value, set := hr.Annotations[v1alpha1.WindowAnnotation]
	if !set {
		return Closed{}
	}
	spans, err := parseWindow(value)
	if err != nil {
		return Closed{Why: err.Error()}
	}
	var next time.Time
	for _, s := range spans {
		if opens := s.nextOpen(now); !opens.IsZero() && (next.IsZero() || opens.Before(next)) {
			next = opens
		}
	}
	switch {
	case next.IsZero() && slices.ContainsFunc(spans, span.isSkipped):
		return Closed{Why: "the maintenance window in " + v1alpha1.WindowAnnotation + " names only times that have passed, or that " +
			"the clocks skip when they go forward. Set another, or remove it"}
	case next.IsZero():
		return Closed{Why: "the maintenance window in " + v1alpha1.WindowAnnotation + " has passed. Set another, or remove it"}
	case next.After(now):
		return Closed{"the maintenance window opens on " + next.Format("Mon 2006-01-02 15:04 ") + next.Location().String(), next}
	}
	return Closed{}
}

// span is one entry of the window annotation. It opens on its date if it has one, else on its days, else every day.
type span struct {
	date time.Time
	days []time.Weekday
	// from and to are wall-clock times, in minutes since the start of the day on which the span opens.
	from, to int
	zone     *time.Location
}

// nextOpen returns the first instant from now on at which the span is open, or the zero time.
func (s span) nextOpen(now time.Time) time.Time {
	year, month, day := now.In(s.zone).Date()
	first, days := time.Date(year, month, day-1, 0, 0, 0, 0, time.UTC), 16
	if !s.date.IsZero() {
		first, days = s.date, 1
	}
	for i := range days {
		if date := first.AddDate(0, 0, i); s.days == nil || slices.Contains(s.days, date.Weekday()) {
			if opens := s.nextOpenOn(date, now); !opens.IsZero() {
				return opens
			}
		}
	}
	return time.Time{}
}

// nextOpenOn is like nextOpen, but considers only the opening on one date, which is given as midnight in UTC. The span
// is open while the local clock shows one of its times, until that clock first reaches the span's end.
//
// It goes through the zone's offsets one by one, because time.Date may pick either side of a time that the clock skips
// or repeats.
func (s span) nextOpenOn(date, now time.Time) time.Time {
	// The search starts a day early, which is enough because no zone is a whole day ahead of UTC.
	for start := date.AddDate(0, 0, -1).In(s.zone); ; {
		_, offset := start.Zone()
		at := func(minutes int) time.Time {
			return date.Add(time.Duration(minutes)*time.Minute - time.Duration(offset)*time.Second)
		}
		opens, closes := slices.MaxFunc([]time.Time{at(s.from), start, now}, time.Time.Compare), at(s.to)
		_, change := start.ZoneBounds()
		if !change.IsZero() && !change.After(start) {
			// ZoneBounds can return an end that is not after the start, which would make this loop endless. That
			// happens on the last day of a leap year, in years for which the zone has only a rule.
			change = start.Add(time.Hour)
		}
		reachesEnd := change.IsZero() || closes.Before(change)
		switch {
		case opens.Before(closes) && (reachesEnd || opens.Before(change)):
			return opens.In(s.zone)
		case reachesEnd:
			return time.Time{}
		}
		start = change
	}
}

// isSkipped reports whether the span has a date on which the clocks skip all of its times.
func (s span) isSkipped() bool { return !s.date.IsZero() && s.nextOpenOn(s.date, time.Time{}).IsZero() }

const maxWindowBytes = 2000

var (
	dashes    = regexp.MustCompile(`\s*[-–—]\s*`)
	spanParts = regexp.MustCompile(`^(.*?)\s*(\d\d?:\d\d)\s*[-–—]\s*(\d\d?:\d\d)\s*(\S*)$`)
)

func parseWindow(value string) (spans []span, err error) {
	if len(value) > maxWindowBytes {
		err = fmt.Errorf("it is longer than %d bytes", maxWindowBytes)
	}
	for entry := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ';' || r == '\n' }) {
		entry = strings.Join(strings.Fields(entry), " ")
		if entry != "" && err == nil {
			var s span
			s, err = parseSpan(entry)
			spans = append(spans, s)
		}
	}
	if len(spans) == 0 && err == nil {
		err = errors.New("it is empty")
	}
	if err != nil {
		return nil, fmt.Errorf("%q in %s never opens: %w. Write it as \"Sat,Sun 02:00-05:00 Europe/Paris\"",
			kube.Shorten(value, 200), v1alpha1.WindowAnnotation, err)
	}
	return spans, nil
}

func parseSpan(entry string) (s span, err error) {
	parts := spanParts.FindStringSubmatch(entry)
	if parts == nil {
		return s, errors.New("it has no hours, or more than a time zone after them")
	}
	if s.zone, err = time.LoadLocation(parts[4]); err != nil || parts[4] == "" || parts[4] == "Local" {
		return s, errors.New("it does not end in a time zone, such as UTC or America/New_York")
	}
	for i, into := range []*int{&s.from, &s.to} {
		clock, err := time.Parse("15:04", parts[2+i])
		*into = 60*clock.Hour() + clock.Minute()
		if into == &s.to && parts[3] == "24:00" {
			s.to = 24 * 60
		} else if err != nil {
			return s, fmt.Errorf("%s is not a time of day", parts[2+i])
		}
	}
	switch {
	case s.to == s.from:
		return s, errors.New("it ends as it begins (a whole day is 00:00-24:00)")
	case s.to < s.from:
		s.to += 24 * 60
	}
	if s.date, err = time.Parse(time.DateOnly, parts[1]); err != nil {
		s.days, err = parseDays(parts[1])
	}
	return s, err
}

func parseDays(text string) (days []time.Weekday, _ error) {
	for word := range strings.FieldsSeq(strings.ReplaceAll(dashes.ReplaceAllString(text, "-"), ",", " ")) {
		from, to, isRange := strings.Cut(word, "-")
		if !isRange {
			to = from
		}
		first, last := weekday(from), weekday(to)
		if first < 0 || last < 0 {
			return nil, fmt.Errorf("%q is not a day, a range such as Mon-Fri, or one date such as 2030-01-31", kube.Shorten(word, 50))
		}
		for days = append(days, first); first != last; days = append(days, first) {
			first = (first + 1) % 7
		}
	}
	return days, nil
}

func weekday(word string) time.Weekday {
	for day := range time.Saturday + 1 {
		if len(word) >= 3 && strings.HasPrefix(strings.ToLower(day.String()), strings.ToLower(word)) {
			return day
		}
	}
	return -1
}

func windowFaults(hr *helmv2.HelmRelease) []string {
	if value, set := hr.Annotations[v1alpha1.WindowAnnotation]; set {
		if _, err := parseWindow(value); err != nil {
			return []string{err.Error()}
		}
	}
	return nil
}
