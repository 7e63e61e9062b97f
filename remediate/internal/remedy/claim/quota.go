package claim

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/step"
)

// checkQuota checks that there is room for the staging claim and the backup claim, in addition to the claim itself.
func (c *candidate) checkQuota(ctx context.Context, staging, kept *corev1.PersistentVolumeClaim) error {
	live := c.live
	added, by := peak(usageByQuota(live), usageByQuota(staging)), "the staging and backup claims need"
	switch {
	case c.Vacant && c.UID == "":
		by = "the staging claim and the new claim need"
	case c.Vacant:
		added, by = usageByQuota(staging), "the staging claim needs"
	}
	// The quota counts a kept staging claim already. The plan uses it, or runs only once it is gone.
	if kept != nil {
		for name, amount := range usageByQuota(kept) {
			rest := added[name].DeepCopy()
			rest.Sub(amount)
			added[name] = rest
		}
	}
	return c.reserveQuota(ctx, added, by)
}

// reserveQuota checks that there is room for what this claim adds, together with the plan's earlier claims.
func (c *candidate) reserveQuota(ctx context.Context, added corev1.ResourceList, by string) error {
	w, live := c.work, c.live
	if w.demand == nil {
		w.demand = map[string]corev1.ResourceList{}
	}
	demand := w.demand[live.Namespace]
	if demand == nil {
		demand = corev1.ResourceList{}
		w.demand[live.Namespace] = demand
	}
	for name, amount := range added {
		amount.Add(demand[name])
		demand[name] = amount
	}

	var quotas corev1.ResourceQuotaList
	if err := c.draft.Client.List(ctx, &quotas, client.InNamespace(live.Namespace)); err != nil {
		return err
	}
	for _, quota := range quotas.Items {
		for _, name := range slices.Sorted(maps.Keys(demand)) {
			free, limited := quota.Status.Hard[name]
			free.Sub(quota.Status.Used[name])
			if need := demand[name]; limited && free.Cmp(need) < 0 {
				return step.Failf("quota %s leaves %s of %s, and %s %s: raise it", quota.Name, &free, name, by, &need)
			}
		}
	}
	return nil
}

// peak returns the most quota that a migration adds.
// The staging and backup claims exist first alongside the old claim, and then alongside the new one.
func peak(old, wanted corev1.ResourceList) corev1.ResourceList {
	result := maps.Clone(old)
	for name, amount := range wanted {
		larger := old[name]
		if amount.Cmp(larger) > 0 {
			larger = amount.DeepCopy()
		}
		larger.Add(amount)
		result[name] = larger
	}
	return result
}

func usageByQuota(claim *corev1.PersistentVolumeClaim) corev1.ResourceList {
	one, size := *resource.NewQuantity(1, resource.DecimalSI), *claim.Spec.Resources.Requests.Storage()
	if capacity := claim.Status.Capacity.Storage(); capacity.Cmp(size) > 0 {
		size = *capacity
	}
	class := corev1.ResourceName(ptr.Deref(claim.Spec.StorageClassName, "") + ".storageclass.storage.k8s.io/")
	return corev1.ResourceList{
		corev1.ResourcePersistentVolumeClaims:            one,
		"count/" + corev1.ResourcePersistentVolumeClaims: one,
		class + corev1.ResourcePersistentVolumeClaims:    one,
		corev1.ResourceRequestsStorage:                   size,
		class + corev1.ResourceRequestsStorage:           size,
	}
}
