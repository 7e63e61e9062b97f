// Package metrics exports the controller's Prometheus metrics.
package metrics

import (
	"context"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

var (
	outcomes = promauto.With(ctrlmetrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "helm_remediator_outcomes_total", Help: "Plans that ran, counted once for each of their remedies.",
	}, []string{"remedy", "phase"})
	copiedBytes = promauto.With(ctrlmetrics.Registry).NewCounter(prometheus.CounterOpts{
		Name: "helm_remediator_copied_bytes_total", Help: "Size of the data on migrated volumes.",
	})
	downtime = promauto.With(ctrlmetrics.Registry).NewHistogram(prometheus.HistogramOpts{
		Name: "helm_remediator_downtime_seconds", Help: "Longest stop of a claim's consumers, for each plan that stopped any.",
		Buckets: prometheus.ExponentialBuckets(1, 2, 12),
	})
	warnings = promauto.With(ctrlmetrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "helm_remediator_warnings_total", Help: "Warning events, by reason.",
	}, []string{"reason"})
	info = promauto.With(ctrlmetrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "helm_remediator_info", Help: "1, with the controller's version and its --watch-label-selector.",
	}, []string{"version", "selector"})
	windowDesc = prometheus.NewDesc("helm_remediator_awaiting_window", "Running plans that wait for their maintenance window.", nil, nil)
	plansDesc  = prometheus.NewDesc("helm_remediator_plans", "Remediations by phase.", []string{"phase"}, nil)
	needsDesc  = prometheus.NewDesc("helm_remediator_needs_attention",
		"1 for each reason for which a release needs a person.",
		[]string{"release_namespace", "release", "reason"}, nil)
)

// CountWarning counts a Warning event.
func CountWarning(reason string) { warnings.WithLabelValues(reason).Inc() }

// SetInfo exports the controller's version and its shard.
func SetInfo(version, selector string) { info.WithLabelValues(version, selector).Set(1) }

// CountOutcome counts a plan that has ended, if it has run.
func CountOutcome(status *v1alpha1.RemediationStatus) {
	if status.Run == nil {
		return
	}
	for _, remedy := range append(v1alpha1.Remedies(), v1alpha1.RestoreBackup) {
		if policy.Uses(&status.Plan, remedy) {
			outcomes.WithLabelValues(string(remedy), string(status.Phase)).Inc()
		}
	}
	copiedBytes.Add(float64(max(status.BytesCopied, 0)))
	if status.Downtime != nil {
		downtime.Observe(status.Downtime.Seconds())
	}
}

// planCollector reads the gauges off the cache, so that they survive a restart.
type planCollector struct {
	cache    client.Reader
	concerns *Concerns
}

// Register exports the gauges, and returns the function that removes them. Only the first controller in a process gets them.
func Register(cache client.Reader, concerns *Concerns) func() {
	// Prometheus' increase() misses the first rise of a counter that was not exported at 0.
	for _, reason := range []string{v1alpha1.ReasonLeftAlone, v1alpha1.ReasonVolumeRetained, v1alpha1.ReasonFailed} {
		warnings.WithLabelValues(reason)
	}
	for _, remedy := range append(v1alpha1.Remedies(), v1alpha1.RestoreBackup) {
		for _, phase := range []v1alpha1.Phase{v1alpha1.PhaseSucceeded, v1alpha1.PhaseFailed, v1alpha1.PhaseAborted, v1alpha1.PhaseSuperseded} {
			outcomes.WithLabelValues(string(remedy), string(phase))
		}
	}
	collector := planCollector{cache, concerns}
	if ctrlmetrics.Registry.Register(collector) != nil {
		return func() {}
	}
	return func() { ctrlmetrics.Registry.Unregister(collector) }
}

func (planCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- plansDesc
	descs <- needsDesc
	descs <- windowDesc
}

func (c planCollector) Collect(samples chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var list v1alpha1.RemediationList
	if c.cache.List(ctx, &list, client.UnsafeDisableDeepCopy) != nil {
		return
	}
	phases := map[v1alpha1.Phase]float64{
		v1alpha1.PhaseAwaitingApproval: 0, v1alpha1.PhaseBlocked: 0, v1alpha1.PhaseRunning: 0, v1alpha1.PhaseSucceeded: 0,
		v1alpha1.PhaseFailed: 0, v1alpha1.PhaseAborted: 0, v1alpha1.PhaseSuperseded: 0,
	}
	needs, holders, awaitingWindow := map[need]bool{}, map[client.ObjectKey]bool{}, 0.0
	for _, rem := range list.Items {
		release := client.ObjectKey{Namespace: rem.Namespace, Name: rem.Spec.Release}
		if rem.Status.Phase == "" || c.cache.Get(ctx, release, &helmv2.HelmRelease{}) != nil {
			continue
		}
		phases[rem.Status.Phase]++
		holders[client.ObjectKeyFromObject(&rem)] = rem.Status.Phase == v1alpha1.PhaseRunning
		if rem.Status.Phase == v1alpha1.PhaseRunning && rem.Status.Run != nil && rem.Status.Run.AwaitsWindow {
			awaitingWindow++
		}
		for _, reason := range NeedsOf(&rem, time.Now()) {
			needs[need{release, reason}] = true
		}
	}
	var releases helmv2.HelmReleaseList
	if c.cache.List(ctx, &releases, client.UnsafeDisableDeepCopy) == nil {
		for _, hr := range releases.Items {
			if holder := flux.Holder(&hr); holder != "" && !holders[client.ObjectKey{Namespace: hr.Namespace, Name: holder}] {
				needs[need{client.ObjectKeyFromObject(&hr), v1alpha1.ReasonStuck}] = true
			}
		}
	}
	for concern := range c.concerns.needs.Range {
		needs[concern.(need)] = true
	}
	for phase, count := range phases {
		samples <- prometheus.MustNewConstMetric(plansDesc, prometheus.GaugeValue, count, string(phase))
	}
	samples <- prometheus.MustNewConstMetric(windowDesc, prometheus.GaugeValue, awaitingWindow)
	for n := range needs {
		samples <- prometheus.MustNewConstMetric(needsDesc, prometheus.GaugeValue, 1, n.release.Namespace, n.release.Name, n.reason)
	}
}
