package schedules

import (
	"fmt"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// An actor is somebody other than the plan. None destroys data or starts a second writer, so any such harm is the product's.
type actor struct {
	name string
	// fits is nil for an actor that suits every scenario.
	fits func(*scenario) bool
	// weight makes an actor more likely than the others, which have 1.
	weight int
	// early keeps a move out of the plan's last third, where it would find nothing to act on.
	early bool
	// gentle is set if the plan should go on afterwards.
	gentle bool
	// harmless is set if the release must still end up Ready, without a person.
	harmless bool
	// waits is set if what it acts on is there only for a part of the plan.
	waits bool
	// can reports whether there is something to act on now.
	can func(*play, *view) bool
	act func(p *play, v *view, choice int)
}

var actors = []*actor{
	repairByHand, putBackByHand, newerChart, revert, otherValues, harmlessChange, resume, scale, secondPlan, abort, crash,
	deleteMover, deleteMoverPod, deleteStaging, deleteBackup, deleteSnapshot, deleteLease, deleteRemediation, deleteReplacement,
	removeVolumeMark, removeHoldMark, readme, stream, deleteSnapshotOrClone, limitDowntime,
}

func always(*play, *view) bool { return true }

var crash = &actor{name: "crash", gentle: true, harmless: true, can: always, act: func(*play, *view, int) {}}

var abort = &actor{
	name: "abort", weight: 3,
	can: func(p *play, _ *view) bool { return p.running() != nil },
	act: func(p *play, _ *view, _ int) { p.patch(p.running(), `{"spec":{"abort":true}}`) },
}

var resume = &actor{
	name: "resume", weight: 4, early: true,
	can: func(_ *play, v *view) bool { return v.release.Spec.Suspend },
	act: func(p *play, _ *view, _ int) { p.throughFlux(func() { p.Update(harness.Suspend(false)) }) },
}

var newerChart = &actor{name: "commit: newer chart", harmless: true, can: always, act: func(p *play, _ *view, _ int) {
	p.commit.edition += 2
	p.throughFlux(func() { p.Publish(p.scenario.chart(p.commit)) })
}}

var revert = &actor{name: "commit: revert", can: always, act: func(p *play, _ *view, _ int) {
	p.commit.blocked, p.commit.edition, p.deeds.lateRevert = false, 0, p.cuttingOver
	p.throughFlux(func() { p.Publish(p.scenario.chart(p.commit)) })
}}

var otherValues = &actor{name: "commit: other values", harmless: true, can: always, act: func(p *play, _ *view, _ int) {
	p.throughFlux(func() { p.Update(harness.Values("offset: 10")) })
}}

var harmlessChange = &actor{name: "commit: harmless", gentle: true, harmless: true, can: always, act: func(p *play, _ *view, _ int) {
	p.throughFlux(func() { p.Update(func(hr *helmv2.HelmRelease) { hr.Spec.Interval.Duration += time.Minute }) })
}}

var scale = &actor{
	name: "scale", gentle: true, weight: 2,
	fits: func(s *scenario) bool { return s.replicas > 0 },
	can:  func(p *play, v *view) bool { return v.objects[p.scenario.workload] != nil },
	act: func(p *play, _ *view, choice int) {
		// An upgrade that is under way would scale the workload up again, beside the pod that is on its way out.
		p.WaitFor("attempted", p.fluxIsIdle)
		v := p.look()
		// Any size up to one more than the chart's, but the present one.
		sizes := p.scenario.replicas + 2
		size := (v.number(p.scenario.workload, "spec.replicas") + 1 + int64(choice/2)%(sizes-1)) % sizes
		p.deeds.scaled, p.deeds.largest = &size, max(p.deeds.largest, size)
		p.scaleTo(size)
	},
}

// limitDowntime sets the lowest limit that there is, which cuts most stops short here.
var limitDowntime = &actor{name: "limit the downtime", fits: migrates, gentle: true, early: true, weight: 2, can: always, act: func(p *play, _ *view, _ int) {
	p.Update(harness.Annotation(v1alpha1.MaxDowntimeAnnotation, "5s"))
}}

// secondPlan lets the other release get some way, or as far as it can, before the first goes on.
var secondPlan = &actor{
	name: "second plan", gentle: true, weight: 3, early: true, can: always,
	fits: func(s *scenario) bool { return s.writers != nil },
	act: func(p *play, _ *view, choice int) {
		second := p.second
		second.Publish(secondChart(charts.RWX))
		second.start()
		for patience := harness.Timeout; second.sent < 10+2*choice && !waitsForItsTurn(&second.status); patience = 2 * time.Second {
			select {
			case w := <-second.writes:
				p.serveSecond(w)
			case <-time.After(patience):
				return
			}
		}
	},
}

func (p *play) running() *v1alpha1.Remediation {
	for _, rem := range p.Remediations() {
		if rem.Status.Phase == v1alpha1.PhaseRunning {
			return rem
		}
	}
	return nil
}

func (p *play) patch(o client.Object, patch string) {
	p.T.Helper()
	must(p.T, client.IgnoreNotFound(p.Client.Patch(p.T.Context(), o, client.RawPatch(types.MergePatchType, []byte(patch)))))
}

// throughFlux makes a change, and waits for Flux's attempt unless the release is suspended. Helm may scale the workload up.
func (p *play) throughFlux(change func()) {
	p.awaitShutdowns()
	change()
	p.WaitFor("attempted", p.fluxIsIdle)
}

func (p *play) scaleTo(size int64) {
	p.awaitShutdowns()
	p.Kubectl("scale", p.scenario.workload.String(), fmt.Sprint("--replicas=", size))
	p.awaitShutdowns()
}

// awaitShutdowns keeps an actor from starting a pod beside one that is on its way out, which Kubernetes would do.
func (p *play) awaitShutdowns() {
	if p.scenario.writers == nil || p.scenario.workload != web {
		return
	}
	p.WaitUntil("pods that are stopped to have ended", func(g gomega.Gomega) {
		var present int32
		for _, pod := range p.Pods(map[string]string{"app": web.name}) {
			if !hasEnded(&pod) {
				g.Expect(pod.DeletionTimestamp).To(gomega.BeNil())
				present++
			}
		}
		g.Expect(present).To(gomega.BeNumerically("<=", *p.Deployment(web.name).Spec.Replicas))
	})
}
