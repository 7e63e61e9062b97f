package claim_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// standIn answers for a mover that stands by, and whose last pass takes no time.
type standIn struct {
	sync.Mutex
	report *mover.Report
	deaf   bool
	stop   string
	// slow keeps the last pass from ending. roundTime is what the mover says of its last warm round.
	slow      bool
	roundTime time.Duration
}

func (s *standIn) attach(_ context.Context, _ *corev1.Pod, _ string, in io.Reader, out io.Writer) error {
	s.Lock()
	defer s.Unlock()
	var request mover.Request
	if err := json.NewDecoder(in).Decode(&request); err != nil || s.deaf {
		return errors.Join(err, errors.New("no tunnel to the node"))
	}
	if request.Stop != "" {
		s.stop = request.Stop
	}
	if s.slow && (request.Stop != "" || request.Wait > 0) {
		return json.NewEncoder(out).Encode(mover.Reply{To: request.Number, State: mover.Finishing})
	}
	if (request.Stop != "" || request.Wait > 0) && s.report == nil {
		s.report = &mover.Report{Pass: mover.Final, ID: request.ID, Stop: s.stop, Files: 7}
	}
	reply := mover.Reply{To: request.Number, State: mover.Waiting, Report: s.report, RoundTime: s.roundTime}
	if s.report != nil {
		reply.State = mover.Finished
	}
	return json.NewEncoder(out).Encode(reply)
}

func isStandby(pod client.Object) bool { return strings.HasPrefix(pod.GetName(), "data-standby-") }

func standingAt(t *testing.T, name string) (migration, *standIn) {
	m, s := migrationAt(t, "start-standby"), &standIn{}
	m.Attach = s.attach
	m.NS.Pause(apitest.Exit, isStandby)
	m.DoUpTo(name)
	return m, s
}

func (m migration) jobs() []batchv1.Job {
	var list batchv1.JobList
	m.Expect(m.NS.Client.List(context.Background(), &list, client.InNamespace(m.NS.Name))).To(Succeed())
	return list.Items
}

func TestNoPodStartsInTheStop(t *testing.T) {
	m, s := standingAt(t, "start-final")
	m.Expect(s.report).To(BeNil(), "nothing is asked for before the fence")
	m.DoUpTo("copy-final")
	m.Expect(m.Do("copy-final").Message).To(ContainSubstring("7 files"))
	m.Expect(m.jobs()).To(BeEmpty())
	m.Finish()
	m.expectMoved(1)
}

func TestLastPassFromBeforeTheFenceIsRefused(t *testing.T) {
	m, s := standingAt(t, "fence")
	s.report = &mover.Report{Pass: mover.Final, Stop: "somebody else's"}
	m.DoUpTo("copy-final")
	m.ExpectFailure("copy-final", "has made no last pass in this stop")
	m.Abort()
	m.expectUnmoved()
}

// moved has the mover seem to be on another node than the application.
func moved(m migration, _ *standIn) {
	for key, note := range m.Status.Run.Notes {
		m.Status.Run.Notes[key] = strings.ReplaceAll(note, apitest.NodeName, "elsewhere")
	}
}

func TestPodThatTurnsUpElsewhereInTheStop(t *testing.T) {
	m, s := standingAt(t, "stop")
	moved(m, s)
	m.Expect(m.Try("await-stopped")).Error().NotTo(HaveOccurred())
	m.Expect(m.Status.Run.Notes).To(ContainElement(ContainSubstring("is on another node")))
}

func TestJobTakesOverFromTheStandby(t *testing.T) {
	t.Parallel()
	deaf := func(_ migration, s *standIn) {
		s.deaf = true
	}
	deleted := func(m migration, _ *standIn) {
		m.Expect(m.NS.Client.Delete(context.Background(), &m.NS.Pods(isStandby)[0])).To(Succeed())
	}
	for name, c := range map[string]struct {
		at    string
		fault func(migration, *standIn)
	}{
		"it never answers":                   {"await-standby", deaf},
		"it no longer answers":               {"start-final", deaf},
		"it is deleted":                      {"start-final", deleted},
		"it is deleted before the stop":      {"check-users", deleted},
		"the application is on another node": {"check-users", moved},
	} {
		t.Run(name, func(t *testing.T) {
			m, s := standingAt(t, c.at)
			c.fault(m, s)
			m.DoUpTo("copy-final")
			m.Expect(m.NS.Pods(isStandby)).To(BeEmpty(), "two movers never run at once")
			m.Expect(m.jobs()).To(ConsistOf(HaveField("Name", "data-final-"+m.Status.PlanID)))
			m.Finish()
			m.Expect(s.report).To(BeNil())
			m.expectMoved(1)
		})
	}
}

func TestStandbyGoesWithAnAbort(t *testing.T) {
	t.Parallel()
	for _, at := range []string{"check-users", "copy-final", "cut-over"} {
		t.Run(at, func(t *testing.T) {
			m, _ := standingAt(t, at)
			m.Abort()
			m.expectUnmoved()
		})
	}
}

func TestPodWithoutGraceIsGivenTimeToDie(t *testing.T) {
	web := strings.Replace(remedytest.Web("data"), "Seconds: 3600", "Seconds: 0", 1)
	r := remedytest.Planned(t, exclusive+web, shared+web)
	r.DoUpTo("check-fence")
	r.Expect(r.Try("check-fence")).To(HaveField("Message", ContainSubstring("to be killed")))
	r.Clock.Step(5 * time.Second)
	r.Expect(r.Try("check-fence")).To(HaveField("Done", true))
}

func TestPodWithoutGraceGetsNoSuccessorAtOnce(t *testing.T) {
	web := strings.Replace(remedytest.Web("data"), "Seconds: 3600", "Seconds: 0", 1)
	r := remedytest.Planned(t, exclusive+web, shared+web)
	r.DoUpTo("await-stopped")
	r.Do("await-stopped")
	r.Expect(r.TryUndo("stop")).To(HaveField("Message", ContainSubstring("to be killed")))
	r.Clock.Step(5 * time.Second)
	r.Expect(r.TryUndo("stop")).To(HaveField("Done", true))
}
