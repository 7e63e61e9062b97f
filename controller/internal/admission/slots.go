package admission

import (
	"context"
	"slices"
	"sync"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/cache"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// slotRecheck is a fallback. Usually, whoever frees a slot wakes the releases that have waited longest.
const slotRecheck = 30 * time.Second

// Slots limits how many releases move data at once.
type Slots struct {
	mu sync.Mutex
	// shown is what the cache last showed, taken what it may not show yet, and freed what it may still show.
	shown, taken, freed sets.Set[client.ObjectKey]
	waiting             []client.ObjectKey
}

// acquire takes a slot if one is free. It also counts this shard's plans that were running before a restart.
func (s *Slots) acquire(ctx context.Context, shard client.Reader, key client.ObjectKey, limit int) (bool, error) {
	var list v1alpha1.RemediationList
	if err := shard.List(ctx, &list, client.MatchingFields{cache.PhaseIndex: string(v1alpha1.PhaseRunning)}, client.UnsafeDisableDeepCopy); err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	shown := sets.New[client.ObjectKey]()
	for _, rem := range list.Items {
		release := client.ObjectKey{Namespace: rem.Namespace, Name: rem.Spec.Release}
		if run := rem.Status.Run; policy.MovesData(&rem.Status.Plan) && run != nil &&
			run.Stage != v1alpha1.StageVerifying && !run.AwaitsWindow && !slices.ContainsFunc(rem.Status.Steps, policy.AwaitsTurn) &&
			shard.Get(ctx, release, &helmv2.HelmRelease{}) == nil {
			shown.Insert(release)
		}
	}
	s.shown, s.taken, s.freed = shown, s.taken.Clone(), s.freed.Intersection(shown)
	if s.busy().Delete(key).Len() >= limit {
		if !slices.Contains(s.waiting, key) {
			s.waiting = append(s.waiting, key)
		}
		return false, nil
	}
	s.taken.Insert(key)
	s.freed.Delete(key)
	return true, nil
}

func (s *Slots) busy() sets.Set[client.ObjectKey] { return s.shown.Difference(s.freed).Union(s.taken) }

// release frees a slot, and returns the releases whose turn it now is.
func (s *Slots) release(key client.ObjectKey, limit int) []client.ObjectKey {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.taken.Has(key) && (!s.shown.Has(key) || s.freed.Has(key)) {
		return nil
	}
	s.taken.Delete(key)
	s.freed.Insert(key)
	return slices.Clone(s.waiting[:min(len(s.waiting), max(limit-s.busy().Len(), 0))])
}

// leave takes a release out of the line.
func (s *Slots) leave(key client.ObjectKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = slices.DeleteFunc(s.waiting, func(other client.ObjectKey) bool { return other == key })
}
