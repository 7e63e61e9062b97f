package crash

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// A Crash stops the controller at a write: before it, or after it with the reply lost.
type Crash struct {
	Point string
	After bool
}

func (c Crash) String() string {
	if c.After {
		return "after " + c.Point
	}
	return "before " + c.Point
}

var errCrashed = errors.New("the controller has crashed")

// crasher runs a release's controller, kills it at chosen writes, and starts a new one each time.
type crasher struct {
	// meddle may answer a write in the server's place, or change the cluster just before it.
	meddle func(context.Context, *fixture.Write) (*http.Response, error)

	mu    sync.Mutex
	namer pointNamer
	// points are the writes that the server has accepted, in order.
	points []string
	due    sets.Set[Crash]
	taken  []Crash
}

// run returns what ends the last controller.
func (c *crasher) run(f *fixture.Fixture, options controller.Options) (stop func()) {
	c.namer = pointNamer{f: f, namesakes: map[string][]string{}}
	config := harness.ControllerConfig(f.T, v1alpha1.Component)
	ctx, cancel := context.WithCancel(f.T.Context())
	var lives sync.WaitGroup
	lives.Go(func() {
		for ctx.Err() == nil {
			life, die := context.WithCancel(ctx)
			stop := fixture.StartController(f.T, c.mortal(life, die, config), options)
			<-life.Done()
			stop()
		}
	})
	stop = func() {
		cancel()
		lives.Wait()
	}
	f.T.Cleanup(stop)
	return stop
}

// mortal returns a config that gets no request through once life has ended, so that nothing is tidied on the way out.
func (c *crasher) mortal(life context.Context, die func(), config *rest.Config) *rest.Config {
	config = fixture.InterceptWrites(config, func(ctx context.Context, w *fixture.Write, send fixture.SendFunc) (*http.Response, error) {
		response, err := c.write(ctx, w, send)
		if errors.Is(err, errCrashed) {
			die()
		}
		return response, err
	})
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return fixture.TransportFunc(func(request *http.Request) (*http.Response, error) {
			if life.Err() != nil {
				return nil, errCrashed
			}
			return next.RoundTrip(request)
		})
	})
	return config
}

func (c *crasher) write(ctx context.Context, w *fixture.Write, send fixture.SendFunc) (*http.Response, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.meddle != nil {
		if response, err := c.meddle(ctx, w); response != nil || err != nil {
			return response, err
		}
	}
	point := c.namer.name(w)
	if c.take(Crash{point, false}) {
		return nil, errCrashed
	}
	response, err := send()
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		return response, err
	}
	if w.Status != nil {
		c.namer.stored = *w.Status
	}
	if !slices.Contains(c.points, point) {
		c.points = append(c.points, point)
	}
	if c.take(Crash{point, true}) {
		return nil, errors.Join(errCrashed, response.Body.Close())
	}
	return response, nil
}

func (c *crasher) take(at Crash) bool {
	if !c.due.Has(at) {
		return false
	}
	c.due.Delete(at)
	c.taken = append(c.taken, at)
	return true
}

// Run is what one run of a scenario has shown.
type Run struct {
	Points []string
	Taken  []Crash
	Story  []string
}

// Play runs the scenario with these crashes, and checks its outcome.
func (s Scenario) Play(t *testing.T, crashes []Crash) Run {
	if s.Snapshots {
		fixture.OfferSnapshots(t)
	}
	f := fixture.New(t, cmp.Or(s.Helm, harness.Helm3), harness.Options{})
	c := &crasher{due: sets.New(crashes...)}
	if s.Meddle != nil {
		c.meddle = func(ctx context.Context, w *fixture.Write) (*http.Response, error) { return s.Meddle(ctx, f, w) }
	}
	t.Cleanup(func() {
		if t.Failed() {
			for _, at := range c.taken {
				t.Log("crashed", at)
			}
		}
	})
	f.Install(s.From, append(s.Edits[:len(s.Edits):len(s.Edits)], f.OwnShard(), fixture.Allow(s.Allow))...)
	if s.Prepare != nil {
		s.Prepare(f, &s)
	}
	revisions, earlier := f.Revisions(), f.Remediations()
	stop := c.run(f, f.OwnOptions(fixture.Rebinding(s.Rebinds)))
	before, pods := f.Baseline(), f.PodUIDs(s.KeepsPodsOf)
	for from, to := range s.Moves {
		before.Moved(from, to)
	}
	if s.Load != nil {
		before.Hammer(s.Load[0], s.Load[1:]...)
	}

	if s.Begin != nil {
		s.Begin(f)
		earlier = append(earlier, slices.DeleteFunc(f.Remediations(), func(rem *v1alpha1.Remediation) bool { return !rem.Status.Retried })...)
	} else {
		f.Publish(s.To)
		// Those are the failure and one retry.
		s.Revisions = 2
	}
	if s.EndsAs == "" {
		f.Repaired(earlier...)
		f.Expect(f.Revisions()).To(Equal(revisions+s.Revisions), "Helm's revisions")
	} else {
		f.Expect(f.Await(s.EndsAs).Status.Message).To(HaveSuffix("Everything was put back"))
		f.ExpectOldVolumes(before)
	}
	f.AwaitMovesOver()
	before.Intact()
	stop()
	f.Expect(f.Remediations()).To(HaveLen(len(earlier) + 1))
	if s.KeepsPodsOf != "" {
		f.Expect(f.PodUIDs(s.KeepsPodsOf)).To(And(Not(BeEmpty()), Equal(pods)), "no pod is restarted")
	}
	s.Check(f)
	return Run{c.points, c.taken, timelessStory(f)}
}

// byTheClock matches the events that depend on how long something took.
var byTheClock = regexp.MustCompile(`^(` + v1alpha1.ReasonWaitingForFlux + `|` + v1alpha1.ReasonPlanWaiting + `|` + v1alpha1.ReasonExpanded + `|` + v1alpha1.ReasonCauseFound + `): |since its warm copy`)

func timelessStory(f *fixture.Fixture) (story []string) {
	for _, line := range f.Story() {
		if !byTheClock.MatchString(line) {
			story = append(story, timeless(f, line))
		}
	}
	return story
}
