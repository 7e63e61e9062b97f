package claim_test

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

var lacksTheProgram = ended("", corev1.ContainerStateTerminated{ExitCode: 128, Reason: "StartError", Message: "executable file not found"})

func TestImageWithoutTheMoverProgramIsNamed(t *testing.T) {
	m := migrationAt(t, "start-warm")
	m.NS.Pause(apitest.Exit, apitest.Movers)
	pod := m.runningMover()
	m.Expect(pod.Spec.Containers[0].Command).To(Equal([]string{"helm-remediator-mover"}))
	lacksTheProgram(m, pod)
	m.ExpectFailure("copy-warm", "must hold the program helm-remediator-mover")
}

// The first mover's Job has shown only that the older controller could run its image.
func TestImageIsTriedBeforeTheStopOfAPlanThatAnOlderControllerBegan(t *testing.T) {
	for strategy, from := range map[string]string{"warm": exclusive, "cold": remedytest.Claim("data", corev1.ReadWriteOncePod, "")} {
		t.Run(strategy, func(t *testing.T) {
			m := migration{Run: remedytest.Planned(t, from+remedytest.Web("data"), shared+remedytest.Web("data"))}
			m.DoUpTo("catch-up")
			const recorded = `,"image":"mover"`
			m.Expect(m.Status.Run.Notes).To(ContainElement(ContainSubstring(recorded)))
			for key, note := range m.Status.Run.Notes {
				m.Status.Run.Notes[key] = strings.ReplaceAll(note, recorded, "")
			}
			m.NS.Pause(apitest.Exit, apitest.Movers)
			pod := m.runningMover()
			m.Expect(m.replicas()).To(Equal(1), "the application still runs")
			lacksTheProgram(m, pod)
			m.ExpectFailure("catch-up", "must hold the program helm-remediator-mover")
		})
	}
}

func TestMoverIsTriedAgainAfterALongWait(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		plan func(*testing.T) migration
		// waits are the steps before which an hour passes. The mover of the last one cannot start.
		waits []string
	}{
		"before a cold copy": {waits: []string{"catch-up"}, plan: func(t *testing.T) migration {
			m, to := onDriver(t, "topolvm.io")
			m.Plan(to)
			return m
		}},
		"before the stop for a snapshot": {waits: []string{"recheck"}, plan: func(t *testing.T) migration { return snapshotted(t) }},
		"after a copy from a snapshot":   {waits: []string{"recheck", "catch-up"}, plan: func(t *testing.T) migration { return snapshotted(t) }},
	} {
		t.Run(name, func(t *testing.T) {
			m := c.plan(t)
			for _, at := range c.waits {
				m.DoUpTo(at)
				m.Clock.Step(time.Hour)
			}
			m.NS.Pause(apitest.Exit, apitest.Movers)
			pod := m.runningMover()
			m.Expect(m.replicas()).To(Equal(1), "the application still runs")
			lacksTheProgram(m, pod)
			m.ExpectFailure(c.waits[len(c.waits)-1], "must hold the program helm-remediator-mover")
		})
	}
}
