package harness

import (
	"fmt"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"github.com/onsi/gomega"
)

// Timeout bounds every wait. It is long because parallel tests share few CPUs. E2E_WAIT sets it.
var Timeout = 3 * time.Minute

// PollInterval is the time between a wait's looks. Each look costs the API server time that the controller needs.
var PollInterval = 500 * time.Millisecond

// Eventually waits until check's assertions hold.
func Eventually(t testing.TB, what string, check func(g gomega.Gomega)) {
	t.Helper()
	gomega.NewWithT(t).Eventually(check, Timeout, PollInterval).Should(gomega.Succeed(), "waiting for %s", what)
}

// WaitFor waits until the HelmRelease satisfies done, and returns it.
func (r *Release) WaitFor(what string, done func(*helmv2.HelmRelease) bool) *helmv2.HelmRelease {
	r.t.Helper()
	for deadline := time.Now().Add(Timeout); ; time.Sleep(PollInterval) {
		if hr := r.Get(); done(hr) {
			return hr
		}
		if time.Now().After(deadline) {
			r.t.Fatalf("HelmRelease %s was not %s within %s", r.Key(), what, Timeout)
		}
	}
}

// WaitReady waits until the chart last published is deployed with the current spec.
func (r *Release) WaitReady() *helmv2.HelmRelease {
	r.t.Helper()
	return r.WaitFor("ready", func(hr *helmv2.HelmRelease) bool {
		latest := hr.Status.History.Latest()
		return conditions.IsReady(hr) && hr.Status.ObservedGeneration == hr.Generation &&
			latest != nil && latest.ChartVersion == r.Version
	})
}

// WaitFailed waits until the last change has failed to install or upgrade. Retries may follow.
func (r *Release) WaitFailed() *helmv2.HelmRelease {
	r.t.Helper()
	return r.WaitFor("failed", r.failed)
}

// WaitStalled waits until the last change has failed and has no retries left.
func (r *Release) WaitStalled() *helmv2.HelmRelease {
	r.t.Helper()
	return r.WaitFor("stalled", func(hr *helmv2.HelmRelease) bool {
		// A real helm-controller writes the conditions before the rest of the status.
		return r.failed(hr) && conditions.IsTrue(hr, meta.StalledCondition) && hr.Status.ObservedGeneration >= r.generation &&
			conditions.Get(hr, meta.StalledCondition).ObservedGeneration >= r.generation
	})
}

func (r *Release) failed(hr *helmv2.HelmRelease) bool {
	released := conditions.Get(hr, helmv2.ReleasedCondition)
	return conditions.IsFalse(hr, helmv2.ReleasedCondition) && released.ObservedGeneration >= r.generation &&
		hr.Status.Failures > 0 && strings.Contains(released.Message, fmt.Sprintf("@%s: ", r.Version))
}
