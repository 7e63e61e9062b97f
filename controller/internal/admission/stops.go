package admission

import (
	"maps"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// maxStop outlasts most stops. A longer one is spent on copying, to which our load adds little.
	maxStop = 15 * time.Second
	// maxPutOff lets diagnoses through while one stop follows another, as in a rollout.
	maxPutOff = time.Minute
)

// Stops tracks the applications that plans have stopped. A flood of failures would lengthen such a stop, because
// diagnoses take up the workers and the API server. So they are put off until it is over.
type Stops struct {
	mu sync.Mutex
	// until has the time at which each release's stop no longer counts.
	until map[client.ObjectKey]time.Time
	// flooded is when the first diagnosis was put off. The flood counts from then on, although putting off shortens the queue.
	flooded time.Time
}

// Begin notes that a release's application is about to be stopped.
func (s *Stops) Begin(key client.ObjectKey, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.until == nil {
		s.until = map[client.ObjectKey]time.Time{}
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(s.until)), now.Before) {
		s.flooded = time.Time{}
	}
	s.until[key] = now.Add(maxStop)
}

// End notes that it runs again.
func (s *Stops) End(key client.ObjectKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.until, key)
}

// PutsOff reports whether a diagnosis should wait. Flood says whether the queue is long.
func (s *Stops) PutsOff(now time.Time, flood bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.until, func(_ client.ObjectKey, until time.Time) bool { return until.Before(now) })
	switch {
	case len(s.until) == 0:
		s.flooded = time.Time{}
	case flood && s.flooded.IsZero():
		s.flooded = now
	}
	return !s.flooded.IsZero() && now.Sub(s.flooded) < maxPutOff
}
