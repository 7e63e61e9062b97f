package controller

import (
	"context"
	"strings"
	"sync"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// slots limits how many releases move data at once.
type slots struct {
	mu sync.Mutex
	// taken holds what the cache may not show yet.
	taken sets.Set[client.ObjectKey]
}

func movesData(status *v1alpha1.RemediationStatus) bool {
	return strings.Contains(status.Remedies, string(v1alpha1.MigratePVC))
}

// acquire also counts this shard's plans that were running before a restart.
func (s *slots) acquire(ctx context.Context, cache client.Reader, key client.ObjectKey, limit int) (bool, error) {
	var list v1alpha1.RemediationList
	if err := cache.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	busy := s.taken.Clone()
	for _, rem := range list.Items {
		release := client.ObjectKey{Namespace: rem.Namespace, Name: rem.Spec.Release}
		if run := rem.Status.Run; rem.Status.Phase == v1alpha1.PhaseRunning && movesData(&rem.Status) && run != nil &&
			run.Stage != v1alpha1.StageVerifying && cache.Get(ctx, release, &helmv2.HelmRelease{}) == nil {
			busy.Insert(release)
		}
	}
	if busy.Delete(key).Len() >= limit {
		return false, nil
	}
	s.taken = s.taken.Clone().Insert(key)
	return true, nil
}

func (s *slots) release(key client.ObjectKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken.Delete(key)
}
