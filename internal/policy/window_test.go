package policy

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

func withWindow(value string) *helmv2.HelmRelease {
	hr := &helmv2.HelmRelease{}
	hr.Annotations = map[string]string{v1alpha1.WindowAnnotation: value}
	return hr
}

func TestWhenAWindowOpens(t *testing.T) {
	g := NewWithT(t)
	at := func(text string) time.Time {
		parsed, err := time.Parse("Mon 2006-01-02 15:04", text)
		g.Expect(err).NotTo(HaveOccurred())
		return parsed
	}
	// Times are in UTC. An empty one stands for open.
	for _, c := range [][3]string{
		{"02:00-05:00 UTC", "Mon 2027-01-04 02:00", ""},
		{"02:00-05:00 UTC", "Mon 2027-01-04 05:00", "Tue 2027-01-05 02:00"},
		{"Sat,Sun 02:00-05:00 Europe/Paris", "Mon 2027-01-04 02:00", "Sat 2027-01-09 01:00"},
		{"Sat,Sun 02:00-05:00 Europe/Paris", "Mon 2027-07-05 02:00", "Sat 2027-07-10 00:00"},
		{" saturday, SUN  2:00 – 5:00  Europe/Paris\r\n", "Mon 2027-01-04 02:00", "Sat 2027-01-09 01:00"},
		{"Fri 22:00-02:00 UTC", "Sat 2027-01-09 01:59", ""},
		{"Sat 22:00-02:00 UTC", "Sat 2027-01-09 01:59", "Sat 2027-01-09 22:00"},
		{"Fri - Mon 00:00-24:00 UTC", "Mon 2027-01-04 23:59", ""},
		{"Fri-Mon 00:00-24:00 UTC", "Tue 2027-01-05 00:00", "Fri 2027-01-08 00:00"},
		{"Mon 01:00-02:00 Pacific/Auckland", "Sun 2027-01-03 12:30", ""},
		{"Sun 09:00-10:00 UTC; Tue 03:00-04:00 UTC;", "Mon 2027-01-04 00:00", "Tue 2027-01-05 03:00"},
		{"2027-03-01 22:00-02:00 America/New_York", "Mon 2027-01-04 00:00", "Tue 2027-03-02 03:00"},
		// That night has no such hour.
		{"Sun 02:00-03:00 Europe/Paris", "Sat 2027-03-27 12:00", "Sun 2027-04-04 00:00"},
		{"Sun 02:00-03:00 America/New_York", "Sun 2027-03-14 06:00", "Sun 2027-03-21 06:00"},
		// A window whose start the clocks skip opens when they jump, and one whose end they skip closes then.
		{"2027-03-14 02:00-05:00 America/New_York", "Sun 2027-03-14 06:00", "Sun 2027-03-14 07:00"},
		{"2027-03-14 02:30-05:00 America/New_York", "Sun 2027-03-14 06:30", "Sun 2027-03-14 07:00"},
		{"2027-03-28 02:30-05:00 Europe/Paris", "Sun 2027-03-28 00:00", "Sun 2027-03-28 01:00"},
		{"00:00-02:30 America/New_York", "Sun 2027-03-14 06:59", ""},
		{"00:00-02:30 Europe/Paris", "Sun 2027-03-28 01:00", "Sun 2027-03-28 22:00"},
		{"01:00-02:30 Australia/Sydney", "Sat 2027-10-02 16:00", "Sun 2027-10-03 14:00"},
		{"02:15-04:00 Australia/Lord_Howe", "Sat 2027-10-02 15:00", "Sat 2027-10-02 15:30"},
		{"Sun 00:00-03:00 America/Havana", "Sun 2027-03-14 04:00", "Sun 2027-03-14 05:00"},
		{"Sun 00:00-24:00 America/Santiago", "Sun 2027-09-05 03:00", "Sun 2027-09-05 04:00"},
		// When the clocks go back, a window that has ended stays closed, and one that they have left waits for them.
		{"00:00-02:30 Europe/Paris", "Sun 2027-10-31 00:30", "Sun 2027-10-31 23:00"},
		{"00:00-02:30 Europe/Paris", "Sun 2027-10-31 01:15", "Sun 2027-10-31 23:00"},
		{"01:30-05:00 America/New_York", "Sun 2027-11-07 05:30", ""},
		{"01:30-05:00 America/New_York", "Sun 2027-11-07 06:00", "Sun 2027-11-07 06:30"},
		{"01:00-02:00 America/New_York", "Sun 2027-11-07 06:59", ""},
		{"2040-12-31 22:00-02:00 Europe/Paris", "Mon 2040-12-31 12:00", "Mon 2040-12-31 21:00"},
	} {
		closed := ClosedAt(withWindow(c[0]), at(c[1]))
		if c[2] == "" {
			g.Expect(closed).To(BeZero(), "%q", c)
		} else {
			g.Expect(closed.Until).To(BeTemporally("==", at(c[2])), "%q", c)
		}
	}
	g.Expect(ClosedAt(&helmv2.HelmRelease{}, time.Now())).To(BeZero())
	g.Expect(ClosedAt(withWindow("2020-01-01 01:00-02:00 UTC"), time.Now())).To(And(HaveField("Why", ContainSubstring("has passed")), HaveField("Until", BeZero())))
}

func TestWindowThatTheClocksSkipSaysSo(t *testing.T) {
	closed := ClosedAt(withWindow("2027-03-14 02:00-03:00 America/New_York"), time.Date(2027, time.March, 1, 0, 0, 0, 0, time.UTC))
	NewWithT(t).Expect(closed).To(And(HaveField("Why", ContainSubstring("the clocks skip")), HaveField("Until", BeZero())))
}

// TestWindowFollowsTheClock draws windows around changes of the clocks, and compares them with a watch on the zone's clock.
func TestWindowFollowsTheClock(t *testing.T) {
	const tick = 15 * time.Minute
	zones := []string{
		"America/New_York", "Europe/Paris", "Europe/Dublin", "Australia/Sydney", "Pacific/Auckland", "Australia/Lord_Howe", "America/St_Johns",
		"Pacific/Chatham", "America/Santiago", "America/Havana", "Asia/Beirut", "Africa/Cairo", "America/Nuuk", "Antarctica/Troll",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		zone, err := time.LoadLocation(zones[random.IntN(len(zones))])
		NewWithT(t).Expect(err).NotTo(HaveOccurred())
		// face is what the zone's clock shows, as a time in UTC.
		face := func(instant time.Time) time.Time {
			_, offset := instant.In(zone).Zone()
			return instant.UTC().Add(time.Duration(offset) * time.Second)
		}
		_, change := time.Date(2027+random.IntN(20), time.Month(1+6*random.IntN(2)), 15, 0, 0, 0, 0, zone).ZoneBounds()
		from := face(change).Add(time.Duration(random.IntN(24)-16) * tick)
		to := from.Add(time.Duration(1+random.IntN(16)) * tick)
		day := from.Format([]string{time.DateOnly, "Mon"}[random.IntN(2)])
		window := fmt.Sprintf("%s %s-%s %s", day, from.Format("15:04"), to.Format("15:04"), zone)

		var ended bool
		var promised time.Time
		for now := change.Add(-8 * time.Hour); now.Before(change.Add(8 * time.Hour)); now = now.Add(tick) {
			ended = ended || !face(now).Before(to)
			open, closed := !ended && !face(now).Before(from), ClosedAt(withWindow(window), now)
			if open != (closed == Closed{}) {
				t.Fatalf("%q at %s: open should be %v, but got %+v", window, now.In(zone), open, closed)
			}
			if !promised.IsZero() && open != !now.Before(promised) {
				t.Fatalf("%q was to open at %s, and at %s open is %v", window, promised, now.In(zone), open)
			}
			promised = closed.Until
		}
	}
}

func TestWindowThatCannotBeReadIsClosed(t *testing.T) {
	for value, cause := range map[string]string{
		"":                            "empty",
		"00:00-24:00":                 "time zone",
		"00:00-24:00 Local":           "time zone",
		"00:00-24:00 Paris":           "time zone",
		"0 2 * * 6":                   "no hours",
		"02:00-25:00 UTC":             "25:00 is not a time",
		"02:00-02:00 UTC":             "ends as it begins",
		"Sa 02:00-03:00 UTC":          `"Sa" is not a day`,
		"00:00-24:00 UTC; weekends":   "no hours",
		"2027-02-30 01:00-02:00 UTC":  "is not a day",
		strings.Repeat("Mon,", 1<<16): "longer than",
	} {
		g, hr := NewWithT(t), withWindow(value)
		g.Expect(ClosedAt(hr, time.Now())).To(And(HaveField("Why", ContainSubstring(cause)), HaveField("Until", BeZero())))
		g.Expect(AnnotationFaults(hr)).To(ConsistOf(ContainSubstring(cause)))
	}
}
