package claim_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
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

func TestStopThatGoesBackIsNoBreak(t *testing.T) {
	m := restartedOn(t, "node2")
	m.Limit = "1m"
	m.DoUpTo("check-users")
	shutDown := m.NS.Pause(apitest.Shutdown, apitest.Labelled("app", "web"))
	m.DoUpTo("await-stopped")
	m.lookAfter(0)
	m.lookAfter(time.Minute)
	shutDown()
	m.Limit = "1h"
	m.Finish()
	m.Expect(m.Status.Run.Retreats).To(BeEquivalentTo(1))
	m.Expect(m.Events).NotTo(ContainElement(HaveField("Message", ContainSubstring("interrupted"))))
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
			m.NS.Eventually("the pod's deletion", func(g Gomega) { g.Expect(m.NS.Pods(web)).To(ConsistOf(HaveField("DeletionTimestamp", Not(BeNil())))) })
			crash(m)
			m.Expect(m.Try("await-stopped")).To(HaveField("Done", false))
			shutDown()
			m.DoUpTo("copy-final")
			m.Expect(m.moverArgs("final")).To(ContainElement("--epoch=1"))
		})
	}
}
