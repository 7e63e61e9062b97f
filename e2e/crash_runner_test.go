//go:build e2e

package e2e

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
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// A crash stops the controller at a write: before it, or after it with the reply lost.
type crash struct {
	point string
	after bool
}

func (c crash) String() string {
	if c.after {
		return "after " + c.point
	}
	return "before " + c.point
}

var errCrashed = errors.New("the controller has crashed")

// crasher runs a release's controller, kills it at chosen writes, and starts a new one each time.
type crasher struct {
	// meddle may answer a write in the server's place, or change the cluster just before it.
	meddle func(context.Context, *apiWrite) (*http.Response, error)

	mu    sync.Mutex
	namer pointNamer
	// points are the writes that the server has accepted, in order.
	points []string
	due    sets.Set[crash]
	taken  []crash
}

// run returns what ends the last controller.
func (c *crasher) run(f *fixture) (stop func()) {
	c.namer = pointNamer{f: f, namesakes: map[string][]string{}}
	config := harness.ControllerConfig(f.t, v1alpha1.Component)
	ctx, cancel := context.WithCancel(f.t.Context())
	var lives sync.WaitGroup
	lives.Go(func() {
		for ctx.Err() == nil {
			life, die := context.WithCancel(ctx)
			stop := startController(f.t, c.mortal(life, die, config), f.ownOptions())
			<-life.Done()
			stop()
		}
	})
	stop = func() {
		cancel()
		lives.Wait()
	}
	f.t.Cleanup(stop)
	return stop
}

// mortal returns a config that gets no request through once life has ended, so that nothing is tidied on the way out.
func (c *crasher) mortal(life context.Context, die func(), config *rest.Config) *rest.Config {
	config = interceptWrites(config, func(ctx context.Context, w *apiWrite, send sendFunc) (*http.Response, error) {
		response, err := c.write(ctx, w, send)
		if errors.Is(err, errCrashed) {
			die()
		}
		return response, err
	})
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(request *http.Request) (*http.Response, error) {
			if life.Err() != nil {
				return nil, errCrashed
			}
			return next.RoundTrip(request)
		})
	})
	return config
}

func (c *crasher) write(ctx context.Context, w *apiWrite, send sendFunc) (*http.Response, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.meddle != nil {
		if response, err := c.meddle(ctx, w); response != nil || err != nil {
			return response, err
		}
	}
	point := c.namer.name(w)
	if c.take(crash{point, false}) {
		return nil, errCrashed
	}
	response, err := send()
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		return response, err
	}
	if w.status != nil {
		c.namer.stored = *w.status
	}
	if !slices.Contains(c.points, point) {
		c.points = append(c.points, point)
	}
	if c.take(crash{point, true}) {
		return nil, errors.Join(errCrashed, response.Body.Close())
	}
	return response, nil
}

func (c *crasher) take(at crash) bool {
	if !c.due.Has(at) {
		return false
	}
	c.due.Delete(at)
	c.taken = append(c.taken, at)
	return true
}

// crashRun is what one run of a scenario has shown.
type crashRun struct {
	points []string
	taken  []crash
	story  []string
}

// play runs the scenario with these crashes, and checks its outcome.
func (s crashScenario) play(t *testing.T, crashes []crash) crashRun {
	f := newFixture(t, cmp.Or(s.helm, harness.Helm3), harness.Options{})
	c := &crasher{due: sets.New(crashes...)}
	if s.meddle != nil {
		c.meddle = func(ctx context.Context, w *apiWrite) (*http.Response, error) { return s.meddle(ctx, f, w) }
	}
	t.Cleanup(func() {
		if t.Failed() {
			for _, at := range c.taken {
				t.Log("crashed", at)
			}
		}
	})
	stop := c.run(f)
	f.Install(s.from, append(s.edits[:len(s.edits):len(s.edits)], f.ownShard(), allow(s.allow))...)
	before, pods := f.baseline(), f.podUIDs(s.keepsPodsOf)
	if s.load != nil {
		before.hammer(s.load[0], s.load[1:]...)
	}

	f.Publish(s.to)
	if s.endsAs == "" {
		f.repaired()
		f.Expect(f.Revisions()).To(Equal(3), "the install, the failure and one retry")
	} else {
		f.Expect(f.await(s.endsAs).Status.Message).To(HaveSuffix("Everything was put back"))
		f.expectOldVolumes(before)
	}
	before.intact()
	stop()
	f.Expect(f.remediations()).To(HaveLen(1))
	if s.keepsPodsOf != "" {
		f.Expect(f.podUIDs(s.keepsPodsOf)).To(And(Not(BeEmpty()), Equal(pods)), "no pod is restarted")
	}
	s.check(f)
	return crashRun{c.points, c.taken, f.timelessStory()}
}

// byTheClock matches the events that depend on how long something took.
var byTheClock = regexp.MustCompile(`^(` + v1alpha1.ReasonWaitingForFlux + `|` + v1alpha1.ReasonPlanWaiting + `): |since its warm copy`)

func (f *fixture) timelessStory() (story []string) {
	for _, line := range f.story() {
		if !byTheClock.MatchString(line) {
			story = append(story, f.timeless(line))
		}
	}
	return story
}

// expectOldVolumes checks that each claim is on the volume that it had, and that there is no other claim.
func (f *fixture) expectOldVolumes(before *baseline) {
	f.t.Helper()
	want, got := map[string]string{}, map[string]string{}
	for claim, volume := range before.volumes {
		want[claim] = volume.Name
	}
	var claims corev1.PersistentVolumeClaimList
	f.list(&claims)
	for _, claim := range claims.Items {
		got[claim.Name] = claim.Spec.VolumeName
	}
	f.Expect(got).To(Equal(want), "the claims and their volumes")
}
