//go:build e2e

package actors

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

func TestEventsFailDuringTheStop(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		abort  bool
		access corev1.PersistentVolumeAccessMode
		story  []string
	}{
		"forward": {false, charts.RWX, []string{v1alpha1.ReasonConsumerStopped, v1alpha1.ReasonFenced, v1alpha1.ReasonConsumerStarted, v1alpha1.ReasonSucceeded}},
		"aborted": {true, charts.RWO, []string{v1alpha1.ReasonConsumerStopped, v1alpha1.ReasonFenced, v1alpha1.ReasonPuttingBack, v1alpha1.ReasonAborted}},
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture.UnderOneHelm(t, harness.Options{})
			var failing atomic.Bool
			config := harness.ControllerConfig(t, v1alpha1.Component)
			config.Wrap(answering(http.StatusInternalServerError, func(r *http.Request) bool {
				return failing.Load() && r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/events")
			}))
			fenced := make(chan struct{})
			config = fixture.InterceptWrites(config, func(ctx context.Context, w *fixture.Write, send fixture.SendFunc) (*http.Response, error) {
				if w.Begins("Stop ") {
					failing.Store(true)
				}
				if w.Begins("Start the final copy") {
					select {
					case <-fenced:
					case <-ctx.Done():
					}
				}
				return send()
			})
			stop := fixture.StartController(t, config, f.OwnOptions())
			before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
			f.AwaitStep("See that no pod got past the fence")
			if c.abort {
				abortPlan(f)
			}
			close(fenced)

			awaitServing(before)
			f.Expect(f.Claim("data").Status.AccessModes).To(ConsistOf(c.access))
			f.Expect(f.Story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonFenced)))

			// What is kept must outlive the process.
			stop()
			f.OwnController()
			f.AwaitEvent(c.story[len(c.story)-1])
			before.Intact()
			var story []string
			for _, event := range f.Events(v1alpha1.Component) {
				if slices.Contains(c.story, event.Reason) {
					story = append(story, event.Reason)
				}
			}
			f.Expect(story).To(Equal(c.story))
		})
	}
}

// Each kind of request about the Service fails once under the hold.
func TestSecondLookMeetsErrors(t *testing.T) {
	t.Parallel()
	for _, code := range []int{http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable} {
		t.Run(strconv.Itoa(code), func(t *testing.T) {
			f := fixture.UnderOneHelm(t, harness.Options{})
			var holding atomic.Bool
			var failed sync.Map
			config := harness.ControllerConfig(t, v1alpha1.Component)
			config.Wrap(answering(code, func(r *http.Request) bool {
				if !holding.Load() || !strings.Contains(r.URL.Path, "/services") {
					return false
				}
				_, already := failed.LoadOrStore(r.Method, true)
				return !already
			}))
			fixture.StartController(t, fixture.InterceptWrites(config, func(_ context.Context, w *fixture.Write, send fixture.SendFunc) (*http.Response, error) {
				if w.Status != nil {
					holding.Store(w.Status.Run != nil && w.Status.Run.Stage == v1alpha1.StageHolding)
				}
				return send()
			}), f.OwnOptions())
			f.Install(harness.Templates(charts.Service("peers")), f.OwnShard())
			f.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
			approved, generation := f.Await(v1alpha1.PhaseAwaitingApproval), f.WaitStalled().Generation
			f.Approve(approved)

			f.Expect(f.Repaired().UID).To(Equal(approved.UID))
			f.Expect(f.Get().Generation).To(Equal(generation+2), "one suspension and one resumption")
			f.Expect(f.Service("peers").Spec.ClusterIP).To(Equal(corev1.ClusterIPNone))
			f.Expect(f.Story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonSuperseded)))
			for _, method := range []string{http.MethodGet, http.MethodPatch, http.MethodPost} {
				_, met := failed.Load(method)
				f.Expect(met).To(BeTrue(), "a failed %s", method)
			}
		})
	}
}

// The set would lose its own claim on being scaled down, so it is stopped by deleting it.
func TestStatefulSetThatCouldNotReturn(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	db := charts.Edited(charts.StatefulSet("db", 1, charts.SmallData),
		"serviceName:", "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}\n  serviceName:",
		"volumeMounts: [", "volumeMounts: [{name: shared, mountPath: /shared}, ",
		"      securityContext:", "      volumes: [{name: shared, persistentVolumeClaim: {claimName: shared}}]\n      securityContext:")
	meanwhile := f.ControllerHeldAt("Stop ")
	f.Install(harness.Templates(db, charts.SharedClaim("shared", charts.RWO)), f.OwnShard(), fixture.AllowAll)
	before, uid, pods := f.Baseline().Hammer("db", "data-db-0"), f.StatefulSet("db").UID, f.PodUIDs("db")
	f.Publish(harness.Templates(db, charts.SharedClaim("shared", charts.RWX)))
	meanwhile(func() { f.ForbidCreates("statefulsets", "true") })

	f.ExpectFailedSafely(before, fixture.Forbidden)
	f.Expect(f.StatefulSet("db").UID).To(Equal(uid))
	f.Expect(f.PodUIDs("db")).To(Equal(pods))
}

// The policy would let the successor in, and not the Service as it is now.
func TestServiceThatCouldNotReturn(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	meanwhile := f.ControllerHeldAt("Recreate")
	f.Install(harness.Templates(charts.Service("peers")), f.OwnShard(), fixture.AllowAll)
	uid := f.Service("peers").UID
	f.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	meanwhile(func() { f.ForbidCreates("services", "!has(object.spec.clusterIP) || object.spec.clusterIP != 'None'") })

	f.Expect(f.Await(v1alpha1.PhaseFailed).Status.Message).To(ContainSubstring(fixture.Forbidden))
	f.Expect(f.Service("peers").UID).To(Equal(uid))
	f.ExpectLetGo()
}
