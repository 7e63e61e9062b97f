package policy

import (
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
