package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// rateWindow smooths out the mover's batches, yet lets a stall show.
const rateWindow = 20 * time.Second

// meter measures a copy's recent rate.
type meter struct {
	claim   string
	samples []sample
}

type sample struct {
	at    time.Time
	bytes int64
}

// observe starts afresh when the count does: for another claim, pass or activity.
func (m *meter) observe(p *v1alpha1.Progress, now time.Time) {
	if p == nil {
		*m = meter{}
		return
	}
	if n := len(m.samples); p.Claim != m.claim || n > 0 && p.BytesDone < m.samples[n-1].bytes {
		*m = meter{claim: p.Claim}
	}
	m.samples = append(m.samples, sample{now, p.BytesDone})
	for len(m.samples) > 2 && now.Sub(m.samples[1].at) > rateWindow {
		m.samples = m.samples[1:]
	}
}

// rate is in bytes a second, and 0 if it is not known.
func (m *meter) rate(now time.Time) float64 {
	if len(m.samples) < 2 {
		return 0
	}
	first, last := m.samples[0], m.samples[len(m.samples)-1]
	elapsed := last.at.Sub(first.at)
	if elapsed < time.Second/2 || now.Sub(last.at) > rateWindow {
		return 0
	}
	return float64(last.bytes-first.bytes) / elapsed.Seconds()
}

// describeProgress draws a bar in the room that width leaves beside the figures.
func describeProgress(p *v1alpha1.Progress, rate float64, width int) string {
	label := fmt.Sprintf("%-9s %s", cmp.Or(p.Activity, "copying"), p.Claim)
	if p.BytesTotal <= 0 {
		return label
	}
	done := min(max(p.BytesDone, 0), p.BytesTotal)
	share := float64(done) / float64(p.BytesTotal)
	figures := fmt.Sprintf("%3d%% %s of %s", int(100*share), size(done), size(p.BytesTotal))
	if rate >= 1 {
		figures += fmt.Sprintf(", %s/s", size(int64(rate)))
		const year = 365 * 24 * 3600
		if left := float64(p.BytesTotal-done) / rate; left > 0 && left < year {
			figures += ", " + duration.HumanDuration(time.Duration(left+1)*time.Second) + " left"
		}
	}
	if width == 0 {
		return oneLine(label + ": " + figures)
	}
	// The figures' room is fixed, so that the bar keeps its length as they change.
	const figuresRoom, shortest, longest = 48, 10, 30
	label = cut(label, max(width-figuresRoom-shortest-2, 16))
	length := min(width-figuresRoom-utf8.RuneCountInString(label)-2, longest)
	if length < shortest {
		return label + " " + figures
	}
	filled := int(share * float64(length))
	return label + " " + strings.Repeat("█", filled) + strings.Repeat("░", length-filled) + " " + figures
}
