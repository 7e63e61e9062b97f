// Package listing lets the releases of a large namespace share what one of them has listed.
//
// No name leads from a workload to its pods, or from a chart to the Secrets that it has looked up. The API server has to read the whole
// namespace for such a list, so its work would grow with the square of the releases.
package listing

import (
	"reflect"
	"sync"
	"time"
)

// maxKept bounds the objects in all listings together, since each identity has its own.
const maxKept = 20_000

// Store keeps listings for a short time. The zero value is ready, and is safe for concurrent use.
type Store struct {
	mu   sync.Mutex
	kept map[key]entry
}

// Share is one release's access to a Store. With the zero value, nothing is shared.
type Share struct {
	Store *Store
	// Viewer is comparable, and stands for a cluster and an identity. Only the releases of one viewer share a listing.
	Viewer any
}

type key struct {
	viewer    any
	kind      reflect.Type
	namespace string
}

// Terms describe a listing that is offered.
type Terms struct {
	Namespace string
	// Begun is a time before its first request, and Life is how long it may be used from then on.
	Begun time.Time
	Life  time.Duration
	// Size counts its objects.
	Size int
}

type entry struct {
	Terms
	found any
}

// Find returns a namespace's listing that was begun after a time, and is not too old now, or nil.
func Find[T any](s Share, namespace string, after, now time.Time) *T {
	if s.Store == nil {
		return nil
	}
	s.Store.mu.Lock()
	defer s.Store.mu.Unlock()
	if e, kept := s.Store.kept[key{s.Viewer, reflect.TypeFor[T](), namespace}]; kept && e.Begun.After(after) && now.Sub(e.Begun) < e.Life {
		return e.found.(*T)
	}
	return nil
}

// Offer keeps a whole listing. Nothing may change what it refers to from then on.
func Offer[T any](s Share, terms Terms, found T) {
	if s.Store != nil {
		s.Store.keep(key{s.Viewer, reflect.TypeFor[T](), terms.Namespace}, entry{terms, &found})
	}
}

func (s *Store) keep(at key, e entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kept[at].Begun.After(e.Begun) {
		return
	}
	delete(s.kept, at)
	total := e.Size
	for _, other := range s.kept {
		total += other.Size
	}
	if total > maxKept && len(s.kept) > 0 {
		return
	}
	if s.kept == nil {
		s.kept = map[key]entry{}
	}
	s.kept[at] = e
	// The timer must not refer to the listing, which a newer one may replace long before.
	begun := e.Begun
	time.AfterFunc(e.Life, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.kept[at].Begun.Equal(begun) {
			delete(s.kept, at)
		}
	})
}
