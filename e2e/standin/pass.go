package standin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// A pass is one reconciliation. It works on the spec that it read at the start, so the generation
// that it reports is the one it acted on.
type pass struct {
	*reconciler
	hr, saved *helmv2.HelmRelease
	chart     *sourcev1.HelmChart
	values    map[string]any
	target    *target
}

// run returns when to look again; zero is never.
func (p *pass) run(ctx context.Context) (time.Duration, error) {
	hr := p.hr
	if err := p.applyChart(ctx); err != nil {
		return 0, err
	}
	conditions.MarkReconciling(hr, meta.ProgressingReason, "Fulfilling prerequisites")
	if err := p.save(ctx); err != nil {
		return 0, err
	}
	if reason, err := p.prepare(ctx); err != nil {
		conditions.MarkFalse(hr, meta.ReadyCondition, reason, "%s", err)
		return 0, errWaiting
	}
	if conditions.HasAnyReason(hr, meta.ReadyCondition,
		helmv2.DependencyNotReadyReason, helmv2.ArtifactFailedReason, "SourceNotReady", "ValuesError", "RESTClientError") {
		conditions.MarkUnknown(hr, meta.ReadyCondition, meta.ProgressingReason, "reconciliation in progress")
	}

	if err := p.uninstallIfMoved(ctx); err != nil {
		return 0, err
	}

	status, version, digest := &hr.Status, p.chart.Status.Artifact.Revision, configDigest(p.values)
	if helmv2.ShouldHandleResetRequest(hr) || status.LastAttemptedGeneration != hr.Generation ||
		status.LastAttemptedRevision != version || status.LastAttemptedConfigDigest != digest {
		status.ClearFailures()
	}
	status.StorageNamespace = hr.GetStorageNamespace()
	status.LastAttemptedGeneration = hr.Generation
	status.LastAttemptedRevision = version
	status.LastAttemptedConfigDigest = digest
	return p.converge(ctx)
}

// prepare finds what a Helm action needs, or returns the reason for Ready=False.
func (p *pass) prepare(ctx context.Context) (reason string, err error) {
	for _, ref := range p.hr.Spec.DependsOn {
		key := client.ObjectKey{Namespace: cmp.Or(ref.Namespace, p.hr.Namespace), Name: ref.Name}
		dependency := &helmv2.HelmRelease{}
		if err := p.live.Get(ctx, key, dependency); err != nil {
			return helmv2.DependencyNotReadyReason, fmt.Errorf("unable to get '%s' dependency: %w", key, err)
		}
		if dependency.Generation != dependency.Status.ObservedGeneration || !conditions.IsTrue(dependency, meta.ReadyCondition) {
			return helmv2.DependencyNotReadyReason, fmt.Errorf("dependency '%s' is not ready", key)
		}
	}
	p.chart = &sourcev1.HelmChart{}
	if err := p.live.Get(ctx, chartKey(p.hr), p.chart); err != nil {
		return helmv2.ArtifactFailedReason, fmt.Errorf("could not get Source object: %w", err)
	}
	if p.chart.Status.Artifact == nil || p.chart.Status.ObservedGeneration != p.chart.Generation {
		return "SourceNotReady", fmt.Errorf("HelmChart '%s' is not ready", chartKey(p.hr))
	}
	if p.values, err = p.composeValues(ctx); err != nil {
		return "ValuesError", err
	}
	if p.target, err = p.connect(ctx); err != nil {
		return "RESTClientError", err
	}
	return "", nil
}

// uninstallIfMoved removes the installed release if the spec now names another.
func (p *pass) uninstallIfMoved(ctx context.Context) error {
	hr, installed := p.hr, p.hr.Status.History.Latest()
	if installed == nil || hr.Status.StorageNamespace == "" ||
		installed.Name == ReleaseName(hr) && installed.Namespace == hr.GetReleaseNamespace() && hr.Status.StorageNamespace == hr.GetStorageNamespace() {
		return nil
	}
	old := &pass{reconciler: p.reconciler, hr: hr.DeepCopy()}
	old.hr.Spec.ReleaseName, old.hr.Spec.TargetNamespace, old.hr.Spec.StorageNamespace = installed.Name, installed.Namespace, hr.Status.StorageNamespace
	if err := old.uninstall(ctx); err != nil {
		return err
	}
	hr.Status.ClearHistory()
	hr.Status.ClearFailures()
	return nil
}

func (p *pass) uninstall(ctx context.Context) (err error) {
	if p.target, err = p.connect(ctx); err != nil {
		return err
	}
	return p.helm(ctx, p.uninstallArgs())
}

func (p *pass) finalize(ctx context.Context) error {
	if !p.hr.Spec.Suspend && p.hr.Status.StorageNamespace != "" {
		if err := p.uninstall(ctx); err != nil && !apierrors.IsNotFound(err) {
			conditions.MarkFalse(p.hr, meta.ReadyCondition, helmv2.UninstallFailedReason, "%s", err)
			return errors.Join(err, p.save(ctx))
		}
	}
	if err := p.deleteChart(ctx); err != nil {
		return err
	}
	return client.IgnoreNotFound(p.editFinalizers(ctx, controllerutil.RemoveFinalizer))
}

func (p *pass) editFinalizers(ctx context.Context, edit func(client.Object, string) bool) error {
	edited := p.saved.DeepCopy()
	if !edit(edited, helmv2.HelmReleaseFinalizer) {
		return nil
	}
	return p.client.Patch(ctx, edited, client.MergeFromWithOptions(p.saved, client.MergeFromWithOptimisticLock{}))
}

func (p *pass) save(ctx context.Context) error {
	if equality.Semantic.DeepEqual(p.saved.Status, p.hr.Status) {
		return nil
	}
	if err := p.client.Status().Patch(ctx, p.hr.DeepCopy(), client.MergeFrom(p.saved)); err != nil {
		return err
	}
	p.saved = p.hr.DeepCopy()
	return nil
}
