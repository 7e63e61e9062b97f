//go:build e2e

package platform

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
	"github.com/helm-remediator/helm-remediator/e2e/synthetic"
)

// fleetController serves a shard, and is audited under the shard's name as its user agent.
func fleetController(f *fixture.Fixture, edit ...func(*controller.Options)) (requests func() []harness.Request) {
	all, config := harness.Audit(f.T), harness.ControllerConfig(f.T, "")
	// The controller sets its own user agent, so this one goes on beneath it.
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return fleetAgent{next, f.Namespace} })
	fixture.StartController(f.T, config, f.OwnOptions(edit...))
	return func() []harness.Request {
		return slices.DeleteFunc(all(), func(r harness.Request) bool { return r.UserAgent != f.Namespace })
	}
}

func fleetEverywhere(o *controller.Options) { o.Watch.AllNamespaces = true }

type fleetAgent struct {
	next http.RoundTripper
	name string
}

func (a fleetAgent) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("User-Agent", a.name)
	return a.next.RoundTrip(request)
}

func TestFleetIsSharedByShards(t *testing.T) {
	a := fixture.UnderOneHelm(t, harness.Options{})
	b := fixture.New(t, harness.Helm3, harness.Options{})
	requests := map[*fixture.Fixture]func() []harness.Request{a: fleetController(a, fleetEverywhere), b: fleetController(b, fleetEverywhere)}
	for f := range requests {
		f.Install(harness.Templates(charts.Service("peers")), f.OwnShard(), fixture.Allow("recreate-service"))
	}
	for f := range requests {
		f.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	}
	for f := range requests {
		f.Repaired()
	}
	for f, all := range requests {
		// Tests that run meanwhile have releases of their own.
		made := slices.DeleteFunc(all(), func(r harness.Request) bool {
			return r.ObjectRef.Namespace != a.Namespace && r.ObjectRef.Namespace != b.Namespace
		})
		f.Expect(made).To(ContainElement(And(HaveField("Verb", "delete"), HaveField("ObjectRef.Resource", "services"))))
		f.Expect(made).To(HaveEach(HaveField("ObjectRef.Namespace", f.Namespace)))
		watchesPlans := And(HaveField("Verb", "watch"), HaveField("ObjectRef.Resource", "remediations"))
		f.Expect(all()).To(And(ContainElement(watchesPlans), Not(ContainElement(And(watchesPlans, HaveField("RequestURI", Not(ContainSubstring(f.Namespace))))))))
	}

	// A release takes its Remediations along to another shard.
	a.Update(b.OwnShard())
	a.WaitUntil("the hand-over", func(g Gomega) {
		g.Expect(a.Remediations()[0].Labels).To(HaveKeyWithValue(fixture.ShardLabel, b.Namespace))
	})
}

// An earlier version's Remediations have no shard's label, and a release that is well gives no cause to look at them.
func TestShardAdoptsUnlabelledRemediations(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	// This label is one that the deployed controller does not hand over.
	options := f.OwnOptions(func(o *controller.Options) { o.Watch.LabelSelector += ",site=edge" })
	stop := fixture.StartController(t, harness.ControllerConfig(t, v1alpha1.Component), options)
	f.Install(harness.Templates(charts.Service("peers")), f.OwnShard(), harness.Label("site", "edge"), fixture.Allow("recreate-service"))
	f.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	done := f.Repaired()
	stop()
	f.Update(fixture.Allow(""))
	f.Kubectl("label", "remediation", done.Name, "site-")
	fixture.StartController(t, harness.ControllerConfig(t, v1alpha1.Component), options)
	f.WaitUntil("the label", func(g Gomega) { g.Expect(f.Remediations()[0].Labels).To(HaveKeyWithValue("site", "edge")) })
}

func TestFleetAtRestIsLeftAlone(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	var release *synthetic.Release
	for i, remedies := range []string{"", "recreate-service", "migrate-pvc", "rerun-job"} {
		release = synthetic.New(f.Namespace, fmt.Sprint("unit-", i), f.OwnShard(), fixture.Allow(remedies))
		f.Expect(release.Install(t.Context())).To(Succeed())
	}
	// With one worker, a look at one release shows that the controller has finished with those before it in the queue.
	requests := fleetController(f, func(o *controller.Options) { o.Concurrent = 1 })
	f.WaitUntil("the controller to look at the fleet", func(g Gomega) {
		for _, name := range []string{"unit-1", "unit-2", "unit-3"} {
			g.Expect(requests()).To(ContainElement(HaveField("ObjectRef.Name", name)))
		}
	})
	// Flux writes to a healthy release too.
	harness.ForceRetry(release.HR)
	f.Expect(harness.Client.Update(t.Context(), release.HR)).To(Succeed())
	latecomer := synthetic.New(f.Namespace, "latecomer", f.OwnShard(), fixture.Allow("rerun-job"))
	f.Expect(latecomer.Install(t.Context())).To(Succeed())
	f.WaitUntil("the controller to get past that write", func(g Gomega) {
		g.Expect(requests()).To(ContainElement(HaveField("ObjectRef.Name", latecomer.HR.Name)))
	})
	f.Expect(requests()).NotTo(ContainElement(Satisfy(fixture.WritesOrReadsSecret)))

	f.Expect(release.AttemptUpgrade(t.Context())).To(Succeed())
	f.Expect(release.MarkFailed(t.Context())).To(Succeed())
	f.WaitUntil("a failure to cause both", func(g Gomega) {
		g.Expect(requests()).To(ContainElements(HaveField("Writes()", true), HaveField("ObjectRef.Resource", "secrets")))
	})
}

func TestFleetMigrationsTakeTurns(t *testing.T) {
	first := fixture.UnderOneHelm(t, harness.Options{})
	second, other := fixture.New(t, harness.Helm3, harness.Options{}), fixture.New(t, harness.Helm3, harness.Options{})
	// With one worker, a migration that kept it busy would stop the other releases.
	shard := first.OwnController(fleetEverywhere, func(o *controller.Options) { o.ConcurrentMigrations, o.Concurrent = 1, 1 })
	for _, f := range []*fixture.Fixture{first, second} {
		f.Publish(charts.Data(provisioner.Shared, charts.RWO), shard, fixture.Allow("migrate-pvc"))
	}
	other.Install(harness.Templates(charts.Service("peers")), shard, fixture.Allow("recreate-service"))
	first.WaitReady()
	second.WaitReady()
	letEnd := first.ProlongMigration()
	firstBefore, secondBefore := first.Baseline(), second.Baseline().Hammer("web", "data")

	first.Publish(charts.Data(provisioner.Shared, charts.RWX))
	first.Await(v1alpha1.PhaseRunning)
	changes := second.Changes()
	second.Publish(charts.Data(provisioner.Shared, charts.RWX))
	second.AwaitEvent(v1alpha1.ReasonPlanWaiting, "--concurrent-migrations is 1")

	other.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	other.Repaired()
	first.Expect(first.Remediations()).To(ConsistOf(HaveField("Status.Phase", v1alpha1.PhaseRunning)))
	second.Expect(changes()).To(BeEmpty())

	letEnd()
	first.Repaired()
	second.Repaired()
	firstBefore.Intact()
	secondBefore.Intact()
}
