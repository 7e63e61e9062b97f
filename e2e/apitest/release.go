package apitest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/chartutil"
	"github.com/fluxcd/pkg/runtime/conditions"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/go-logr/logr"
	"github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Release is a stand-in for Flux and Helm that acts only when called. All its state is in the cluster. It runs no
// hooks, and waits for no object. The HelmChart, Helm's release and its storage have the
// HelmRelease's name and namespace.
type Release struct {
	Key client.ObjectKey

	t    testing.TB
	ns   *Namespace
	flux client.Client
}

// An Edit changes a HelmRelease.
type Edit func(*helmv2.HelmRelease)

// ServerSide applies as Helm 4 does. The default is Helm 3's three-way patch.
func ServerSide(hr *helmv2.HelmRelease) {
	hr.Spec.Upgrade = &helmv2.Upgrade{ServerSideApply: helmv2.ServerSideApplyEnabled}
}

// Annotation sets an annotation.
func Annotation(key, value string) Edit {
	return func(hr *helmv2.HelmRelease) { metav1.SetMetaDataAnnotation(&hr.ObjectMeta, key, value) }
}

// Release returns a release that exists.
func (n *Namespace) Release(name string) *Release {
	return &Release{Key: client.ObjectKey{Namespace: n.Name, Name: name}, t: n.t, ns: n, flux: client.WithFieldOwner(n.Client, "helm-controller")}
}

// Install deploys a YAML manifest as chart 1.0.0 of the release "app", unless an edit gives it another name.
func (n *Namespace) Install(manifest string, edits ...Edit) *Release {
	n.t.Helper()
	hr := &helmv2.HelmRelease{ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: "app"}}
	hr.Spec.Interval.Duration = time.Hour
	for _, edit := range edits {
		edit(hr)
	}
	hr.Spec.ChartRef = &helmv2.CrossNamespaceSourceReference{Kind: sourcev1.HelmChartKind, Name: hr.Name}
	must(n.t, n.Client.Create(n.t.Context(), &sourcev1.HelmChart{
		ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: hr.Name},
		Spec: sourcev1.HelmChartSpec{
			Chart: hr.Name, Interval: hr.Spec.Interval,
			SourceRef: sourcev1.LocalHelmChartSourceReference{Kind: sourcev1.HelmRepositoryKind, Name: "charts"},
		},
	}))
	must(n.t, n.Client.Create(n.t.Context(), hr))
	r := n.Release(hr.Name)
	r.Upgrade(manifest)
	return r
}

// Get reads the HelmRelease.
func (r *Release) Get() *helmv2.HelmRelease {
	r.t.Helper()
	return Get[helmv2.HelmRelease](r.ns, r.Key.Name)
}

// Update changes the HelmRelease as a user would.
func (r *Release) Update(edits ...Edit) {
	r.t.Helper()
	must(r.t, retry.RetryOnConflict(Conflicts, func() error {
		hr := r.Get()
		for _, edit := range edits {
			edit(hr)
		}
		return r.ns.Client.Update(r.t.Context(), hr)
	}))
}

// Publish makes a version the HelmChart's artifact, and attempts nothing.
func (r *Release) Publish(version string) {
	r.t.Helper()
	chart := Get[sourcev1.HelmChart](r.ns, r.Key.Name)
	path := r.Key.Name + "-" + version + ".tgz"
	chart.Status.ObservedGeneration = chart.Generation
	chart.Status.Artifact = &meta.Artifact{
		Path: path, URL: "http://source.invalid/" + path, Revision: version, Digest: digest([]byte(path)), LastUpdateTime: metav1.Now(),
	}
	conditions.MarkTrue(chart, meta.ReadyCondition, meta.SucceededReason, "packaged version %s", version)
	must(r.t, r.ns.Client.Status().Update(r.t.Context(), chart))
}

// Upgrade publishes a manifest as a new chart version, and deploys it.
func (r *Release) Upgrade(manifest string) {
	r.t.Helper()
	r.mustSucceed(r.attemptNew(manifest))
}

// FailUpgrade publishes a manifest that the API server will refuse, and leaves the release Stalled with the other
// objects applied. It returns Helm's error.
func (r *Release) FailUpgrade(manifest string) string {
	r.t.Helper()
	refusal := r.attemptNew(manifest)
	if refusal == "" {
		r.t.Fatal("the upgrade was meant to fail, and the API server has accepted it")
	}
	return refusal
}

// Retry deploys what was last attempted, which the API server must now accept.
func (r *Release) Retry() {
	r.t.Helper()
	last := r.records()[0]
	r.mustSucceed(r.attempt(last.Chart.Metadata.Version, last.Manifest))
}

// ObserveSuspension waits until the release is suspended, and reports that no Helm action is running.
func (r *Release) ObserveSuspension() {
	r.t.Helper()
	hr := r.awaitSuspend(true)
	before := hr.DeepCopy()
	hr.Status.ObservedGeneration = hr.Generation
	must(r.t, r.flux.Status().Patch(r.t.Context(), hr, client.MergeFrom(before)))
}

func (r *Release) awaitSuspend(suspend bool) (hr *helmv2.HelmRelease) {
	r.t.Helper()
	r.ns.Eventually(fmt.Sprint("spec.suspend to be ", suspend), func(g gomega.Gomega) {
		hr = r.Get()
		g.Expect(hr.Spec.Suspend).To(gomega.Equal(suspend))
	})
	return hr
}

func (r *Release) mustSucceed(refusal string) {
	r.t.Helper()
	if refusal != "" {
		r.t.Fatal("the API server refuses the release: ", refusal)
	}
}

func (r *Release) attemptNew(manifest string) (refusal string) {
	r.t.Helper()
	version := fmt.Sprintf("1.%d.0", len(r.records()))
	r.Publish(version)
	return r.attempt(version, r.render(manifest))
}

// attempt installs or upgrades, once the release is not suspended.
func (r *Release) attempt(version, manifest string) (refusal string) {
	r.t.Helper()
	hr, records := r.awaitSuspend(false), r.records()
	values, err := chartutil.ChartValuesFromReferences(r.t.Context(), logr.Discard(), r.flux, hr.Namespace, hr.GetValues(), hr.Spec.ValuesFrom...)
	must(r.t, err)
	rec, base := &record{Name: r.Key.Name, Namespace: r.Key.Namespace, Version: 1, Manifest: manifest, Config: values}, &record{}
	rec.Chart.Metadata.Name, rec.Chart.Metadata.Version = r.Key.Name, version
	rec.Info.FirstDeployed, rec.Info.LastDeployed = metav1.Now(), metav1.Now()
	rec.Info.Status, rec.Info.Description = deployed, "Install complete"
	if len(records) > 0 {
		last := records[0]
		base = lastDeployed(records)
		rec.Version, rec.ApplyMethod = last.Version+1, last.ApplyMethod
		rec.Info.FirstDeployed, rec.Info.Description = last.Info.FirstDeployed, "Upgrade complete"
	}
	if hr.GetUpgrade().ServerSideApply == helmv2.ServerSideApplyEnabled {
		rec.ApplyMethod = "ssa"
	}

	refusal = strings.Join(r.apply(base.Manifest, manifest, rec.ApplyMethod == "ssa", true), " && ")
	if refusal != "" {
		rec.Info.Status, rec.Info.Description = failed, fmt.Sprintf("Upgrade %q failed: %s", rec.Name, refusal)
	} else if len(records) > 0 {
		base.Info.Status = superseded
		must(r.t, r.flux.Update(r.t.Context(), r.secretOf(base)))
	}
	must(r.t, r.flux.Create(r.t.Context(), r.secretOf(rec)))
	r.report(hr, append([]*record{rec}, records...), refusal)
	return refusal
}
