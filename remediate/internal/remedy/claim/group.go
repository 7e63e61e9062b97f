package claim

import (
	"context"
	"slices"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
)

// group is a set of claims that share one stop, because they share a consumer.
type group struct {
	Claims    []*planned          `json:"claims"`
	Consumers []consumer.Consumer `json:"consumers,omitempty"`
}

func (g *group) namespace() string { return g.Claims[0].Namespace }

func (g *group) incomplete() bool {
	return g == nil || len(g.Claims) == 0 || slices.ContainsFunc(g.Claims, incomplete) ||
		slices.ContainsFunc(g.Claims, func(c *planned) bool { return c.Namespace != g.namespace() }) ||
		slices.ContainsFunc(g.Consumers, func(c consumer.Consumer) bool {
			return c.Namespace != g.namespace() || c.Orphan && !c.Is(kube.StatefulSets)
		})
}

// usage returns who mounts the claim, provided that we can stop them all and start them again.
func (c *candidate) usage(ctx context.Context) (use consumer.Usage, err error) {
	w, d := c.work, c.draft
	if w.inventories == nil {
		w.inventories = map[string]*consumer.Inventory{}
	}
	if w.inventories[c.Namespace] == nil {
		if w.inventories[c.Namespace], err = consumer.TakeInventory(ctx, d.Client, c.Namespace); err != nil {
			return use, err
		}
	}
	if use, err = w.inventories[c.Namespace].UsageOf(c.Name, d.Owner); err != nil {
		return use, err
	}
	if c.Heir != nil {
		if err := c.addHeirsUsage(ctx, &use); err != nil {
			return use, err
		}
	}
	for _, user := range use.Consumers {
		if !user.Orphan {
			continue
		}
		live, err := user.Get(ctx, d.Client)
		if live != nil {
			err = consumer.ProveReturn(ctx, d.Client, live)
		}
		if err != nil {
			return use, err
		}
	}
	return use, nil
}

// join puts the claim into one group with every claim that shares its stop.
func (c *candidate) join(consumers []consumer.Consumer) {
	c.draft.Need(kube.Pods.In(c.Namespace).Needs("list", "watch", "delete"), c.Needs("get", "watch", "create", "patch", "delete"))
	c.draft.OwnNeeds = append(c.draft.OwnNeeds, kube.Ref{APIVersion: "v1", Kind: "PersistentVolume"}.Needs("get", "patch")...)
	for _, user := range consumers {
		c.draft.Need(user.Needs())
		c.draft.Shared = append(c.draft.Shared, user.Ref)
	}
	joined, at := &group{}, len(c.work.Groups)
	var others []*group
	for _, g := range c.work.Groups {
		if !slices.ContainsFunc(consumers, func(user consumer.Consumer) bool { return g.sharesStop(c.planned, user) }) {
			others = append(others, g)
			continue
		}
		at = min(at, len(others))
		joined.Claims, consumers = append(joined.Claims, g.Claims...), append(consumers, g.Consumers...)
	}
	joined.Claims = append(joined.Claims, c.planned)
	for _, user := range consumers {
		if i := slices.IndexFunc(joined.Consumers, func(known consumer.Consumer) bool { return known.Ref == user.Ref }); i >= 0 {
			joined.Consumers[i].Orphan = joined.Consumers[i].Orphan || user.Orphan
		} else {
			joined.Consumers = append(joined.Consumers, user)
		}
	}
	c.work.Groups = slices.Insert(others, min(at, len(others)), joined)
}

// group returns the group that the claim has joined.
func (c *candidate) group() *group {
	return c.work.Groups[slices.IndexFunc(c.work.Groups, func(g *group) bool { return slices.Contains(g.Claims, c.planned) })]
}

// sharesStop reports whether stopping a consumer for c also stops it for this group.
// A StatefulSet's replicas stop one at a time, so there the claims must be of the same replica.
func (g *group) sharesStop(c *planned, user consumer.Consumer) bool {
	// Data under a new name sends the plan back, which is possible only before the first stop has ended.
	if c.replacesUsedClaim() && g.moveRank() == 0 && g.namespace() == c.Namespace {
		return true
	}
	if !slices.ContainsFunc(g.Consumers, func(known consumer.Consumer) bool { return known.Ref == user.Ref }) {
		return false
	}
	return c.StatefulSet != user.Name || c.stopsAllReplicas() || slices.ContainsFunc(g.Claims, func(other *planned) bool {
		return other.StatefulSet == c.StatefulSet && kube.Ordinal(other.Name) == kube.Ordinal(c.Name)
	})
}
