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
	// Until is zero if the window never opens, which takes a person to mend.
	Until time.Time
}

// ClosedAt looks at the release's maintenance window. One that cannot be read is closed.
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
		if opens := s.opensBy(now); !opens.IsZero() && (next.IsZero() || opens.Before(next)) {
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

// span is one entry of the annotation. It opens on its date, or else on its days.
type span struct {
	date time.Time
	days []time.Weekday
	// from and to are minutes on the clock, since the midnight before it opens.
	from, to int
	zone     *time.Location
}

// opensBy returns the first instant from now on at which the span is open, or zero.
func (s span) opensBy(now time.Time) time.Time {
	year, month, day := now.In(s.zone).Date()
	first, days := time.Date(year, month, day-1, 0, 0, 0, 0, time.UTC), 16
	if !s.date.IsZero() {
		first, days = s.date, 1
	}
	for i := range days {
		if date := first.AddDate(0, 0, i); s.days == nil || slices.Contains(s.days, date.Weekday()) {
			if opens := s.opensOn(date, now); !opens.IsZero() {
				return opens
			}
		}
	}
	return time.Time{}
}

// opensOn is opensBy for the opening of one date, which is given as midnight in UTC. The span is open while its zone's
// clock shows one of its times, until that clock first reaches its end.
//
// It goes through the zone's offsets one by one, because time.Date picks either side of a time that the clock skips or repeats.
func (s span) opensOn(date, now time.Time) time.Time {
	// No zone is a day ahead of UTC.
	for start := date.AddDate(0, 0, -1).In(s.zone); ; {
		_, offset := start.Zone()
		at := func(minutes int) time.Time {
			return date.Add(time.Duration(minutes)*time.Minute - time.Duration(offset)*time.Second)
		}
		opens, closes := slices.MaxFunc([]time.Time{at(s.from), start, now}, time.Time.Compare), at(s.to)
		_, change := start.ZoneBounds()
		if !change.IsZero() && !change.After(start) {
			// Go reports such a bound on the last day of a leap year, in years for which a zone has only a rule.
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

// isSkipped reports whether the span's one date has none of its times.
func (s span) isSkipped() bool { return !s.date.IsZero() && s.opensOn(s.date, time.Time{}).IsZero() }

const maxWindow = 2000

var (
	dashes    = regexp.MustCompile(`\s*[-–—]\s*`)
	spanParts = regexp.MustCompile(`^(.*?)\s*(\d\d?:\d\d)\s*[-–—]\s*(\d\d?:\d\d)\s*(\S*)$`)
)

func parseWindow(value string) (spans []span, err error) {
	if len(value) > maxWindow {
		err = fmt.Errorf("it is longer than %d bytes", maxWindow)
	}
	for entry := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ';' || r == '\n' }) {
		if entry = strings.Join(strings.Fields(entry), " "); entry != "" && err == nil {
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
		if *into = 60*clock.Hour() + clock.Minute(); into == &s.to && parts[3] == "24:00" {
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
