package controller

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/cache"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// rig is a release under a reconciler that runs only when it is called.
type rig struct {
	*WithT
	t          *testing.T
	ns         *apitest.Namespace
	release    *apitest.Release
	clock      *clocktesting.FakeClock
	server     *faultyServer
	reconciler *reconciler
}

// liveCache is a stand-in for the manager's cache that is never behind, and sees one namespace.
type liveCache struct{ client.Client }

func (c liveCache) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	err := c.Client.Get(ctx, key, obj, options...)
	if hr, ok := obj.(*helmv2.HelmRelease); ok {
		stripped, _ := cache.Strip(hr)
		*hr = *stripped.(*helmv2.HelmRelease)
	}
	return err
}

func (c liveCache) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	err := c.Client.List(ctx, list)
	plans, ok := list.(*v1alpha1.RemediationList)
	if !ok {
		return err
	}
	for i := range plans.Items {
		_, _ = cache.Strip(&plans.Items[i])
	}
	if fields := (&client.ListOptions{}).ApplyOptions(options).FieldSelector; fields != nil {
		by := fields.Requirements()[0]
		plans.Items = slices.DeleteFunc(plans.Items, func(rem v1alpha1.Remediation) bool { return !slices.Contains(cache.Indexes[by.Field](&rem), by.Value) })
	}
	return err
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return newSerialRig(t)
}

func newSerialRig(t *testing.T) *rig {
	// The clock begins in the past, so that it can move on and still not be ahead of the node's.
	r := &rig{WithT: NewWithT(t), t: t, ns: apitest.New(t), clock: clocktesting.NewFakeClock(time.Now().Add(-time.Hour)), server: &faultyServer{}}
	r.restart()
	return r
}

// restart loses all that the controller has in memory.
func (r *rig) restart() {
	options := Options{ConcurrentMigrations: 2, Retention: 24 * time.Hour, Clock: r.clock}
	options.Mover, options.Limits = remedytest.Mover, step.Limits{Step: remedytest.StepLimit, Job: remedytest.StepLimit}
	config := rest.CopyConfig(r.ns.Config)
	config.UserAgent = v1alpha1.Component
	config.Wrap(r.server.wrap)
	var err error
	r.reconciler, err = newReconciler(r.t.Context(), config, options, labels.Everything(),
		liveCache{client.NewNamespacedClient(r.ns.Client, r.ns.Name)}, r.ns.Client.RESTMapper())
	r.Expect(err).NotTo(HaveOccurred())
	r.reconciler.queue = workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
	r.t.Cleanup(r.reconciler.queue.ShutDown)
}

// fail returns the rig with a release whose upgrade has failed.
func (r *rig) fail(from, to string, edits ...apitest.Edit) *rig {
	failed := *r
	failed.release = r.ns.Install(from, edits...)
	r.ns.Settle()
	failed.release.FailUpgrade(to)
	return &failed
}

var (
	withAddress, headless = remedytest.Service(""), remedytest.Service(remedytest.Headless)

	exclusiveClaim = remedytest.Claim("data", corev1.ReadWriteOnce, "") + remedytest.Web("data")
	sharedClaim    = remedytest.Claim("data", corev1.ReadWriteMany, "") + remedytest.Web("data")

	allowAll = apitest.Annotation(v1alpha1.AllowAnnotation, "recreate-service,rerun-job,migrate-pvc")
)

// failedService needs its Service recreated.
func failedService(t *testing.T, edits ...apitest.Edit) *rig {
	return newRig(t).fail(withAddress, headless, edits...)
}

// migrating has begun to move the claim data of the Deployment web.
func migrating(t *testing.T) *rig {
	r := newRig(t).fail(exclusiveClaim, sharedClaim, allowAll)
	r.start()
	return r
}

// awaitingJob has a frozen plan that has changed nothing, and will recreate the Service once the Job has ended.
func awaitingJob(t *testing.T) (r *rig, endJob func()) {
	r = newRig(t)
	endJob = r.ns.Pause(apitest.Exit)
	r = r.fail(withAddress+remedytest.Job(""), headless+remedytest.Job("hostname: other"), allowAll)
	r.start()
	r.runTo("await-job")
	return r, endJob
}

func (r *rig) try() (reconcile.Result, error) {
	r.clock.Step(remedytest.Tick)
	return r.reconciler.Reconcile(r.t.Context(), reconcile.Request{NamespacedName: r.release.Key})
}

// reconcile makes one pass, and returns the plan's status.
func (r *rig) reconcile() v1alpha1.RemediationStatus {
	r.t.Helper()
	r.Expect(r.try()).Error().NotTo(HaveOccurred())
	return r.plan().Status
}

// failToReconcile makes one pass, which must ask to be tried again.
func (r *rig) failToReconcile() {
	r.t.Helper()
	_, err := r.try()
	r.Expect(err).To(HaveOccurred())
}

// plan returns the release's current Remediation, or an empty one.
func (r *rig) plan() *v1alpha1.Remediation {
	r.t.Helper()
	all, err := inspect.Remediations(r.t.Context(), r.ns.Client, r.release.Key)
	r.Expect(err).NotTo(HaveOccurred())
	return cmp.Or(policy.Subject{Remediations: all}.Current(), &v1alpha1.Remediation{})
}

// until makes passes until the status matches. It gives up once the plan has ended.
func (r *rig) until(matcher OmegaMatcher) (status v1alpha1.RemediationStatus) {
	r.t.Helper()
	r.ns.Eventually("the plan", func(g Gomega) {
		status = r.reconcile()
		if status.Phase.Finished() {
			g = r.WithT
		}
		matches, _ := matcher.Match(status)
		g.Expect(matches).To(BeTrue(), "the plan is %s: %s", status.Phase, status.Message)
	})
	return status
}

// runToItsEnd follows the current plan, even if another comes after it.
func (r *rig) runToItsEnd() (status v1alpha1.RemediationStatus) {
	r.t.Helper()
	name := r.plan().Name
	r.ns.Eventually("the plan to end", func(g Gomega) {
		r.reconcile()
		status = apitest.Get[v1alpha1.Remediation](r.ns, name).Status
		g.Expect(status.Phase.Finished()).To(BeTrue(), status.Message)
	})
	return status
}

// start takes a plan that is allowed up to its second look.
func (r *rig) start() {
	r.t.Helper()
	r.until(inStage(v1alpha1.StageHolding))
	r.release.ObserveSuspension()
}

func inStage(stage v1alpha1.Stage) OmegaMatcher { return HaveField("Run.Stage", stage) }

func inPhase(phase v1alpha1.Phase) OmegaMatcher { return HaveField("Phase", phase) }

func saying(words string) OmegaMatcher { return HaveField("Message", ContainSubstring(words)) }

func withStep(name string, state v1alpha1.StepState) OmegaMatcher {
	return HaveField("Steps", ContainElement(Satisfy(func(s v1alpha1.Step) bool { return remedytest.Is(s, name) && s.State == state })))
}

func (r *rig) runTo(name string) v1alpha1.RemediationStatus {
	r.t.Helper()
	return r.until(withStep(name, v1alpha1.StepRunning))
}

// runToCopy keeps the "warm" or the "final" mover of a claim running.
func (r *rig) runToCopy(claim, role string) (finish func()) {
	r.t.Helper()
	finish = r.ns.Pause(apitest.Exit, apitest.Labelled(batchv1.JobNameLabel, claim+"-"+role+"-"+r.plan().Status.PlanID))
	r.until(And(withStep("copy-"+role, v1alpha1.StepRunning), saying("the mover is running")))
	return finish
}

// succeed runs the plan to its end, with Flux's retry.
func (r *rig) succeed() v1alpha1.RemediationStatus {
	r.t.Helper()
	r.until(inStage(v1alpha1.StageVerifying))
	r.release.Retry()
	return r.until(inPhase(v1alpha1.PhaseSucceeded))
}

func (r *rig) service() *corev1.Service { return apitest.Get[corev1.Service](r.ns, "peers") }

func (r *rig) claim() *corev1.PersistentVolumeClaim {
	return apitest.Get[corev1.PersistentVolumeClaim](r.ns, "data")
}

func (r *rig) replicas() int { return int(*apitest.Get[appsv1.Deployment](r.ns, "web").Spec.Replicas) }

func (r *rig) list(into client.ObjectList, options ...client.ListOption) {
	r.t.Helper()
	r.Expect(r.ns.Client.List(r.t.Context(), into, append(options, client.InNamespace(r.ns.Name))...)).To(Succeed())
}

// events returns the events of the release and its plans in the order in which they were written. Here, versions are etcd's numbers.
func (r *rig) events() []corev1.Event {
	var list corev1.EventList
	r.list(&list)
	list.Items = slices.DeleteFunc(list.Items, func(e corev1.Event) bool {
		about := cmp.Or(e.Related, &e.InvolvedObject)
		return about.Kind != helmv2.HelmReleaseKind || about.Name != r.release.Key.Name
	})
	slices.SortFunc(list.Items, func(a, b corev1.Event) int {
		return cmp.Or(len(a.ResourceVersion)-len(b.ResourceVersion), strings.Compare(a.ResourceVersion, b.ResourceVersion))
	})
	return list.Items
}

func (r *rig) reasons() (reasons []string) {
	for _, e := range r.events() {
		reasons = append(reasons, e.Reason)
	}
	return reasons
}

// expectOnlyRecords asserts that nothing but Remediations and events was written since writes were last taken.
func (r *rig) expectOnlyRecords() {
	r.t.Helper()
	r.Expect(r.server.takeWrites()).NotTo(ContainElement(Not(MatchRegexp("/(remediations|events)"))))
}
