package controller

import (
	"cmp"
	"net/http"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/flux"
)

func TestEachStageInTurn(t *testing.T) {
	r := failedService(t)
	before := r.service()

	status := r.reconcile()
	r.Expect(status).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), saying("Approve with")))

	r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, status.PlanID))
	r.Expect(r.reconcile()).To(And(inStage(v1alpha1.StageHolding), HaveField("Approval.Annotation", v1alpha1.ApproveAnnotation)))
	r.Expect(flux.HoldOf(r.release.Get(), r.plan())).To(Equal(flux.HoldKept))
	r.Expect(r.reconcile()).To(inStage(v1alpha1.StageHolding), "Helm may still be at work")
	r.Expect(r.service()).To(Equal(before))

	r.release.ObserveSuspension()
	r.server.set(on("^POST .*/services$", func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if request.URL.Query().Has("dryRun") {
			return nil, nil
		}
		return failing(http.StatusServiceUnavailable)(request, next)
	}))
	r.Expect(r.reconcile()).To(And(inStage(v1alpha1.StageRepairing), withStep("recreate", v1alpha1.StepRunning)))

	r.restart()
	r.server.set(on("^PATCH .*/helmreleases/", failing(http.StatusServiceUnavailable)))
	r.failToReconcile()
	r.Expect(r.plan().Status).To(inStage(v1alpha1.StageRetrying))
	r.Expect(r.service().Spec.ClusterIP).To(Equal(corev1.ClusterIPNone))

	r.server.set(nil)
	r.Expect(r.reconcile()).To(And(inStage(v1alpha1.StageVerifying), inPhase(v1alpha1.PhaseRunning)))
	hr := r.release.Get()
	r.Expect([]bool{hr.Spec.Suspend, flux.IsMarked(hr), flux.RetryRequested(hr, string(r.plan().UID))}).To(Equal([]bool{false, false, true}))

	r.release.Retry()
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseSucceeded))
	r.Expect(r.plan().Finalizers).To(BeEmpty())
	r.Expect(r.reasons()).To(HaveExactElements(v1alpha1.ReasonBlockerFound, v1alpha1.ReasonPlanReady, v1alpha1.ReasonApproved, v1alpha1.ReasonSuspended,
		v1alpha1.ReasonConfirmed, v1alpha1.ReasonReplaced, v1alpha1.ReasonConfirmed, v1alpha1.ReasonRetryRequested, v1alpha1.ReasonSucceeded))

	r.server.takeWrites()
	r.reconcile()
	r.Expect(r.server.takeWrites()).To(BeEmpty())
}

func TestNoWriteWithoutConsent(t *testing.T) {
	r := failedService(t)
	for _, edit := range []apitest.Edit{
		func(*helmv2.HelmRelease) {},
		apitest.Annotation(v1alpha1.ApproveAnnotation, "a0123456789b"),
		apitest.Annotation(v1alpha1.AllowAnnotation, "migrate-pvc"),
		apitest.Annotation(v1alpha1.AllowAnnotation, "recreate-service=other"),
	} {
		r.release.Update(edit)
		r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseAwaitingApproval))
		r.expectOnlyRecords()
		r.restart()
	}
}

func TestChangesThatCannotAlterTheRenderEndNoPlan(t *testing.T) {
	r, endJob := awaitingJob(t)
	r.release.Update(func(hr *helmv2.HelmRelease) {
		hr.Spec.DependsOn, hr.Spec.Interval.Duration = []helmv2.DependencyReference{{Name: "other"}}, time.Minute
	})
	endJob()
	r.succeed()
}

func TestOtherChangesEndAPlan(t *testing.T) {
	suspend := func(suspend bool) apitest.Edit { return func(hr *helmv2.HelmRelease) { hr.Spec.Suspend = suspend } }
	for cause, c := range map[string]struct {
		edits     []apitest.Edit
		suspended bool
		phase     v1alpha1.Phase
	}{
		"somebody changed the release": {edits: []apitest.Edit{func(hr *helmv2.HelmRelease) { hr.Spec.Values = &apiextensionsv1.JSON{Raw: []byte(`{"a":1}`)} }}, phase: v1alpha1.PhaseSuperseded},
		"somebody resumed the release": {edits: []apitest.Edit{suspend(false), suspend(true)}, suspended: true},
		"consent was withdrawn":        {edits: []apitest.Edit{apitest.Annotation(v1alpha1.AllowAnnotation, "rerun-job")}},
	} {
		t.Run(cause, func(t *testing.T) {
			r, endJob := awaitingJob(t)
			before := r.service()
			for _, edit := range c.edits {
				r.release.Update(edit)
			}
			endJob()
			r.Expect(r.reconcile()).To(And(inPhase(cmp.Or(c.phase, v1alpha1.PhaseAborted)), inStage(v1alpha1.StageReleasing), saying(cause)))
			r.Expect(r.service()).To(Equal(before))
			r.Expect(r.release.Get()).To(And(Not(Satisfy(flux.IsMarked)), HaveField("Spec.Suspend", c.suspended)))
		})
	}
}

func TestSuspensionIsLiftedWithoutItsMarks(t *testing.T) {
	stages := map[string]func(*testing.T) *rig{
		"holding": func(t *testing.T) *rig {
			r := failedService(t, allowAll)
			r.start()
			return r
		},
		"repairing": func(t *testing.T) *rig {
			r, _ := awaitingJob(t)
			return r
		},
	}
	for removed, edit := range map[string]apitest.Edit{
		"the annotation": func(hr *helmv2.HelmRelease) { delete(hr.Annotations, v1alpha1.HoldAnnotation) },
		"both marks":     flux.Unmark,
	} {
		for stage, begin := range stages {
			t.Run(removed+" while "+stage, func(t *testing.T) {
				r := begin(t)
				r.release.Update(edit)
				r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseAborted), saying("somebody changed the release")))
				r.Expect(r.release.Get()).To(And(Not(Satisfy(flux.IsMarked)), HaveField("Spec.Suspend", false)))
				r.reconcile()
				r.Expect(r.events()).NotTo(ContainElement(Or(HaveField("Reason", v1alpha1.ReasonStuck), saying("stays suspended"))))
			})
		}
	}
}
