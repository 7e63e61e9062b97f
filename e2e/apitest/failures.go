package apitest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Hook is a pre-upgrade hook in a revision's record.
type Hook struct {
	Manifest, Policy string
	// FailedAt is when the revision began the hook that it has failed at.
	FailedAt time.Time
}

// FailAtHook stores a failed revision with hooks, and applies nothing.
func (r *Release) FailAtHook(failure string, hooks ...Hook) {
	r.t.Helper()
	records := r.records()
	rec := *records[0]
	rec.Version, rec.Chart.Metadata.Version, rec.Hooks = rec.Version+1, fmt.Sprintf("1.%d.0", len(records)), nil
	rec.Info.Status, rec.Info.Description = failed, fmt.Sprintf("Upgrade %q failed: pre-upgrade hooks failed: %s", rec.Name, failure)
	for _, h := range hooks {
		obj, run := r.ns.parse(h.Manifest)[0], map[string]any{"started_at": "", "phase": ""}
		if !h.FailedAt.IsZero() {
			run = map[string]any{"started_at": h.FailedAt, "phase": "Failed"}
		}
		rec.Hooks = append(rec.Hooks, map[string]any{
			"kind": obj.GetKind(), "name": obj.GetName(), "manifest": h.Manifest, "events": []string{"pre-upgrade"},
			"delete_policies": []string{h.Policy}, "last_run": run,
		})
	}
	r.Publish(rec.Chart.Metadata.Version)
	must(r.t, r.flux.Create(r.t.Context(), r.secretOf(&rec)))
	r.report(r.Get(), append([]*record{&rec}, records...), "pre-upgrade hooks failed: "+failure)
}

// TimeOut applies a manifest as a new chart version, and then fails as a wait for its objects would.
func (r *Release) TimeOut(manifest string) {
	r.t.Helper()
	hr, records := r.awaitSuspend(false), r.records()
	rec := *records[0]
	rec.Version, rec.Chart.Metadata.Version, rec.Manifest = rec.Version+1, fmt.Sprintf("1.%d.0", len(records)), r.render(manifest)
	rec.Info.Status, rec.Info.Description = failed, fmt.Sprintf("Upgrade %q failed: context deadline exceeded", rec.Name)
	r.Publish(rec.Chart.Metadata.Version)
	r.Apply(manifest)
	must(r.t, r.flux.Create(r.t.Context(), r.secretOf(&rec)))
	r.report(hr, append([]*record{&rec}, records...), "context deadline exceeded")
}

// BeginUpgrade applies a manifest as a new chart version, and leaves Helm waiting for its objects. The function that it returns
// ends that upgrade well.
func (r *Release) BeginUpgrade(manifest string) (succeed func()) {
	r.t.Helper()
	began, records := r.awaitSuspend(false), r.records()
	rec := *records[0]
	rec.Version, rec.Chart.Metadata.Version, rec.Manifest = rec.Version+1, fmt.Sprintf("1.%d.0", len(records)), r.render(manifest)
	rec.Info.Status, rec.Info.Description = "pending-upgrade", "Preparing upgrade"
	r.Publish(rec.Chart.Metadata.Version)
	must(r.t, r.flux.Create(r.t.Context(), r.secretOf(&rec)))
	r.Apply(manifest)
	hr := began.DeepCopy()
	hr.Status.LastAttemptedGeneration, hr.Status.LastAttemptedRevision = hr.Generation, rec.Chart.Metadata.Version
	conditions.MarkReconciling(hr, meta.ProgressingReason, "Running 'upgrade' action")
	conditions.MarkUnknown(hr, meta.ReadyCondition, meta.ProgressingReason, "Running 'upgrade' action")
	must(r.t, r.flux.Status().Patch(r.t.Context(), hr, client.MergeFrom(began)))
	return func() {
		r.t.Helper()
		rec.Info.Status, rec.Info.Description = deployed, "Upgrade complete"
		must(r.t, r.flux.Update(r.t.Context(), r.secretOf(&rec)))
		r.report(r.Get(), append([]*record{&rec}, records...), "")
	}
}

// Apply writes a manifest's objects, as an upgrade does that is still waiting for them. It stores no revision.
func (r *Release) Apply(manifest string) {
	r.t.Helper()
	records := r.records()
	r.mustSucceed(strings.Join(r.apply(lastDeployed(records).Manifest, r.render(manifest), records[0].ApplyMethod == "ssa", true), " && "))
}

// RollBack takes the objects from the failed revision back to the deployed one, as far as the server lets it. It stores no revision.
func (r *Release) RollBack() {
	r.t.Helper()
	records := r.records()
	r.apply(records[0].Manifest, lastDeployed(records).Manifest, records[0].ApplyMethod == "ssa", false)
}

func lastDeployed(records []*record) *record {
	return records[slices.IndexFunc(records, func(old *record) bool { return old.Info.Status == deployed })]
}

// FailUnstored reports an upgrade that has failed before Helm stored it.
func (r *Release) FailUnstored(failure string) {
	r.t.Helper()
	r.report(r.Get(), r.records(), failure)
}

// DetectDrift dry-runs the deployed revision as Flux's drift detection does, and reports on Ready what has come of it.
func (r *Release) DetectDrift() {
	r.t.Helper()
	hr := r.awaitSuspend(false)
	r.report(hr, r.records(), "")
	before := hr.DeepCopy()
	for _, obj := range r.ns.parse(r.records()[0].Manifest) {
		if err := r.flux.Apply(r.t.Context(), client.ApplyConfigurationFromUnstructured(obj), client.ForceOwnership, client.DryRunAll); err != nil {
			conditions.MarkFalse(hr, meta.ReadyCondition, "StateError",
				"Could not determine release state: unable to determine cluster state: %s/%s/%s dry-run failed (Invalid): %s",
				obj.GetKind(), obj.GetNamespace(), obj.GetName(), err)
		}
	}
	must(r.t, r.flux.Status().Patch(r.t.Context(), hr, client.MergeFrom(before)))
}

// Values sets a release's values, from JSON.
func Values(text string) Edit {
	return func(hr *helmv2.HelmRelease) { hr.Spec.Values = &apiextensionsv1.JSON{Raw: []byte(text)} }
}
