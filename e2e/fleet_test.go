//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// fleetController serves a shard, and is audited under the shard's name as its user agent.
func (f *fixture) fleetController(edit ...func(*controller.Options)) (requests func() []harness.Request) {
	all, config := harness.Audit(f.t), harness.ControllerConfig(f.t, "")
	// The controller sets its own user agent, so this one goes on beneath it.
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return fleetAgent{next, f.Namespace} })
	startController(f.t, config, f.ownOptions(edit...))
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

func fleetWritesOrReadsSecret(r harness.Request) bool {
	return r.Writes() || r.DryRun() || r.ObjectRef.Resource == "secrets"
}

// fleetProlongMigration runs a Job on the claim "data", which a migration waits for. It returns what ends the Job.
func (f *fixture) fleetProlongMigration() (letEnd func()) {
	f.Apply(jobYAML("long", "until [ -e /data/end ]; do sleep 0.5; done", "data"))
	f.eventually("the Job to run", func(g Gomega) {
		g.Expect(f.Pods(map[string]string{batchv1.JobNameLabel: "long"})).To(ConsistOf(HaveField("Status.Phase", corev1.PodRunning)))
	})
	end := filepath.Join(f.ClaimDir("data"), "end")
	return func() { f.Expect(os.WriteFile(end, nil, 0o644)).To(Succeed()) }
}

func TestFleetIsSharedByShards(t *testing.T) {
	a := underOneHelm(t, harness.Options{})
	b := newFixture(t, harness.Helm3, harness.Options{})
	requests := map[*fixture]func() []harness.Request{a: a.fleetController(fleetEverywhere), b: b.fleetController(fleetEverywhere)}
	for f := range requests {
		f.Install(harness.Templates(serviceYAML("peers")), f.ownShard(), allow("recreate-service"))
	}
	for f := range requests {
		f.Publish(harness.Templates(serviceYAML("peers", headless)))
	}
	for f := range requests {
		f.repaired()
	}
	for f, all := range requests {
		// Tests that run meanwhile have releases of their own.
		made := slices.DeleteFunc(all(), func(r harness.Request) bool {
			return r.ObjectRef.Namespace != a.Namespace && r.ObjectRef.Namespace != b.Namespace
		})
		f.Expect(made).To(ContainElement(And(HaveField("Verb", "delete"), HaveField("ObjectRef.Resource", "services"))))
		// Another shard's Remediation makes it read that release's label, and no more.
		readsRelease := And(HaveField("Verb", "get"), HaveField("ObjectRef.Resource", "helmreleases"))
		f.Expect(made).To(HaveEach(Or(HaveField("ObjectRef.Namespace", f.Namespace), readsRelease)))
	}
}

func TestFleetAtRestIsLeftAlone(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	var release *benchRelease
	for i, remedies := range []string{"", "recreate-service", "migrate-pvc", "rerun-job"} {
		release = benchNewRelease(f.Namespace, fmt.Sprint("unit-", i), f.ownShard(), allow(remedies))
		f.Expect(release.install(t.Context())).To(Succeed())
	}
	requests := f.fleetController()
	f.eventually("the controller to look at the fleet", func(g Gomega) {
		g.Expect(requests()).To(ContainElement(HaveField("ObjectRef.Name", release.hr.Name)))
	})
	// Flux writes to a healthy release too.
	harness.ForceRetry(release.hr)
	f.Expect(harness.Client.Update(t.Context(), release.hr)).To(Succeed())
	time.Sleep(2 * time.Second)
	f.Expect(requests()).NotTo(ContainElement(Satisfy(fleetWritesOrReadsSecret)))

	f.Expect(release.attemptUpgrade(t.Context())).To(Succeed())
	f.Expect(release.markFailed(t.Context())).To(Succeed())
	f.eventually("a failure to cause both", func(g Gomega) {
		g.Expect(requests()).To(ContainElements(HaveField("Writes()", true), HaveField("ObjectRef.Resource", "secrets")))
	})
}

func TestFleetMigrationsTakeTurns(t *testing.T) {
	first := underOneHelm(t, harness.Options{})
	second, other := newFixture(t, harness.Helm3, harness.Options{}), newFixture(t, harness.Helm3, harness.Options{})
	// With one worker, a migration that kept it busy would stop the other releases.
	shard := first.ownController(fleetEverywhere, func(o *controller.Options) { o.ConcurrentMigrations, o.Concurrent = 1, 1 })
	for _, f := range []*fixture{first, second} {
		f.Publish(dataChart(provisioner.Shared, rwo), shard, allow("migrate-pvc"))
	}
	other.Install(harness.Templates(serviceYAML("peers")), shard, allow("recreate-service"))
	first.WaitReady()
	second.WaitReady()
	letEnd := first.fleetProlongMigration()
	firstBefore, secondBefore := first.baseline(), second.baseline().hammer("web", "data")

	first.Publish(dataChart(provisioner.Shared, rwx))
	first.await(v1alpha1.PhaseRunning)
	changes := second.changes()
	second.Publish(dataChart(provisioner.Shared, rwx))
	second.awaitEvent(v1alpha1.ReasonPlanWaiting, "--concurrent-migrations is 1")

	other.Publish(harness.Templates(serviceYAML("peers", headless)))
	other.repaired()
	first.Expect(first.remediations()).To(ConsistOf(HaveField("Status.Phase", v1alpha1.PhaseRunning)))
	second.Expect(changes()).To(BeEmpty())

	letEnd()
	first.repaired()
	second.repaired()
	firstBefore.intact()
	secondBefore.intact()
}
