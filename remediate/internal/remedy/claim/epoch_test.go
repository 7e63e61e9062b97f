package claim_test

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// restartedOn is a snapshot copy whose application has come back from the first stop on a node, and has been seen there.
func restartedOn(t *testing.T, node string) migration {
	m := snapshotted(t)
	m.DoUpTo("snapshot-start")
	apitest.Change(m.NS, "web", func(d *appsv1.Deployment) { d.Spec.Template.Spec.NodeName = node })
	m.DoUpTo("await-snapshot")
	m.NS.Settle()
	m.DoUpTo("copy-clone")
	return m
}

func TestBreakOnAnotherNodeVoidsASnapshotsProofs(t *testing.T) {
	t.Parallel()
	web := apitest.Labelled("app", "web")
	reboot := func(m migration) {
		m.setStatus(m.NS.Pods(web)[0], func(status *corev1.PodStatus) { status.ContainerStatuses[0].RestartCount++ })
	}
	failOver := func(m migration) {
		apitest.Change(m.NS, "web", func(d *appsv1.Deployment) { d.Spec.Template.Spec.NodeName = apitest.NodeName })
		m.NS.Settle()
	}
	for name, c := range map[string]struct {
		node, at string
		happens  func(migration)
		voids    bool
	}{
		"nothing":                        {"node2", "copy-clone", func(migration) {}, false},
		"a reboot during the copy":       {"node2", "copy-clone", reboot, true},
		"a reboot just before the stop":  {"node2", "check-users", reboot, true},
		"a failover to the movers' node": {"node2", "remove-clone", failOver, true},
		// The last mover sees for itself whether that was a reboot.
		"a restart on the movers' node": {apitest.NodeName, "copy-clone", reboot, false},
	} {
		t.Run(name, func(t *testing.T) {
			m := restartedOn(t, c.node)
			m.DoUpTo(c.at)
			c.happens(m)
			m.DoUpTo("copy-final")
			newEpoch, warning := ContainElement("--epoch=1"), ContainElement(HaveField("Message", ContainSubstring("interrupted on node node2")))
			if !c.voids {
				newEpoch, warning = Not(ContainElement(HavePrefix("--epoch"))), Not(warning)
			}
			m.Expect(m.moverArgs("final")).To(newEpoch)
			m.Expect(m.Events).To(warning)
			m.Finish()
		})
	}
}

func TestStopThatGoesBackIsABreakOnlyIfThePodOutlastsItsGracePeriod(t *testing.T) {
	t.Parallel()
	web := apitest.Labelled("app", "web")
	for name, outlasts := range map[string]bool{"in time": false, "too late": true} {
		t.Run(name, func(t *testing.T) {
			m := restartedOn(t, "node2")
			m.Limit = "1m"
			m.DoUpTo("check-users")
			shutDown := m.NS.Pause(apitest.Shutdown, web)
			m.DoUpTo("await-stopped")
			m.awaitDeletion(web)
			m.lookAfter(0)
			m.lookAfter(time.Minute)
			if outlasts {
				// The API server's clock cannot be moved, so the pod's due time goes back instead.
				for key, note := range m.Status.Run.Notes {
					m.Status.Run.Notes[key] = regexp.MustCompile(`"due":"\d+`).ReplaceAllString(note, `"due":"2000`)
				}
			}
			shutDown()
			m.expectResting(10 * time.Second)
			m.Limit = "1h"
			m.Finish()
			m.Expect(m.Status.Run.Retreats).To(BeEquivalentTo(1))
			m.Expect(slices.ContainsFunc(m.Events, func(e event.Event) bool { return strings.Contains(e.Message, "interrupted") })).To(Equal(outlasts))
		})
	}
}

// The next pod comes long after the stopped one was due, because the last pass has taken its time.
func TestStoppedPodIsNotDueOnceItHasGone(t *testing.T) {
	m, web := restartedOn(t, "node2"), apitest.Labelled("app", "web")
	m.DoUpTo("check-users")
	shutDown := m.NS.Pause(apitest.Shutdown, web)
	m.DoUpTo("await-stopped")
	m.awaitDeletion(web)
	m.Expect(m.Try("await-stopped")).To(HaveField("Done", false))
	due := ContainElement(ContainSubstring(`"due"`))
	m.Expect(m.Status.Run.Notes).To(due)
	shutDown()
	m.Do("await-stopped")
	m.Expect(m.Status.Run.Notes).NotTo(due)
}

func (m migration) awaitDeletion(pods apitest.Filter) {
	m.NS.Eventually("the pod's deletion", func(g Gomega) { g.Expect(m.NS.Pods(pods)).To(ConsistOf(HaveField("DeletionTimestamp", Not(BeNil())))) })
}

func TestCheckAfterALongWaitStaysOnTheNodeWithTheProofs(t *testing.T) {
	m := restartedOn(t, "node2")
	m.DoUpTo("catch-up")
	m.Clock.Step(time.Hour)
	m.Expect(m.Try("catch-up")).To(HaveField("Done", false))
	affinity := apitest.Get[batchv1.Job](m.NS, "data-again-"+m.Status.PlanID).Spec.Template.Spec.Affinity
	m.Expect(kube.JSON(affinity)).To(And(ContainSubstring(strconv.Quote(apitest.NodeName)), Not(ContainSubstring("node2"))))
}

func TestCrashDuringTheShutdownVoidsASnapshotsProofs(t *testing.T) {
	t.Parallel()
	web := apitest.Labelled("app", "web")
	for name, crash := range map[string]func(migration){
		"the node stays away": func(m migration) { m.Clock.SetTime(m.NS.Pods(web)[0].DeletionTimestamp.Add(time.Minute)) },
		"the node comes back": func(m migration) {
			m.setStatus(m.NS.Pods(web)[0], func(status *corev1.PodStatus) {
				status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 255, Reason: "Unknown"}}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := restartedOn(t, "node2")
			m.DoUpTo("check-users")
			shutDown := m.NS.Pause(apitest.Shutdown, web)
			m.DoUpTo("await-stopped")
			m.awaitDeletion(web)
			crash(m)
			m.Expect(m.Try("await-stopped")).To(HaveField("Done", false))
			shutDown()
			m.DoUpTo("copy-final")
			m.Expect(m.moverArgs("final")).To(ContainElement("--epoch=1"))
		})
	}
}
