// Package remedytest plans a repair on the control plane of package apitest, and runs its real steps one at a time.
//
//	r := remedytest.Planned(t, oldYAML, newYAML)
//	r.Do("recreate")
//	// Act as somebody else would.
//	r.Expect(r.Undo("recreate").Left).To(BeTrue())
//
// A step is named by its ID, or by the part of that before a slash.
package remedytest

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate"
)

const (
	// StepLimit is far longer than the ticks of any test add up to.
	StepLimit = 10 * time.Minute
	// Tick is how far the clock moves between two runs of a step. It is enough for a waiting claim to be touched again.
	Tick = 60 * time.Millisecond
)

// Mover is the movers' settings. No container runs.
var Mover = moverpod.Settings{Image: "mover", StallTimeout: time.Minute}

// Run is one release with its plan.
type Run struct {
	*gomega.WithT
	Memory
	NS      *apitest.Namespace
	Release *apitest.Release
	Clock   *clocktesting.FakeClock
	Drivers terms.Drivers
	// RecreateKinds stands for the flag --recreate-kinds.
	RecreateKinds []schema.GroupKind
	// Attach stands in for a mover's input and output. Without it, none answers.
	Attach kube.Attach
	// Gate stands for the maintenance window. Without it, that is always open.
	Gate step.Gate
	// Frozen and Status are set by Plan.
	Frozen *remediate.Plan
	Status v1alpha1.RemediationStatus
	// Diagnose makes the plan. It is PlanUpgrade, unless a test has another goal or changes the request.
	Diagnose func(context.Context, remediate.Request, string) (*remediate.Plan, error)

	t       *testing.T
	request remediate.Request
	timers  map[string]time.Time
}

// Installed returns a release that runs, in a namespace of its own. It makes the test parallel.
func Installed(t *testing.T, manifest string, edits ...apitest.Edit) *Run {
	t.Helper()
	r := New(t)
	r.Install(manifest, edits...)
	return r
}

// New is Installed for a test that has to prepare the namespace before it calls Install.
func New(t *testing.T) *Run {
	t.Helper()
	t.Parallel()
	return &Run{
		WithT: gomega.NewWithT(t), Memory: Memory{snapshots: map[string][]*kube.Object{}}, NS: apitest.New(t),
		Clock: clocktesting.NewFakeClock(time.Now()), Diagnose: PlanUpgrade,
		t: t, timers: map[string]time.Time{},
	}
}

// PlanUpgrade plans the repair of a failed upgrade.
func PlanUpgrade(ctx context.Context, request remediate.Request, failure string) (*remediate.Plan, error) {
	return remediate.Upgrade{Failure: failure}.Plan(ctx, request)
}

// Install deploys the release, and waits until it runs.
func (r *Run) Install(manifest string, edits ...apitest.Edit) {
	r.t.Helper()
	r.Release = r.NS.Install(manifest, edits...)
	r.NS.Settle()
}

// Planned returns a release whose upgrade has failed, with a plan that can run.
func Planned(t *testing.T, from, to string, edits ...apitest.Edit) *Run {
	t.Helper()
	r := Installed(t, from, edits...)
	plan := r.Plan(to)
	r.Expect(plan.Blocked()).To(gomega.BeFalse(), "%+v", plan)
	return r
}

// MigrateClaims makes a StatefulSet's claims follow its template.
var MigrateClaims = apitest.Annotation(v1alpha1.StatefulSetClaimsAnnotation, v1alpha1.ClaimsMigrate)

// Moving asks for claims to be moved, as in "data=app".
func Moving(moves string) apitest.Edit {
	return apitest.Annotation(v1alpha1.MoveClaimsAnnotation, moves)
}

// Plan fails an upgrade, and plans its repair. What runs is the plan as it comes back from storage.
func (r *Run) Plan(manifest string) *v1alpha1.Plan {
	r.t.Helper()
	failure := r.Release.FailUpgrade(manifest)
	plan := r.Look()
	r.Expect(plan).NotTo(gomega.BeNil(), "the plan for: %s", failure)
	return plan
}

// Look plans the repair of the release's failure as things are now. Where there is nothing to repair, it returns nil
// and keeps the last plan.
func (r *Run) Look() *v1alpha1.Plan {
	r.t.Helper()
	hr, c := r.Release.Get(), client.WithFieldOwner(r.NS.Client, v1alpha1.Component)
	core := corev1client.NewForConfigOrDie(r.NS.Config)
	r.request = remediate.Request{
		Cluster: kube.Cluster{Client: c, Own: c, Pods: core, Attach: kube.AttachWith(r.NS.Config, core)},
		Owner:   flux.Owner(hr), Release: flux.Release(hr), Mover: Mover, MigrateClaims: policy.MigratesClaims(hr), KeepClaims: policy.KeepsClaims(hr),
		Drivers: r.Drivers, Terms: policy.TermsOf(hr), RecreateKinds: r.RecreateKinds,
	}
	r.Limit = r.request.Terms.MaxDowntime
	plan, err := r.Diagnose(r.t.Context(), r.request, flux.Failure(hr))
	r.Expect(err).NotTo(gomega.HaveOccurred())
	if plan == nil {
		return nil
	}
	r.LoseSnapshots()
	stored, err := json.Marshal(plan)
	r.Expect(err).NotTo(gomega.HaveOccurred())
	r.Frozen, err = remediate.ReadPlan(stored)
	r.Expect(err).NotTo(gomega.HaveOccurred())
	r.Status = v1alpha1.RemediationStatus{Plan: *plan.Summary.DeepCopy(), Run: &v1alpha1.Run{}}
	return &plan.Summary
}

// Request returns the request from which the last plan was made.
func (r *Run) Request() remediate.Request { return r.request }

// ExpectCure asserts that the plan has one blocker, with this remedy and each of these words in its impact.
func (r *Run) ExpectCure(cure v1alpha1.Remedy, impact ...string) {
	r.t.Helper()
	r.Expect(r.Status.Problems).To(gomega.BeEmpty())
	r.Expect(r.Status.Deletions).To(gomega.BeEmpty())
	r.Expect(r.Status.Blockers).To(gomega.ConsistOf(gomega.HaveField("Remedy", cure)))
	for _, words := range impact {
		r.Expect(r.Status.Blockers[0].Impact).To(gomega.ContainSubstring(words))
	}
}

// ExpectBlocked asserts that the plan has one blocker and no step, with each of these words in its advice.
func (r *Run) ExpectBlocked(advice ...string) {
	r.t.Helper()
	r.Expect(r.Status.Blockers).To(gomega.ConsistOf(gomega.HaveField("Remedy", gomega.BeEmpty())), "problems: %q", r.Status.Problems)
	r.Expect(r.Status.Steps).To(gomega.BeEmpty())
	for _, words := range advice {
		r.Expect(r.Status.Blockers[0].Advice).To(gomega.ContainSubstring(words))
	}
}

// PodUIDs tells whether pods have been replaced.
func (r *Run) PodUIDs() (uids []types.UID) {
	r.t.Helper()
	for _, pod := range r.NS.Pods() {
		uids = append(uids, pod.UID)
	}
	return uids
}
