// Package claim implements the remedies migrate-pvc, rebind-pvc, expand-pvc, move-claim and restore-backup.
package claim

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// Remedy brings a claim to its new access mode, class or size, and keeps its data.
var Remedy = &remedy.Remedy{Name: v1alpha1.MigratePVC, Kinds: kinds(), Explain: explain, Plan: plan, Steps: steps}

const (
	modesField = "spec.accessModes"
	sizeField  = "spec.resources.requests.storage"
)

func kinds() []remedy.Kind {
	return []remedy.Kind{{
		Name: kube.Claims.Kind, Unnamed: []string{"spec", ""}, Handling: volume.Handling, Refuses: refusesResize, Advice: advice, Rerender: lookUpVolume,
		Outage: outage,
		Fields: []remedy.Field{
			{Path: modesField},
			{Path: "spec.storageClassName", Filled: true},
			{Path: sizeField},
			{Path: "spec.volumeName", Never: true, Filled: true},
			{Path: "spec.volumeMode", Never: true},
			{Path: "spec.selector", Never: true},
			{Path: "spec.dataSource", With: []string{"spec.dataSourceRef"}, Never: true},
		},
	}}
}

// refusesResize recognises the admission plugin's refusal to resize a claim, which names no field.
func refusesResize(err error) bool {
	return apierrors.IsForbidden(err) && !kube.IsDenial(err) &&
		(strings.Contains(err.Error(), "can be resized") || strings.Contains(err.Error(), "can be expanded"))
}

func advice(fields []string) string {
	return "A migration cannot change " + kube.ListOr(fields, "this") + " of a claim. " + remedy.Revert(fields) +
		", or add a claim under a new name and move the data yourself. Deleting the claim may erase its volume."
}

func explain(r message.Refusal) remedy.Explanation {
	e := remedy.Explanation{Does: "The data must move to a new volume under the same claim name. Its pods stop for the last " +
		"part of the copy, and the old volume is kept. Do not delete the claim: that may erase the data."}
	switch {
	case slices.Contains(r.Emptied, "spec.volumeName"), r.Replaced && slices.Contains(r.Fields, "spec"):
		e.Obstacle = "The request blanks the bound claim's volumeName, as force and replace always do, " +
			"so it would fail on a migrated claim too. " + remedy.TurnOffForce +
			", and see that the chart does not render an empty volumeName. Do not delete the claim."
	case slices.Contains(r.Emptied, "spec.storageClassName"):
		e.Obstacle = "The request empties the claim's storageClassName, which no migration cures. " +
			"Set it in the chart's values to the live claim's class, or to the class that you want to move to. Do not delete the claim."
	case len(r.Changed) > 0:
		e.Cause = "The claim differs in " + strings.Join(r.Changed, ", ") + "."
	case slices.Contains(r.Fields, sizeField):
		e.Cause = "If the claim was grown by hand and the chart has not kept up, it is never shrunk: set its size in the chart's values instead."
	case len(r.Fields) == 0:
		e.Cause = "If the storage can grow in place, setting allowVolumeExpansion on its class avoids the copy."
	}
	return e
}

func newCandidate(d *remedy.Draft, b *remedy.Blocker) *candidate {
	live := kube.As[corev1.PersistentVolumeClaim](b.Live)
	return &candidate{draft: d, blocker: b, live: live, work: remedy.Work[work](d, v1alpha1.MigratePVC), planned: &planned{
		Claim: volume.Claim{Change: b.Change, Volume: live.Spec.VolumeName, StatefulSet: b.MadeBy},
	}}
}

func (c *candidate) checkNotDeleted() error {
	if c.live.DeletionTimestamp != nil {
		return step.Failf("it is being deleted: set its volume %s to Retain now if you need the data", c.Volume)
	}
	return nil
}

func plan(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	c := newCandidate(d, b)
	if err := c.checkNotDeleted(); err != nil {
		return "", err
	}
	b.Advice = driftAdvice(b, c.live)
	if b.Advice != "" {
		return "", nil
	}
	for _, s := range migrations {
		if fits, err := s.fits(ctx, c); err != nil {
			return "", err
		} else if fits {
			c.Strategy = s.name()
			// A claim that grows stays the same claim, so no other plan has to wait for it.
			if s != (expand{}) {
				d.Shared = append(d.Shared, b.Ref)
			}
			return s.plan(ctx, c)
		}
	}
	return "", step.Failf("no strategy fits its volume")
}

func steps(frozen json.RawMessage, setup remedy.Setup) (all []step.Step, _ error) {
	var w work
	if json.Unmarshal(frozen, &w) != nil || slices.ContainsFunc(w.Alone, incomplete) || slices.ContainsFunc(w.Groups, (*group).incomplete) {
		return nil, remedy.ErrDamaged
	}
	spansNamespaces := slices.ContainsFunc(w.Groups, func(g *group) bool { return g.namespace() != w.Groups[0].namespace() })
	slices.SortStableFunc(w.Groups, func(a, b *group) int { return a.moveRank() - b.moveRank() })
	var stops []*stop
	for _, g := range w.Groups {
		stops = append(stops, g.stop(setup, spansNamespaces))
	}
	all = prepare(stops, setup.Mover.Concurrent)
	for _, s := range stops {
		all = append(all, s.cutOver()...)
	}
	for _, c := range w.Alone {
		all = append(all, c.layout(setup).steps[alone]...)
	}
	return all, nil
}
