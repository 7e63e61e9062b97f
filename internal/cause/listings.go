package cause

import (
	"sync"
	"time"
)

// No name leads from a workload to its pods, or from an object to its events, so the API server has to read the whole namespace.
// The looks at a large namespace's releases therefore share a listing. It lasts longer the more it has cost.
const (
	// minShared is the number of objects below which each look makes its own listing.
	minShared     = 100
	lifePerObject = 20 * time.Millisecond
	maxLife       = time.Minute
	// maxKept bounds the objects in all listings together, since each identity has its own.
	maxKept = 20_000
)

// Listings keeps the listings of large namespaces for a short time. The zero value is ready, and several looks may use it at once.
type Listings struct {
	mu   sync.Mutex
	kept map[listingKey]*namespace
}

// Share is a look's access to Listings. With the zero value, the look reads everything itself.
type Share struct {
	Listings *Listings
	// Viewer is comparable, and stands for a cluster and an identity. Only the looks of one viewer share a listing.
	Viewer any
}

type listingKey struct {
	viewer    any
	namespace string
}

// find returns a listing that was begun after a time, and is not too old now, or nil.
func (s Share) find(name string, after, now time.Time) *namespace {
	if s.Listings == nil {
		return nil
	}
	s.Listings.mu.Lock()
	defer s.Listings.mu.Unlock()
	if ns := s.Listings.kept[listingKey{s.Viewer, name}]; ns != nil && ns.begun.After(after) && now.Sub(ns.begun) < ns.life() {
		return ns
	}
	return nil
}

// offer keeps a copy of a listing, if that is large and whole. Nothing may change what its maps hold from then on.
func (s Share) offer(ns namespace) {
	if s.Listings == nil || ns.size < minShared || ns.partial {
		return
	}
	l, key := s.Listings, listingKey{s.Viewer, ns.name}
	l.mu.Lock()
	defer l.mu.Unlock()
	if older := l.kept[key]; older != nil && older.begun.After(ns.begun) {
		return
	}
	delete(l.kept, key)
	total := ns.size
	for _, other := range l.kept {
		total += other.size
	}
	if total > maxKept && len(l.kept) > 0 {
		return
	}
	if l.kept == nil {
		l.kept = map[listingKey]*namespace{}
	}
	ns.borrowed = true
	l.kept[key] = &ns
	// The timer must not refer to the listing, which a newer one may replace long before.
	begun := ns.begun
	time.AfterFunc(ns.life(), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if kept := l.kept[key]; kept != nil && kept.begun.Equal(begun) {
			delete(l.kept, key)
		}
	})
}

func (ns *namespace) life() time.Duration { return min(time.Duration(ns.size)*lifePerObject, maxLife) }

// lastChange returns a time by which Flux had written the release's conditions. Their times are rounded down to whole seconds.
func (f *facts) lastChange() (last time.Time) {
	for _, c := range f.hr.Status.Conditions {
		if c.LastTransitionTime.After(last) {
			last = c.LastTransitionTime.Time
		}
	}
	return last.Add(time.Second)
}
