package apitest

import (
	"crypto/sha256"
	"fmt"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// report writes the status that helm-controller leaves after the attempt that made the first of the records.
func (r *Release) report(hr *helmv2.HelmRelease, records []*record, refusal string) {
	r.t.Helper()
	before, latest := hr.DeepCopy(), records[0]
	action, reason := helmv2.ReleaseActionUpgrade, helmv2.UpgradeSucceededReason
	if len(records) == 1 {
		action, reason = helmv2.ReleaseActionInstall, helmv2.InstallSucceededReason
	}
	hr.Status = helmv2.HelmReleaseStatus{
		ObservedGeneration: hr.Generation, LastAttemptedGeneration: hr.Generation, StorageNamespace: hr.Namespace,
		LastAttemptedRevision: latest.Chart.Metadata.Version, LastAttemptedConfigDigest: r.configDigest(latest),
		LastAttemptedReleaseAction: action, Inventory: hr.Status.Inventory,
	}
	hr.Status.LastHandledReconcileAt = hr.Annotations[meta.ReconcileRequestAnnotation]
	hr.Status.LastHandledForceAt = hr.Annotations[meta.ForceRequestAnnotation]
	hr.Status.LastHandledResetAt = hr.Annotations[helmv2.ResetRequestAnnotation]
	for _, rec := range records {
		hr.Status.History = append(hr.Status.History, &helmv2.Snapshot{
			Name: rec.Name, Namespace: rec.Namespace, Version: rec.Version, Status: rec.Info.Status,
			ChartName: rec.Chart.Metadata.Name, ChartVersion: rec.Chart.Metadata.Version,
			Digest: digest(r.secretOf(rec).Data["release"]), ConfigDigest: r.configDigest(rec),
			FirstDeployed: rec.Info.FirstDeployed, LastDeployed: rec.Info.LastDeployed,
		})
	}

	snapshot := hr.Status.History[0]
	for _, condition := range []string{meta.ReadyCondition, helmv2.ReleasedCondition} {
		if refusal == "" {
			conditions.MarkTrue(hr, condition, reason, "Helm %s succeeded for release %s with chart %s",
				action, snapshot.FullReleaseName(), snapshot.VersionedChartName())
		} else {
			conditions.MarkFalse(hr, condition, helmv2.UpgradeFailedReason, "Helm upgrade failed for release %s with chart %s: %s",
				r.Key, snapshot.VersionedChartName(), refusal)
		}
	}
	if refusal == "" {
		hr.Status.Inventory = r.inventory(latest)
	} else {
		hr.Status.Failures, hr.Status.UpgradeFailures = 1, 1
		conditions.MarkStalled(hr, "RetriesExceeded", "Failed to upgrade after 1 attempt(s)")
	}
	must(r.t, r.flux.Status().Patch(r.t.Context(), hr, client.MergeFrom(before)))
}

func (r *Release) inventory(rec *record) *helmv2.ResourceInventory {
	r.t.Helper()
	inventory := &helmv2.ResourceInventory{Entries: []helmv2.ResourceRef{}}
	for _, obj := range r.ns.parse(rec.Manifest) {
		kind := obj.GroupVersionKind()
		inventory.Entries = append(inventory.Entries, helmv2.ResourceRef{
			ID: strings.Join([]string{obj.GetNamespace(), obj.GetName(), kind.Group, kind.Kind}, "_"), Version: kind.Version,
		})
	}
	return inventory
}

// configDigest hashes values as YAML with sorted keys, and no values as no text.
func (r *Release) configDigest(rec *record) string {
	r.t.Helper()
	if len(rec.Config) == 0 {
		return digest(nil)
	}
	text, err := yaml.Marshal(rec.Config)
	must(r.t, err)
	return digest(text)
}

func digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }
