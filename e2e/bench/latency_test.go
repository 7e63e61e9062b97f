//go:build e2e

package bench

import (
	"slices"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func benchServiceRelease(t *testing.T, edits ...harness.Edit) *fixture.Fixture {
	f := fixture.New(t, harness.Helm3, harness.Options{})
	f.Install(harness.Templates(benchBalancer("edge", 0)), append(edits, harness.NoWait, fixture.Allow("typo"))...)
	// A controller that was deployed just now may not be the leader yet. Its answer to the typo shows that it is.
	f.AwaitEvent(v1alpha1.ReasonInvalidAnnotation)
	f.Update(fixture.Allow(""))
	return f
}

// benchPlan gives that release's Service a new class, and returns its plan and the seconds from the failure to that.
func benchPlan(f *fixture.Fixture, class int) (plan *v1alpha1.Remediation, seconds float64) {
	here, earlier := client.InNamespace(f.Namespace), conditions.GetMessage(f.Get(), helmv2.ReleasedCondition)
	failed := benchWhen(f.T, "the failure", &helmv2.HelmReleaseList{}, func(_ watch.EventType, hr *helmv2.HelmRelease) bool {
		return conditions.IsFalse(hr, helmv2.ReleasedCondition) && conditions.GetMessage(hr, helmv2.ReleasedCondition) != earlier
	}, here)
	known := f.Remediations()
	planned := benchWhen(f.T, "the plan", &v1alpha1.RemediationList{}, func(_ watch.EventType, rem *v1alpha1.Remediation) bool {
		plan = rem
		return rem.Status.Phase == v1alpha1.PhaseAwaitingApproval &&
			!slices.ContainsFunc(known, func(k *v1alpha1.Remediation) bool { return k.UID == rem.UID })
	}, here)
	f.Publish(harness.Templates(benchBalancer("edge", class)))
	seconds = planned().Sub(failed()).Seconds()
	return plan, seconds
}

func (b *bench) latency(t *testing.T) {
	f := benchServiceRelease(t)
	var toPlan, toRetry benchSamples
	for run := range b.runs {
		known := f.Remediations()
		plan, seconds := benchPlan(f, run+1)
		toPlan.add(seconds)
		token := f.Get().Annotations[meta.ForceRequestAnnotation]
		retried := benchWhen(t, "the retry", &helmv2.HelmReleaseList{}, func(_ watch.EventType, hr *helmv2.HelmRelease) bool {
			return !hr.Spec.Suspend && hr.Annotations[meta.ForceRequestAnnotation] != token
		}, client.InNamespace(f.Namespace))
		start := time.Now()
		f.Approve(plan)
		toRetry.add(retried().Sub(start).Seconds())
		f.Repaired(known...)
	}
	b.report(t, benchRow{name: "Failure to plan", unit: "s", ours: toPlan},
		benchRow{name: "Approval to retry", unit: "s", ours: toRetry})
}

func (b *bench) retriesForEver(t *testing.T) {
	f := benchServiceRelease(t, harness.RetryOnFailure(500*time.Millisecond))
	benchPlan(f, 1)
	var others benchSamples
	for range b.runs {
		requests, failures := harness.Audit(t, f.Namespace), f.Get().Status.Failures
		f.WaitFor("failing again and again", func(hr *helmv2.HelmRelease) bool { return hr.Status.Failures >= failures+3 })
		others.add(benchCount(requests(), func(r harness.Request) bool { return r.Writes() || r.DryRun() }))
	}
	b.report(t, benchRow{name: "Dry runs, events and writes over 3 more retries", ours: others})
}

func benchCount(requests []harness.Request, counts func(harness.Request) bool) (n float64) {
	for _, r := range requests {
		if counts(r) {
			n++
		}
	}
	return n
}

func (b *bench) besideMigration(t *testing.T, data benchFiles) {
	f, c := benchServiceRelease(t), b.newClaim(t, data, false)
	plans := func(first int) (samples benchSamples) {
		for run := range b.runs {
			_, seconds := benchPlan(f, first+run)
			samples.add(seconds)
		}
		return samples
	}
	// However fast the copy is, the migration must outlast the runs.
	letEnd := c.ProlongMigration()
	b.flush(f.WithT)
	alone := plans(1)
	var beside benchSamples
	c.downtime(func() {
		c.approve(c.otherMode)
		c.AwaitStep("Copy and verify")
		beside = plans(1 + b.runs)
		t.Log("After the last run, the migration is at:", c.Await(v1alpha1.PhaseRunning).Status.Message)
		letEnd()
		c.Repaired()
	})
	c.stopWriter()
	b.discard(f.WithT, c.ClaimDir("data"))
	b.report(t, benchRow{
		name: "Failure to plan, beside a migration of " + data.String(), unit: "s", ours: beside,
		against: "With no migration", baseline: alone,
	})
}
