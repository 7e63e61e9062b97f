package controller

import (
	"maps"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// maxLull outlasts most stops. A longer one is spent on copying, to which our load adds little.
	maxLull     = 15 * time.Second
	lullRecheck = 2 * time.Second
	// maxPutOff lets diagnoses through while one stop follows another, as in a rollout.
	maxPutOff = time.Minute
)

// lull keeps a flood of failures from lengthening a stop: their diagnoses and waiting plans, which take up the workers and the API server,
// are put off until it is over.
type lull struct {
	mu sync.Mutex
	// stops has the time at which each release's stop no longer counts.
	stops map[client.ObjectKey]time.Time
	// flooded is when the first diagnosis was put off, which shortens the queue.
	flooded time.Time
}

func (l *lull) begin(key client.ObjectKey, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stops == nil {
		l.stops = map[client.ObjectKey]time.Time{}
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(l.stops)), now.Before) {
		l.flooded = time.Time{}
	}
	l.stops[key] = now.Add(maxLull)
}

func (l *lull) end(key client.ObjectKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.stops, key)
}

// putsOff reports whether a diagnosis should wait.
func (l *lull) putsOff(now time.Time, flood bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.stops, func(_ client.ObjectKey, until time.Time) bool { return until.Before(now) })
	switch {
	case len(l.stops) == 0:
		l.flooded = time.Time{}
	case flood && l.flooded.IsZero():
		l.flooded = now
	}
	return !l.flooded.IsZero() && now.Sub(l.flooded) < maxPutOff
}
