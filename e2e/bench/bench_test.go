//go:build e2e

package bench

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// TestBench measures each case beside its baseline, and prints one table. Only lost data or a failed plan fails it.
// E2E_BENCH_RUNS sets the runs of each case, and E2E_BENCH_SHRINK divides all sizes, for a quick try.
func TestBench(t *testing.T) {
	if os.Getenv("E2E_BENCH") == "" {
		t.Skip("run it with make bench")
	}
	b := &bench{runs: benchSetting(t, "E2E_BENCH_RUNS", 3), shrink: benchSetting(t, "E2E_BENCH_SHRINK", 1)}
	var err error
	b.scratch, err = os.MkdirTemp(os.Getenv("CLUSTER_DIR"), "bench")
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() {
		fmt.Print(b.markdown())
		NewWithT(t).Expect(os.RemoveAll(b.scratch)).To(Succeed())
	})

	small, large := b.files(100<<20, 5_000), b.files(1<<30, 50_000)
	t.Run("Latency", b.latency)
	t.Run("RetriesForEver", b.retriesForEver)
	t.Run("Service", b.service)
	t.Run("StatefulSet", b.statefulSet)
	t.Run("Deployment", b.deployment)
	t.Run("ClaimSmall", func(t *testing.T) { b.claim(t, small) })
	t.Run("ClaimLarge", func(t *testing.T) { b.claim(t, large) })
	t.Run("ClaimBusy", b.busyClaim)
	t.Run("ClaimManyFiles", b.manyFiles)
	t.Run("DiskToDisk", func(t *testing.T) { b.diskToDisk(t, large) })
	t.Run("SnapshotsUnattached", func(t *testing.T) { b.snapshots(t, false) })
	t.Run("SnapshotsAttached", func(t *testing.T) { b.snapshots(t, true) })
	t.Run("DiskToNetwork", func(t *testing.T) { b.diskToNetwork(t, large) })
	t.Run("WarmCopy", func(t *testing.T) { b.warmCopy(t, large) })
	t.Run("BesideMigration", func(t *testing.T) { b.besideMigration(t, large) })
	// The fleets come last, since the cluster is busy removing one for a while. Only the first of them is timed.
	t.Run("FleetFailing", b.failingFleet)
	t.Run("FleetHealthy", b.healthyFleet)
}

type bench struct {
	runs, shrink int
	// scratch is on the volumes' file system.
	scratch    string
	rows       []benchRow
	breakdowns [][]string
}

func benchSetting(t *testing.T, name string, standard int) int {
	t.Helper()
	text := cmp.Or(os.Getenv(name), strconv.Itoa(standard))
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		t.Fatalf("%s must be a whole number from 1 up, not %q", name, text)
	}
	return n
}

func (b *bench) shrunk(n int) int { return max(1, n/b.shrink) }

// benchPoll waits as a keen operator's script would, so that no baseline loses time to a slow look.
func benchPoll(f *fixture.Fixture, what string, done func() bool) {
	f.T.Helper()
	f.Eventually(done, harness.Timeout, 20*time.Millisecond).Should(BeTrue(), "waiting for %s", what)
}

// benchWhen starts a watch, and returns what waits for the time at which it first showed a matching event.
func benchWhen[T client.Object](t *testing.T, what string, list client.ObjectList,
	matches func(watch.EventType, T) bool, options ...client.ListOption,
) func() time.Time {
	t.Helper()
	g := NewWithT(t)
	// Starting from a list leaves out what is there already.
	g.Expect(harness.Client.List(t.Context(), list, options...)).To(Succeed())
	from := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.GetResourceVersion()}}
	stream, err := harness.Client.Watch(t.Context(), list, append(options, from)...)
	g.Expect(err).NotTo(HaveOccurred())
	seen := make(chan time.Time, 1)
	go func() {
		defer stream.Stop()
		for event := range stream.ResultChan() {
			if object, ok := event.Object.(T); ok && matches(event.Type, object) {
				seen <- time.Now()
				return
			}
		}
	}()
	return func() (at time.Time) {
		t.Helper()
		g.Eventually(seen, harness.Timeout).Should(Receive(&at), "watching for %s", what)
		return at
	}
}
