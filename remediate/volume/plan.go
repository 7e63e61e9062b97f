package volume

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// Planner works out the migrations of one plan. It changes nothing.
type Planner struct {
	Cluster step.Cluster
	Owner   step.Owner
	Options Options

	// Groups are the migrations so far, in the order in which they were added.
	Groups []*Group

	inventories map[string]*inventory
	// demand is the quota that the migrations so far take, by namespace.
	demand map[string]corev1.ResourceList
}

// Add plans a bound claim's migration, and returns its impact. A final error says what to change instead.
func (p *Planner) Add(ctx context.Context, change replace.Change, live *corev1.PersistentVolumeClaim, statefulSet string) (string, error) {
	c := &Claim{
		Change: change, Volume: live.Spec.VolumeName, StatefulSet: statefulSet,
		Exclusive: slices.Contains(live.Spec.AccessModes, corev1.ReadWriteOncePod),
	}
	staging, err := c.staging(live, "dry-run")
	if err != nil {
		return "", err
	}
	if err := p.checkStorage(ctx, live, staging, replace.Value(c.Target, "spec.volumeName") != nil); err != nil {
		return "", err
	}
	if p.inventories == nil {
		p.inventories, p.demand = map[string]*inventory{}, map[string]corev1.ResourceList{}
	}
	if p.inventories[c.Namespace] == nil {
		if p.inventories[c.Namespace], err = takeInventory(ctx, p.Cluster.Client, c.Namespace); err != nil {
			return "", err
		}
	}
	use, err := p.inventories[c.Namespace].usageOf(c.Name, p.Owner)
	if err != nil {
		return "", err
	}
	if use.pod != nil {
		c.Mover = placementOf(use.pod, c.Name)
	}
	if err := p.checkQuota(ctx, live, staging); err != nil {
		return "", err
	}
	if err := c.admit(ctx, p.Cluster, p.Options); err != nil {
		return "", err
	}
	if err := p.Cluster.Client.Create(ctx, staging, client.DryRunAll); err != nil {
		return "", fmt.Errorf("the staging claim is refused: %w", err)
	}
	p.join(c, use.consumers)
	return impact(c, live, use), nil
}

func (p *Planner) checkStorage(ctx context.Context, live, staging *corev1.PersistentVolumeClaim, pinned bool) error {
	class := ptr.Deref(staging.Spec.StorageClassName, "")
	switch {
	case live.Status.Phase != corev1.ClaimBound:
		return step.Failf("it is %s: bind it to its volume %s again, or delete it", live.Status.Phase, live.Spec.VolumeName)
	case ptr.Deref(live.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock:
		return step.Failf("it is a block volume, and we copy only files: copy the device to a claim of another name and use that in the chart")
	case pinned || staging.Spec.Selector != nil:
		return step.Failf("the chart ties it to a volume by volumeName or a selector, so it cannot move to a new one: " +
			"provide that volume yourself, under a claim of another name")
	case foreignFinalizer(live) != "":
		return step.Failf("the finalizer %s would keep it from being replaced: wait for its controller to take it off, or ask it to", foreignFinalizer(live))
	case class == "":
		return step.Failf("it has no storage class to provide a new volume: set storageClassName in the chart's values")
	}
	found, err := step.Find(ctx, p.Cluster.Own, "", class, &storagev1.StorageClass{})
	if !found && err == nil {
		return step.Failf("storage class %s does not exist: create it, or name another in the chart's values", class)
	}
	return err
}

// join puts a claim into one group with every claim that shares its stop.
func (p *Planner) join(c *Claim, consumers []Consumer) {
	joined := &Group{}
	at := len(p.Groups)
	var others []*Group
	for _, g := range p.Groups {
		if !slices.ContainsFunc(consumers, func(consumer Consumer) bool { return g.sharesStop(c, consumer) }) {
			others = append(others, g)
			continue
		}
		at = min(at, len(others))
		joined.Claims, consumers = append(joined.Claims, g.Claims...), append(consumers, g.Consumers...)
	}
	joined.Claims = append(joined.Claims, c)
	for _, consumer := range consumers {
		if i := slices.IndexFunc(joined.Consumers, func(known Consumer) bool { return known.Ref == consumer.Ref }); i >= 0 {
			joined.Consumers[i].Orphan = joined.Consumers[i].Orphan || consumer.Orphan
		} else {
			joined.Consumers = append(joined.Consumers, consumer)
		}
	}
	p.Groups = slices.Insert(others, min(at, len(others)), joined)
}

// sharesStop reports whether stopping a consumer for c also stops it for this group.
// A StatefulSet's replicas stop one at a time, so there the claims must be of the same replica.
func (g *Group) sharesStop(c *Claim, consumer Consumer) bool {
	if !slices.ContainsFunc(g.Consumers, func(known Consumer) bool { return known.Ref == consumer.Ref }) {
		return false
	}
	return c.StatefulSet != consumer.Name || slices.ContainsFunc(g.Claims, func(other *Claim) bool {
		return other.StatefulSet == c.StatefulSet && Ordinal(other.Name) == Ordinal(c.Name)
	})
}

// Ordinal returns the number that ends the name of a StatefulSet's claim.
func Ordinal(claim string) int {
	ordinal, _ := strconv.Atoi(claim[strings.LastIndex(claim, "-")+1:])
	return ordinal
}

func impact(c *Claim, live *corev1.PersistentVolumeClaim, use usage) string {
	var stopped []string
	for _, consumer := range use.consumers {
		if c.StatefulSet == consumer.Name && consumer.Orphan {
			stopped = append(stopped, fmt.Sprintf("pod %s-%d", consumer.Name, Ordinal(c.Name)))
		} else {
			stopped = append(stopped, consumer.Kind+" "+consumer.Name)
		}
	}
	size, who := live.Status.Capacity.Storage(), strings.Join(stopped, ", ")
	text := fmt.Sprintf("Copies up to %s while the application runs, then stops %s for the last changes.", size, who)
	if len(stopped) == 0 {
		text = fmt.Sprintf("Copies up to %s. No workload has to stop.", size)
	} else if c.Exclusive {
		text = fmt.Sprintf("Stops %s for the whole copy of up to %s, because the claim is ReadWriteOncePod.", who, size)
	}
	if use.rolling != "" {
		text += " Deployment " + use.rolling + " is in the middle of a rollout, and only its new pods will start again."
	}
	if use.jobs {
		text += " Waits for Jobs that use it, and deletes their finished pods."
	}
	return text + " The old volume stays, in a backup claim."
}

// Needs lists the permissions that a group's steps use with the release's identity.
func (g *Group) Needs() []step.Need {
	namespace := g.namespace()
	needs := slices.Concat(
		step.Needs(namespace, "persistentvolumeclaims", "get", "watch", "create", "patch", "delete"),
		step.Needs(namespace, "jobs.batch", "get", "watch", "create", "delete"),
		step.Needs(namespace, "pods", "list", "watch", "delete"))
	for _, consumer := range g.Consumers {
		switch {
		case consumer.Orphan:
			needs = append(needs, consumer.Needs("get", "watch", "delete", "create", "patch")...)
		case consumer.Kind == "CronJob":
			needs = append(needs, consumer.Needs("get", "patch")...)
		default:
			needs = slices.Concat(needs, consumer.Needs("get"),
				step.Needs(namespace, consumer.Resource().GroupResource().String()+"/scale", "patch"))
		}
	}
	return needs
}

// OwnNeeds lists the permissions that a migration uses with our own rights.
func OwnNeeds() []step.Need { return step.Needs("", "persistentvolumes", "get", "patch") }
