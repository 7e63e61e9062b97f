//go:build e2e

package bench

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/synthetic"
)

// benchFleet is releases on a shard of their own, which no Helm serves.
type benchFleet struct {
	*WithT
	t          *testing.T
	namespaces []string
	releases   []*synthetic.Release
	planned    atomic.Int64
}

func benchNewFleet(t *testing.T) *benchFleet {
	benchPauseDeployed(t)
	f := &benchFleet{WithT: NewWithT(t), t: t}
	for range 10 {
		f.namespaces = append(f.namespaces, harness.NewNamespace(t))
	}
	return f
}

func (f *benchFleet) shard() string { return f.namespaces[0] }

// grow adds healthy releases until there are so many. One in five has standing consent, for another remedy than it will need.
func (f *benchFleet) grow(total int) {
	first := len(f.releases)
	for i := first; i < total; i++ {
		edits := []harness.Edit{harness.Label(fixture.ShardLabel, f.shard())}
		if i%5 == 0 {
			edits = append(edits, fixture.Allow("rerun-job"))
		}
		f.releases = append(f.releases, synthetic.New(f.namespaces[i%len(f.namespaces)], fmt.Sprintf("unit-%04d", i), edits...))
	}
	f.each(f.releases[first:], (*synthetic.Release).Install)
}

func (f *benchFleet) each(releases []*synthetic.Release, do func(*synthetic.Release, context.Context) error) {
	f.t.Helper()
	errs := make([]error, len(releases))
	workqueue.ParallelizeUntil(f.t.Context(), 8, len(releases), func(i int) { errs[i] = do(releases[i], f.t.Context()) })
	f.Expect(cmp.Or(errs...)).To(Succeed())
}

func (b *bench) healthyFleet(t *testing.T) {
	f := benchNewFleet(t)
	for _, count := range []int{b.shrunk(500), b.shrunk(5_000)} {
		f.grow(count)
		var resident, peak, touches benchSamples
		for range b.runs {
			requests := harness.Audit(t)
			c := benchStartController(t, f.shard(), count)
			time.Sleep(3 * time.Second)
			resident.add(c.mebibytes("VmRSS"))
			peak.add(c.mebibytes("VmHWM"))
			f.Expect(requests()).To(ContainElement(HaveField("ObjectRef.Resource", "helmreleases")), "the controller is audited")
			touches.add(benchCount(requests(), fixture.WritesOrReadsSecret))
			c.stop()
		}
		name := fmt.Sprintf("%d healthy releases, ", count)
		b.report(t, benchRow{name: name + "resident when idle", unit: "MiB", ours: resident},
			benchRow{name: name + "peak resident", unit: "MiB", ours: peak},
			benchRow{name: name + "writes and Secret reads since the start", ours: touches})
	}
}

// failingFleet has two sizes, to show how the cost grows. Claims are migrated beside a run of their own, since their stops hold up the planning.
func (b *bench) failingFleet(t *testing.T) {
	f := benchNewFleet(t)
	var small []benchRow
	for run, count := range []int{b.shrunk(200), b.shrunk(200), b.shrunk(1_000)} {
		known := len(f.releases)
		f.grow(count)
		f.each(f.releases[known:], (*synthetic.Release).AttemptUpgrade)
		f.awaitCalm()
		c, requests := benchStartController(t, f.shard(), count), harness.Audit(t, f.namespaces...)
		if run == 0 {
			f.failAtOnce(b.migrationsBeside(t, f))
			c.stop()
			f.reset()
			continue
		}
		idle := c.mebibytes("VmRSS")
		name := fmt.Sprintf("%d releases of %d objects failing at once, ", count, len(f.releases[0].Objects(false)))
		before := f.spent()
		took := f.failAtOnce(func() {})
		after := f.spent()
		each := func(total float64) benchSamples { return benchSamples{total / float64(count)} }
		rows := []benchRow{
			{name: name + "all planned", unit: "s", ours: benchSamples{took}},
			{name: name + "peak resident", unit: "MiB", ours: benchSamples{c.mebibytes("VmHWM")}},
			{name: name + "growth over idle", unit: "MiB", ours: benchSamples{c.mebibytes("VmHWM") - idle}},
			{name: name + "requests for each", ours: each(float64(len(requests())))},
			{name: name + "objects that the API server has read for each", ours: each(after.listed - before.listed + benchCount(requests(), isGet))},
			{name: name + "the controller's CPU time for each", unit: "ms", ours: each(1000 * (after.controller - before.controller))},
			{name: name + "the API server's CPU time for each", unit: "ms", ours: each(1000 * (after.server - before.server))},
		}
		for i := range small {
			rows[i].against, rows[i].baseline = fmt.Sprint(known, " releases"), small[i].ours
		}
		b.report(t, rows...)
		c.stop()
		f.reset()
		small = rows
	}
}

func isGet(r harness.Request) bool { return r.Verb == "get" }

// benchSpent is what the controller and the API server have used so far.
type benchSpent struct {
	// listed counts the objects that the server has read in order to answer anybody's lists.
	listed float64
	// controller and server are CPU seconds.
	controller, server float64
}

func (f *benchFleet) spent() benchSpent {
	server := harness.Kubectl(f.t, "get", "--raw=/metrics")
	controller, err := benchOwnMetrics()
	f.Expect(err).NotTo(HaveOccurred())
	const cpu = "process_cpu_seconds_total"
	return benchSpent{f.sum(server, "apiserver_(?:storage|cache)_list_fetched_objects_total"), f.sum(string(controller), cpu), f.sum(server, cpu)}
}

// sum adds up the samples of the metrics whose names match.
func (f *benchFleet) sum(metrics, name string) (total float64) {
	samples := regexp.MustCompile(`(?m)^`+name+`(?:\{.*\})? (\S+)$`).FindAllStringSubmatch(metrics, -1)
	f.Expect(samples).NotTo(BeEmpty(), name)
	for _, sample := range samples {
		value, err := strconv.ParseFloat(sample[1], 64)
		f.Expect(err).NotTo(HaveOccurred())
		total += value
	}
	return total
}

// migrationsBeside migrates claims on the fleet's idle controller, and returns what migrates them again.
func (b *bench) migrationsBeside(t *testing.T, f *benchFleet) func() {
	var idle, busy benchSamples
	plans := map[*benchClaim]*v1alpha1.Remediation{}
	for range b.runs {
		c := b.newClaim(t, b.files(10<<20, 1_000), false)
		c.Update(harness.Label(fixture.ShardLabel, f.shard()))
		idle.add(c.migrate(c.otherMode))
		known := c.Remediations()
		c.otherMode()
		c.Publish(c.chart())
		plans[c] = c.Await(v1alpha1.PhaseAwaitingApproval, known...)
	}
	return func() {
		for c, plan := range plans {
			earlier := slices.DeleteFunc(c.Remediations(), func(rem *v1alpha1.Remediation) bool { return rem.UID == plan.UID })
			busy.add(c.downtime(func() {
				c.Approve(plan)
				c.Repaired(earlier...)
			}))
			t.Logf("A migration has ended, and %d of %d releases have their plan", f.planned.Load(), len(f.releases))
		}
		b.report(t, benchRow{
			name: fmt.Sprintf("Migration downtime while %d releases fail", len(f.releases)), unit: "s", ours: busy, against: "Idle controller", baseline: idle,
		})
	}
}

// awaitCalm waits until Kubernetes' own controllers have caught up with the new objects.
func (f *benchFleet) awaitCalm() {
	for _, namespace := range f.namespaces {
		harness.Eventually(f.t, "the Deployments to be reconciled", func(g Gomega) {
			var list appsv1.DeploymentList
			g.Expect(harness.Client.List(f.t.Context(), &list, client.InNamespace(namespace))).To(Succeed())
			g.Expect(slices.ContainsFunc(list.Items, func(d appsv1.Deployment) bool { return d.Status.ObservedGeneration == 0 })).To(BeFalse())
		})
	}
}

// failAtOnce returns the seconds from the first failure's write until every release has its plan.
func (f *benchFleet) failAtOnce(meanwhile func()) float64 {
	plans := map[types.UID]v1alpha1.RemediationStatus{}
	planned := benchWhen(f.t, "every plan", &v1alpha1.RemediationList{}, func(_ watch.EventType, rem *v1alpha1.Remediation) bool {
		if rem.Status.Phase != "" && slices.Contains(f.namespaces, rem.Namespace) {
			plans[rem.UID] = rem.Status
		}
		f.planned.Store(int64(len(plans)))
		return len(plans) == len(f.releases)
	})
	start := time.Now()
	f.each(f.releases, (*synthetic.Release).MarkFailed)
	meanwhile()
	took := planned().Sub(start)
	for _, plan := range plans {
		f.Expect(plan.Phase).To(Equal(v1alpha1.PhaseAwaitingApproval), plan.Message)
		f.Expect(plan.Blockers).To(ConsistOf(HaveField("Kind", "Service"), HaveField("Kind", "StatefulSet")))
	}
	return took.Seconds()
}

func (f *benchFleet) reset() {
	f.each(f.releases, (*synthetic.Release).MarkReady)
	for _, namespace := range f.namespaces {
		for _, kind := range []client.Object{&v1alpha1.Remediation{}, &corev1.Event{}} {
			f.Expect(harness.Client.DeleteAllOf(f.t.Context(), kind, client.InNamespace(namespace))).To(Succeed())
		}
	}
}
