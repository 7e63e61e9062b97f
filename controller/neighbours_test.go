package controller

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// cost is what passes have asked of the API server.
type cost struct {
	// Lists are the resources that were listed in the release's namespace. The server reads every neighbour's objects for each.
	Lists   []string
	DryRuns int
}

func (r *rig) costOf(passes func()) (c cost) {
	var mu sync.Mutex
	collection := regexp.MustCompile("^GET .*/namespaces/" + r.ns.Name + "/([a-z]+)$")
	r.server.set(func(request *http.Request, _ http.RoundTripper) (*http.Response, error) {
		mu.Lock()
		defer mu.Unlock()
		if list := collection.FindStringSubmatch(lineOf(request)); list != nil && !request.URL.Query().Has("watch") {
			c.Lists = append(c.Lists, list[1])
		}
		if request.URL.Query().Has("dryRun") {
			c.DryRuns++
		}
		return nil, nil
	})
	defer r.server.set(nil)
	passes()
	return c
}

func (r *rig) changeStatus(change func(*helmv2.HelmRelease)) {
	hr := r.release.Get()
	change(hr)
	r.Expect(r.ns.Client.Status().Update(r.t.Context(), hr)).To(Succeed())
}

// failAgain makes a pass during another of Flux's attempts, and one after it has failed as before.
func (r *rig) failAgain() {
	failed := conditions.Get(r.release.Get(), meta.ReadyCondition)
	r.changeStatus(func(hr *helmv2.HelmRelease) {
		conditions.Delete(hr, meta.StalledCondition)
		conditions.MarkUnknown(hr, meta.ReadyCondition, meta.ProgressingReason, "Running 'upgrade' action")
	})
	r.reconcile()
	r.changeStatus(func(hr *helmv2.HelmRelease) {
		conditions.Set(hr, failed)
		hr.Status.Failures++
	})
	r.reconcile()
}

func TestPlanReadsNothingOfItsNeighbours(t *testing.T) {
	var many string
	for i := range 6 {
		many += strings.ReplaceAll(remedytest.Sealed("Secret", "a"), "{name: ", fmt.Sprintf("{name: n%d-", i))
	}
	r := newRig(t).fail(withAddress+remedytest.Database("main", "")+many, headless+remedytest.Database("main", "podManagementPolicy: Parallel")+many)
	r.reconciler.Concurrent = 4
	r.Expect(r.costOf(func() {
		r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), HaveField("Blockers", HaveLen(2))))
		r.reconcile()
		r.lookAgain()
		r.restart()
		r.reconcile()
	}).Lists).To(BeEmpty())

	r.server.takeWrites()
	r.Expect(r.costOf(func() {
		for range 3 {
			r.failAgain()
		}
	})).To(BeZero(), "Flux retries for ever")
	r.Expect(r.server.takeWrites()).To(BeEmpty())

	r.approve(r.plan().Status.PlanID)
	r.Expect(r.costOf(r.start).Lists).To(ConsistOf("remediations"), "one list comes before the start")
	r.Expect(r.costOf(func() { r.until(inStage(v1alpha1.StageVerifying)) }).Lists).To(And(ContainElement("secrets"), Not(ContainElement("remediations"))))
}

func TestPlanFindsTheDeployedRevisionThatFluxHasForgotten(t *testing.T) {
	r := failedService(t)
	r.release.FailUpgrade(headless)
	r.Expect(r.ns.Client.Delete(t.Context(), helmRecord(r, 2))).To(Succeed())
	r.changeStatus(func(hr *helmv2.HelmRelease) { hr.Status.History = hr.Status.History[:1] })
	r.Expect(r.costOf(func() { r.reconcile() }).Lists).To(ConsistOf("secrets"))
	r.Expect(r.costOf(func() { r.lookAgain() })).To(And(HaveField("Lists", BeEmpty()), HaveField("DryRuns", BeNumerically(">", 0))))
}

// Only a list finds a revision beyond a gap that somebody has made.
func TestRevisionThatNoNameLeadsToStopsThePlan(t *testing.T) {
	r := failedService(t, allowAll)
	known := r.release.Get().Status
	r.release.FailUpgrade(headless)
	r.release.Upgrade(withAddress)
	r.Expect(r.ns.Client.Delete(t.Context(), helmRecord(r, 3))).To(Succeed())
	first := helmRecord(r, 1)
	first.Labels["status"] = "deployed"
	r.Expect(r.ns.Client.Update(t.Context(), first)).To(Succeed())
	r.release.Publish(known.LastAttemptedRevision)
	r.changeStatus(func(hr *helmv2.HelmRelease) { hr.Status = known })
	before := r.service()
	r.start()
	r.Expect(r.runToItsEnd()).To(inPhase(v1alpha1.PhaseSuperseded))
	r.Expect(r.service()).To(Equal(before))
}

func helmRecord(r *rig, revision int) *corev1.Secret {
	return apitest.Get[corev1.Secret](r.ns, fmt.Sprint("sh.helm.release.v1.app.v", revision))
}

// blindCache is a stand-in for a cache that shows no Remediation yet.
type blindCache struct{ client.Reader }

func (blindCache) List(context.Context, client.ObjectList, ...client.ListOption) error { return nil }

func (r *rig) restartBlind() {
	r.restart()
	r.reconciler.cache = blindCache{r.reconciler.cache}
}

func TestCacheThatLagsHidesNoPlan(t *testing.T) {
	r := newRig(t).fail(withAddress+remedytest.Job(""), headless+remedytest.Job(""))
	r.restartBlind()
	r.reconcile()
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseAwaitingApproval), "the controller knows what it has created")
	r.restartBlind()
	r.failToReconcile()
	r.release.Update(allowAll)
	r.start()

	r.restartBlind()
	r.abort()
	r.Expect(r.runToItsEnd()).To(inPhase(v1alpha1.PhaseAborted), "the hold leads to its plan")

	r.release.FailUpgrade(headless + remedytest.Job("hostname: other"))
	r.restartBlind()
	r.reconcile()
	r.Expect(r.reconcile()).To(HaveField("WaitReason", v1alpha1.WaitEarlierAttempt), "the plan that was aborted bars standing consent")
	r.Expect(flux.IsMarked(r.release.Get())).To(BeFalse())
	r.Expect(inspect.Remediations(t.Context(), r.ns.Client, r.release.Key)).To(HaveLen(2))
}

func TestPlanThatTheCacheCannotShowIsFound(t *testing.T) {
	r := failedService(t)
	r.reconcile()
	r.restartBlind()
	r.approve(r.plan().Status.PlanID)
	r.release.Upgrade(withAddress)
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseSuperseded), HaveField("ReleaseRecovered", true)), "its approval lapses")
}

// Another installation does not copy our selector's label to its Remediations, so our cache never shows them.
func TestPlanOfAnInstallationWithAnotherSelectorIsFound(t *testing.T) {
	r := newRig(t).fail(withAddress+remedytest.Job(""), headless+remedytest.Job(""))
	r.release.Update(func(hr *helmv2.HelmRelease) { hr.Labels = labels.Set{"team": "shop"} })
	r.reconcile()
	theirs := r.plan().Name
	r.release.FailUpgrade(headless + remedytest.Job("hostname: other"))
	r.restartBlind()
	r.reconciler.shard.Selector = labels.Set{"team": "shop"}.AsSelector()
	r.reconcile()
	r.Expect(apitest.Get[v1alpha1.Remediation](r.ns, theirs).Status).To(inPhase(v1alpha1.PhaseSuperseded))
}

func TestStandstillsShareAListingUntilOneStarts(t *testing.T) {
	r := newRig(t)
	r.reconciler.Concurrent = 4
	var crowd strings.Builder
	for i := range 200 {
		fmt.Fprintf(&crowd, "---\n{apiVersion: v1, kind: Event, metadata: {name: e%d}, involvedObject: {kind: Pod, namespace: %s, name: other}}\n", i, r.ns.Name)
	}
	r.ns.Create(crowd.String())
	r.release = r.ns.Install(remedytest.Database("main", ""))
	r.ns.Settle()
	for _, image := range []string{apitest.AbsentImage, "mended"} {
		r.release.TimeOut(remedytest.Database(image, ""))
		r.ns.AwaitStuckPods(1)
	}
	r.changeStatus(func(hr *helmv2.HelmRelease) {
		for i := range hr.Status.Conditions {
			hr.Status.Conditions[i].LastTransitionTime.Time = time.Now().Add(-time.Minute)
		}
	})
	r.Expect(r.costOf(func() { r.reconcile() }).Lists).To(ConsistOf("pods", "persistentvolumeclaims", "replicasets", "events"))

	// This pass stands for that of a neighbour, which has standing consent.
	r.reconciler.memories.Clear()
	r.release.Update(apitest.Annotation(v1alpha1.AllowAnnotation, "delete-stuck-pod"))
	r.Expect(r.costOf(r.start).Lists).To(ContainElement("pods"), "a plan starts only on its own listing")
}
