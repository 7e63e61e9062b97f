//go:build e2e

package actors

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// An outage is a controller that ends in the middle of a plan, and that the test starts again.
type outage struct {
	f      *fixture.Fixture
	config *rest.Config
	ended  atomic.Bool
	stop   func()
}

// controllerDownAt runs a controller whose last write stores that a step has begun.
func controllerDownAt(f *fixture.Fixture, step string, wrappers ...transport.WrapperFunc) *outage {
	f.T.Helper()
	o := &outage{f: f, config: harness.ControllerConfig(f.T, v1alpha1.Component)}
	o.config.Wrap(transport.Wrappers(wrappers...))
	config := fixture.InterceptWrites(o.config, func(_ context.Context, w *fixture.Write, send fixture.SendFunc) (*http.Response, error) {
		if o.ended.Load() {
			return nil, errors.New("the controller is down")
		}
		response, err := send()
		if err == nil && response.StatusCode == http.StatusOK && w.Begins(step) {
			o.ended.Store(true)
		}
		return response, err
	})
	o.stop = fixture.StartController(f.T, config, f.OwnOptions())
	return o
}

// await returns the plan once the controller is down.
func (o *outage) await() (rem *v1alpha1.Remediation) {
	o.f.T.Helper()
	o.f.WaitUntil("the controller to reach its last write", func(g Gomega) {
		rem = o.f.Await(v1alpha1.PhaseRunning)
		g.Expect(o.ended.Load()).To(BeTrue(), rem.Status.Message)
	})
	o.stop()
	return rem
}

// restart replaces the controller with one that has the default options, but for the edits.
func (o *outage) restart(edit ...func(*controller.Options)) {
	o.stop()
	o.stop = fixture.StartController(o.f.T, o.config, o.f.OwnOptions(edit...))
}

// answering has the API server seem to answer with an error code to the requests that fails picks.
func answering(code int, fails func(*http.Request) bool) transport.WrapperFunc {
	return func(next http.RoundTripper) http.RoundTripper {
		return fixture.TransportFunc(func(request *http.Request) (*http.Response, error) {
			if !fails(request) {
				return next.RoundTrip(request)
			}
			answer := httptest.NewRecorder()
			http.Error(answer, http.StatusText(code), code)
			return answer.Result(), nil
		})
	}
}

func abortPlan(f *fixture.Fixture) {
	f.T.Helper()
	f.Kubectl("patch", "remediation", f.Await(v1alpha1.PhaseRunning).Name, "--type=merge", "-p", `{"spec":{"abort":true}}`)
}

// awaitServing waits until the writers acknowledge further records.
func awaitServing(before *fixture.Baseline) {
	for load := range before.Loads {
		load.WaitMore(5)
	}
}

// heldWriter is the writer "web" on the claim "data". It neither starts nor stops while holdWriter's file exists.
var heldWriter = charts.Edited(harness.Writer("web", "data"),
	"args: [", "args: [-hold=/data/hold, ", "GracePeriodSeconds: 5", "GracePeriodSeconds: 600")

func holdWriter(f *fixture.Fixture, dir string) {
	f.T.Helper()
	f.Expect(os.WriteFile(filepath.Join(dir, "hold"), nil, 0o644)).To(Succeed())
}

func releaseWriter(f *fixture.Fixture) {
	f.T.Helper()
	f.Expect(os.Remove(filepath.Join(f.ClaimDir("data"), "hold"))).To(Succeed())
}

// awaitShutdown waits until the writer's one pod has been told to stop.
func awaitShutdown(f *fixture.Fixture) {
	f.T.Helper()
	f.WaitUntil("the pod to shut down", func(g Gomega) {
		g.Expect(f.Pods(map[string]string{"app": "web"})).To(ConsistOf(HaveField("DeletionTimestamp", Not(BeNil()))))
	})
}
