package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/internal/turn"
)

// slotRecheck is for a release that has missed its call: whoever frees a slot wakes those that have waited longest.
const slotRecheck = 30 * time.Second

// slots limits how many releases move data at once.
type slots struct {
	mu sync.Mutex
	// shown is what the cache last showed, taken what it may not show yet, and freed what it may still show.
	shown, taken, freed sets.Set[client.ObjectKey]
	waiting             []client.ObjectKey
}

func movesData(status *v1alpha1.RemediationStatus) bool {
	return strings.Contains(status.Remedies, string(v1alpha1.MigratePVC)) || status.Restore != ""
}

// takeSlot says why the plan cannot move data yet, or "".
func (j *journal) takeSlot(ctx context.Context) (string, error) {
	if !movesData(&j.rem.Status) {
		return "", nil
	}
	if free, err := j.migrations.acquire(ctx, j.cache, j.key, j.ConcurrentMigrations); free || err != nil {
		return "", err
	}
	j.lookAgain(slotRecheck)
	j.wantsSlot = true
	return fmt.Sprintf("other releases are moving data, and --concurrent-migrations is %d", j.ConcurrentMigrations), nil
}

// yieldSlotAtLock has a plan do without its slot while it waits for its turn: the plan before it may need one to end.
func (j *journal) yieldSlotAtLock(steps []step.Step) {
	i := slices.IndexFunc(steps, func(s step.Step) bool { return s.ID == turn.LockStep })
	if i < 0 {
		return
	}
	lock := steps[i].Do
	steps[i].Do = func(ctx context.Context, env *step.Env) (step.Result, error) {
		result, err := lock(ctx, env)
		if !result.Done {
			j.freeSlot()
			return result, err
		}
		if why, err := j.takeSlot(ctx); why != "" || err != nil {
			return step.Result{Message: "waiting: " + why, Again: slotRecheck}, err
		}
		return result, nil
	}
}

func awaitsTurn(s v1alpha1.Step) bool {
	return s.ID == turn.LockStep && s.State == v1alpha1.StepRunning
}

func (p *pass) freeSlot() {
	for _, next := range p.migrations.release(p.key, p.ConcurrentMigrations) {
		p.wake(next)
	}
}

// acquire also counts this shard's plans that were running before a restart.
func (s *slots) acquire(ctx context.Context, cache client.Reader, key client.ObjectKey, limit int) (bool, error) {
	var list v1alpha1.RemediationList
	if err := cache.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	shown := sets.New[client.ObjectKey]()
	for _, rem := range list.Items {
		release := client.ObjectKey{Namespace: rem.Namespace, Name: rem.Spec.Release}
		if run := rem.Status.Run; rem.Status.Phase == v1alpha1.PhaseRunning && movesData(&rem.Status) && run != nil &&
			run.Stage != v1alpha1.StageVerifying && !run.AwaitsWindow && !slices.ContainsFunc(rem.Status.Steps, awaitsTurn) &&
			cache.Get(ctx, release, &helmv2.HelmRelease{}) == nil {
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

func (s *slots) busy() sets.Set[client.ObjectKey] { return s.shown.Difference(s.freed).Union(s.taken) }

// release returns the releases whose turn it now is.
func (s *slots) release(key client.ObjectKey, limit int) []client.ObjectKey {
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
func (s *slots) leave(key client.ObjectKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = slices.DeleteFunc(s.waiting, func(other client.ObjectKey) bool { return other == key })
}
