package schedules

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// stepLimit brings a plan that cannot go on to rest. A slow machine that passes it gets a plan that is put back or
// Stuck, of which the invariants hold just the same.
const stepLimit = 25 * time.Second

var errEnded = errors.New("the controller has been ended")

// records are the resources that a plan may write and still say that it has changed nothing.
var records = sets.New("events", "remediations", "helmreleases", "secrets", "leases")

// A puppet is a release with a controller of its own, each of whose writes waits for the test's goroutine.
type puppet struct {
	*fixture.Fixture
	config *rest.Config
	writes chan *pending
	// end leaves the controller no chance to tidy up.
	end func()

	// sent counts the writes since the first plan began.
	sent int
	// status is the last one stored, and told the setting of its plan's messages.
	status v1alpha1.RemediationStatus
	told   telling
	// before holds the cluster as it was before each move, by the value of sent.
	before map[int][]*view
}

// A pending write gets exactly one answer, unless its controller is ended.
type pending struct {
	*fixture.Write
	send   fixture.SendFunc
	answer chan fixture.SendFunc
}

func newPuppet(f *fixture.Fixture, s *scenario, d *deeds) *puppet {
	return &puppet{
		Fixture: f, config: harness.ControllerConfig(f.T, v1alpha1.Component), writes: make(chan *pending),
		told: telling{scenario: s, deeds: d}, before: map[int][]*view{},
	}
}

func (p *puppet) start() {
	life, die := context.WithCancel(p.T.Context())
	config := fixture.InterceptWrites(p.config, func(_ context.Context, w *fixture.Write, send fixture.SendFunc) (*http.Response, error) {
		write := &pending{w, send, make(chan fixture.SendFunc, 1)}
		select {
		case p.writes <- write:
		case <-life.Done():
		}
		select {
		case result := <-write.answer:
			return result()
		case <-life.Done():
			return nil, errEnded
		}
	})
	stop := fixture.StartController(p.T, config, p.OwnOptions(fixture.Rebinding(p.told.scenario != nil && p.told.scenario.rebinds), p.RecreatingWidgets,
		func(o *controller.Options) { o.Limits.Step, o.Limits.Job = stepLimit, stepLimit }))
	p.end = func() {
		die()
		stop()
	}
}

func (p *puppet) look() *view {
	p.T.Helper()
	var more []schema.GroupVersionKind
	if s := p.told.scenario; s != nil && !s.viewed.Empty() {
		more = append(more, s.viewed)
	}
	v, err := look(p.T.Context(), p.Release, more...)
	must(p.T, err)
	return v
}

// forward sends a write, and reports whether the server took it. With lose, the controller gets no answer.
func (p *puppet) forward(w *pending, lose bool) bool {
	response, err := w.send()
	accepted := err == nil && response.StatusCode < http.StatusMultipleChoices
	if !lose {
		w.answer <- func() (*http.Response, error) { return response, err }
	} else if err == nil {
		must(p.T, response.Body.Close())
	}
	resource, _, _ := strings.Cut(w.Target, "/")
	switch {
	case !accepted:
	case w.Status != nil:
		// A round that begins with a kept copy answers for the round before it too.
		if w.Status.Phase == v1alpha1.PhaseRunning && p.status.Phase != v1alpha1.PhaseRunning && !policy.HasKeptWork(w.Status) {
			p.told.plan, p.told.start, p.told.changes = w.Status.PlanID, p.look(), nil
		}
		p.status = *w.Status
	case !records.Has(resource):
		p.told.changes = append(p.told.changes, w.Method+" "+w.Target)
	}
	return accepted
}
