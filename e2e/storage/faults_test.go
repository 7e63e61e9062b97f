//go:build e2e

package storage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/netfs"
)

func impatient(o *controller.Options) { o.Limits.Step = 20 * time.Second }

func TestAttachmentThatHangsInTheStop(t *testing.T) {
	s := inParallel(t)
	// The stop is to reach the step's limit, rather than be tried again.
	a := s.run(writer(on(s.Node2)), csi.Class{}, migrates, s.OwnShard(), harness.Annotation(v1alpha1.MaxDowntimeAnnotation, "1h"))
	meanwhile := s.ControllerHeldAt("Start the final copy", impatient)
	a.change(s.NewClass(t, csi.Class{}), charts.RWO, size)
	meanwhile(func() {
		// A Job takes its place, for which the volumes attach again.
		s.Kubectl("delete", "pod", "data-standby-"+s.Remediations()[0].Status.PlanID)
		backup := "data-backup-" + s.Remediations()[0].Status.PlanID
		s.WaitUntil("the old volume to be detached", func(g Gomega) { g.Expect(s.attachments(backup)).To(BeEmpty()) })
		s.SetUnreachable(t, a.old.Name, true)
	})
	s.AwaitEvent(v1alpha1.ReasonPuttingBack, a.old.Name+" is not yet attached to node node2", "the array does not answer")
	s.AwaitEvent(v1alpha1.ReasonStuck, "the array does not answer", v1alpha1.StuckVolumeNotMounting.Runbook())
	s.SetUnreachable(t, a.old.Name, false)
	s.Expect(s.Await(v1alpha1.PhaseFailed).Status.Message).To(ContainSubstring("Everything was put back"))
	s.Expect(a.expectWhole().Name).To(Equal(a.old.Name))
}

// The mover is evicted first, so the next one is tied to a node that takes no pod. A cordon allows no test beside this one.
func TestNodeIsDrainedInTheFirstCopy(t *testing.T) {
	s := newSite(t)
	db := charts.Workload("Deployment", "db", "data")
	s.Install(harness.Templates(db, harness.Claim("data", s.NewClass(t, csi.Class{}), charts.RWO, size)), migrates)
	const sum = "cd /data; md5sum file* | md5sum"
	before := s.shell("deployment/db", "for i in $(seq 40); do head -c 9000 /dev/urandom >/data/file$i; done; "+sum)
	app := s.Pods(nil)[0]
	s.Publish(harness.Templates(db, harness.Claim("data", s.NewClass(t, network(netfs.Traits{Latency: 10 * time.Millisecond})), charts.RWX, size)))
	awaitMover := func(is OmegaMatcher) (pods []corev1.Pod) {
		s.WaitUntil("a mover", func(g Gomega) {
			pods = s.Pods(map[string]string{v1alpha1.RoleLabel: v1alpha1.RoleMover})
			g.Expect(pods).To(ConsistOf(is))
		})
		return pods
	}
	first := awaitMover(And(HaveField("Name", HavePrefix("data-warm-")), HaveField("Status.Phase", corev1.PodRunning)))[0]
	harness.Kubectl(t, "cordon", app.Spec.NodeName)
	t.Cleanup(func() { harness.Kubectl(t, "uncordon", app.Spec.NodeName) })
	s.Expect(harness.Client.SubResource("eviction").Create(t.Context(), &first, &policyv1.Eviction{})).To(Succeed())
	awaitMover(HaveField("Status.Conditions", ContainElement(HaveField("Reason", corev1.PodReasonUnschedulable))))
	s.Kubectl("delete", "pod", app.Name)

	s.Repaired()
	s.AwaitEvent(v1alpha1.ReasonCopyStarted, "its pod was evicted", "1 of 3")
	s.AwaitEvent(v1alpha1.ReasonCopyStarted, "the application has moved", "2 of 3")
	s.Expect(s.shell("deployment/db", sum)).To(Equal(before))
	s.ExpectNoLeftovers()
}

// rendezvous is a point at which all cases of a test wait until the test has done something for them together.
type rendezvous struct {
	awaited sync.WaitGroup
	done    chan struct{}
}

func newRendezvous(cases int) *rendezvous {
	r := &rendezvous{done: make(chan struct{})}
	r.awaited.Add(cases)
	return r
}

// join returns how a case waits there, and how it cancels if it ends before that.
func (r *rendezvous) join() (wait, cancel func()) {
	arrive := sync.OnceFunc(r.awaited.Done)
	return func() {
		arrive()
		<-r.done
	}, arrive
}

// then waits for all cases, acts, and lets them go on.
func (r *rendezvous) then(act func()) {
	defer close(r.done)
	r.awaited.Wait()
	act()
}

// The node has the applications and the movers, and nothing shows that their pods have ended.
// No other test can run beside a node's death, so all cases share one, each at its own step.
func TestNodeThatDies(t *testing.T) {
	cases := []nodeDeath{
		{name: "in the stop", step: "Stop ", stuck: v1alpha1.StuckPodNotStopping},
		{name: "in the warm copy", step: "Copy and verify data", stuck: v1alpha1.StuckPodNotStopping, crawls: true},
		{name: "when fenced", step: "Start the final copy", stuck: v1alpha1.StuckPodNotStopping},
		{name: "in the last pass", step: "Copy and verify the changes", stuck: v1alpha1.StuckPodNotStopping, hangs: true},
		{name: "in the cut-over", step: "Cut over", stuck: v1alpha1.StuckVolumeNotMounting, moved: true},
	}
	t.Cleanup(func() { expectOneBareNode(t) })
	cluster := csi.Use(t)
	harness.Kubectl(t, "cordon", "node1", "node3")
	t.Cleanup(func() { harness.Kubectl(t, "uncordon", "node1") })

	ready, death, outOfService := newRendezvous(len(cases)), newRendezvous(len(cases)), newRendezvous(len(cases))
	var running sync.WaitGroup
	defer running.Wait()
	for _, c := range cases {
		awaitOthers, cancelReady := ready.join()
		awaitDeath, cancelDeath := death.join()
		awaitOutOfService, cancelOutOfService := outOfService.join()
		// Unlike t.Parallel, this runs all cases at once whatever -parallel says.
		running.Go(func() {
			defer cancelReady()
			defer cancelDeath()
			defer cancelOutOfService()
			t.Run(c.name, func(t *testing.T) { c.play(newSite(t), awaitOthers, awaitDeath, awaitOutOfService) })
		})
	}
	// These three run from the last to the first. Deferring lets the cases end even if one of the three fails.
	defer outOfService.then(func() { cluster.Node2.MarkOutOfService(t) })
	defer death.then(func() {
		cluster.Node2.Kill(t)
		cluster.Node2.MarkLost(t)
	})
	ready.then(func() { harness.Kubectl(t, "uncordon", "node3") })
}

// nodeDeath is a migration whose node dies just before a step.
type nodeDeath struct {
	name, step string
	stuck      v1alpha1.StuckReason
	// hangs keeps the last pass from ending before the node dies.
	hangs bool
	// crawls does the same for the warm copy, by a slow target.
	crawls bool
	moved  bool
}

func (c nodeDeath) play(s site, awaitOthers, awaitDeath, awaitOutOfService func()) {
	a := s.run(harness.Writer("web", "data"), csi.Class{}, migrates, s.OwnShard())
	meanwhile, stop := s.StoppableControllerHeldAt(c.step)
	change := func() { a.change(s.NewClass(s.T, csi.Class{}), charts.RWO, size) }
	switch {
	case c.moved:
		// The node must die before the new volume is detached from it, so this case cannot wait at its step.
		awaitOthers()
		change()
	case c.hangs && s.MoversStandBy():
		beforeLastPass := s.RefuseStep("Start the final copy")
		change()
		beforeLastPass(s.hangStandbyMover)
	case c.crawls:
		a.change(s.NewClass(s.T, network(netfs.Traits{Latency: 400 * time.Millisecond})), charts.RWX, size)
	default:
		change()
	}
	meanwhile(func() {
		if c.crawls {
			s.WaitUntil("the warm mover to run", func(g Gomega) {
				g.Expect(s.Pods(map[string]string{v1alpha1.RoleLabel: v1alpha1.RoleMover})).To(ConsistOf(HaveField("Status.Phase", corev1.PodRunning)))
			})
		}
		awaitOthers()
		awaitDeath()
	})
	// The steps up to here have had the usual limit, since they might miss the short one on a busy machine.
	s.AwaitStep(c.step)
	stop()
	s.OwnController(impatient)

	if c.name == "when fenced" && !s.MoversStandBy() { // no pod of ours is on that node
		c.stuck = v1alpha1.StuckVolumeNotMounting
	}
	s.AwaitEvent(v1alpha1.ReasonStuck, c.stuck.Runbook())
	s.Expect(s.Pods(nil)).NotTo(ContainElement(And(HaveField("Spec.NodeName", "node3"), HaveField("Status.Phase", corev1.PodRunning))),
		"there is no second writer")

	awaitOutOfService()
	// That spares the test the wait for the pod garbage collector.
	s.Kubectl("delete", "pods", "--field-selector=spec.nodeName=node2", "--force")
	if c.moved {
		a.expectMoved()
	} else {
		s.Expect(s.Await(v1alpha1.PhaseFailed).Status.Message).To(fixture.Containing("Everything was put back"))
		s.Expect(a.expectWhole().Name).To(Equal(a.old.Name))
	}
	s.Expect(s.attachments("data")).To(Equal(map[string]bool{"node3": true}))
}

// hangStandbyMover puts a pipe in the place of a file that the mover on node2 reads in its last pass.
func (s site) hangStandbyMover() {
	staging := s.volume("data-staging-" + s.Remediations()[0].Status.PlanID)
	marks, err := filepath.Glob(fmt.Sprintf("/proc/%d/root%s/pods/*/volumes/kubernetes.io~csi/%s/mount/.helm-remediator-mover/id",
		s.Node2.PID, s.Node2.KubeletDir, staging.Name))
	s.Expect(marks, err).NotTo(BeEmpty())
	s.Expect(errors.Join(os.Remove(marks[0]), syscall.Mkfifo(marks[0], 0o600))).To(Succeed())
}

// expectOneBareNode checks what the next topic finds.
func expectOneBareNode(t *testing.T) {
	g, dir := NewWithT(t), os.Getenv("CLUSTER_DIR")
	g.Expect(harness.Kubectl(t, "get", "nodes,csidrivers,volumeattachments", "-o", "name")).To(Equal("node/node1\n"))
	g.Expect(filepath.Glob(filepath.Join(dir, "node[0-9]"))).To(BeEmpty())
	g.Expect(os.ReadFile("/proc/self/mountinfo")).NotTo(ContainSubstring("kubernetes.io/csi"))
	devices, err := filepath.Glob("/sys/block/loop*/loop/backing_file")
	g.Expect(err).NotTo(HaveOccurred())
	for _, device := range devices {
		backing, _ := os.ReadFile(device) // somebody else's may have gone since
		g.Expect(string(backing)).NotTo(ContainSubstring(filepath.Base(dir)), device)
	}
}
