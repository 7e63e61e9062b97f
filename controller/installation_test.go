package controller

import (
	"net/http"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/ownership"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
)

// beside returns a second controller for the same release.
func (r *rig) beside() *rig {
	other := *r
	other.server = &faultyServer{}
	other.restart()
	return &other
}

// install gives the controller a namespace of its own with a leader's Lease, and returns what renews that.
func (r *rig) install() (renew func()) {
	home := apitest.New(r.t)
	r.reconciler.Namespace, r.reconciler.LeaderElection.Enable = home.Name, true
	name := r.reconciler.electionID()
	home.Create("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: " + name + "}, spec: {leaseDurationSeconds: 35}}")
	renew = func() {
		apitest.Change(home, name, func(l *coordinationv1.Lease) { l.Spec.RenewTime = new(metav1.NewMicroTime(r.clock.Now())) })
	}
	renew()
	return renew
}

func TestStaleControllerChangesNothing(t *testing.T) {
	r := migrating(t)
	r.server.set(on("^PATCH .*/scale$", failing(http.StatusServiceUnavailable)))
	r.runTo("stop")
	r.server.set(nil)

	// It reads the plan in mid-stop, and stalls at its next request until the other has finished.
	stale := r.beside()
	stale.server.set(on("^GET .*/pods$", func(*http.Request, http.RoundTripper) (*http.Response, error) {
		stale.server.set(nil)
		r.succeed()
		return nil, nil
	}))
	r.Expect(stale.try()).Error().NotTo(HaveOccurred())
	r.Expect(r.plan().Status).To(inPhase(v1alpha1.PhaseSucceeded))
	r.Expect(r.replicas()).To(Equal(1))
	stale.expectOnlyRecords()
}

func TestTrialLeavesTheRealInstallationsPlanAlone(t *testing.T) {
	r := newRig(t).fail(exclusiveClaim, sharedClaim)
	trial := r.beside()
	trial.reconciler.DiagnoseOnly = true
	renew, _ := r.install(), trial.install()
	r.Expect(trial.reconcile()).To(saying("--diagnose-only"))
	status := r.reconcile()
	r.Expect(status).To(And(saying("Approve with"), HaveField("Installation.Namespace", r.reconciler.Namespace)))

	trial.server.takeWrites()
	r.Expect(trial.reconcile()).To(Equal(status))
	r.approve(status.PlanID)
	r.start()
	finishCopy := r.runToCopy("data", "final")
	r.clock.Step(time.Minute)
	renew()
	trial.reconcile()
	finishCopy()
	r.succeed()
	trial.reconcile()
	r.Expect(trial.server.takeWrites()).To(ConsistOf(HaveSuffix("/events")))
	r.Expect(slices.DeleteFunc(r.events(), func(e corev1.Event) bool {
		return e.Reason != v1alpha1.ReasonStuck && e.Reason != v1alpha1.ReasonOtherInstallation
	})).To(ConsistOf(saying("belongs to the installation in namespace " + r.reconciler.Namespace)))
}

func TestSuccessorTakesOver(t *testing.T) {
	t.Parallel()
	for name, install := range map[string]func(*rig){
		"by the Lease": func(r *rig) { r.install() },
		"with none":    func(r *rig) { r.reconciler.Namespace = "former" },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).fail(exclusiveClaim, sharedClaim, allowAll)
			install(r)
			r.start()
			finishCopy := r.runToCopy("data", "final")
			finishCopy()

			successor := r.beside()
			successor.install()
			r.Expect(successor.try()).To(HaveField("RequeueAfter", ownership.Recheck))
			r.Expect(successor.server.takeWrites()).To(ConsistOf(HaveSuffix("/events")))
			r.clock.Step(time.Minute)
			r.Expect(successor.succeed().Installation.Namespace).To(Equal(successor.reconciler.Namespace))
			r.Expect(r.replicas()).To(Equal(1))
		})
	}
}
