package remediate_test

import (
	"context"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/cause"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

const notes = "\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: notes, annotations: {route: a}}}\n"

// surveyed returns a release that is planned for as the controller does.
func surveyed(t *testing.T, manifest string, edits ...apitest.Edit) *remedytest.Run {
	r := remedytest.Installed(t, manifest, edits...)
	r.Diagnose = func(ctx context.Context, request remediate.Request, _ string) (*remediate.Plan, error) {
		hr := r.Release.Get()
		request.Uninstall = flux.Uninstall(hr, false)
		return policy.Upgrade{}.Planner(hr).Plan(ctx, request)
	}
	return r
}

// broken returns a release whose upgrade to an absent image has timed out.
func broken(t *testing.T, spec string) *remedytest.Run {
	r := surveyed(t, remedytest.Database("main", spec))
	timeOut(r, remedytest.Database(apitest.AbsentImage, spec), 1)
	return r
}

func timeOut(r *remedytest.Run, manifest string, stuck int) {
	r.Release.TimeOut(manifest)
	r.NS.AwaitStuckPods(stuck)
}

func podOf(r *remedytest.Run, name string) *corev1.Pod { return apitest.Get[corev1.Pod](r.NS, name) }

func isMended(pod client.Object) bool { return pod.(*corev1.Pod).Spec.Containers[0].Image == "mended" }

// twiceStuck has a plan for both pods of a set.
func twiceStuck(t *testing.T) *remedytest.Run {
	r := broken(t, "replicas: 2")
	r.Expect(r.NS.Client.Delete(t.Context(), podOf(r, "db-0"))).To(Succeed())
	timeOut(r, remedytest.Database("mended", "replicas: 2"), 2)
	r.Expect(r.Look()).To(HaveField("Remedies", "delete-stuck-pod"))
	return r
}

func TestStuckPodsGoOneAtATime(t *testing.T) {
	r := twiceStuck(t)
	expectPinned(r, "step-ids-of-stuck-pods.txt")
	second, resume := podOf(r, "db-1"), r.NS.Pause(apitest.Ready)
	r.Until(func(*step.Pause) bool { return len(r.NS.Pods(apitest.Named("db-0"), isMended)) > 0 })
	r.Expect(r.Status.Message).To(ContainSubstring("pod db-0 to be Ready"))
	r.Expect(podOf(r, "db-1")).To(Equal(second))
	r.ExpectFailure("delete-stuck-pod/Pod/"+r.NS.Name+"/db-1", "db-0 is being replaced, or is new and not Ready")
	resume()
	r.Finish()
	r.Expect(r.NS.Pods(isMended)).To(HaveLen(2))
}

func TestPodIsDeletedOnlyTowardsTheTemplateThatWasJudged(t *testing.T) {
	r := twiceStuck(t)
	id, first := r.Look().PlanID, podOf(r, "db-0")
	apitest.Change(r.NS, "db", func(s *appsv1.StatefulSet) { s.Spec.Template.Spec.Containers[0].Image = "other" })
	r.NS.AwaitStuckPods(2)
	r.ExpectFailure("delete-stuck-pod/Pod/"+r.NS.Name+"/db-0", "template has changed")
	r.Expect(podOf(r, "db-0").UID).To(Equal(first.UID))
	timeOut(r, remedytest.Database("other", "replicas: 2"), 2)
	r.Expect(r.Look().PlanID).NotTo(Equal(id))
}

func TestPlanForAPodWarnsOfOtherCauses(t *testing.T) {
	r := broken(t, "")
	timeOut(r, remedytest.Database("mended", "")+remedytest.Web("absent"), 1)
	r.Eventually(r.Look, time.Minute).Should(HaveField("Warnings", ConsistOf(And(ContainSubstring("absent"), HaveSuffix("may still fail for that.")))))
}

func TestNewPodThatFailsSparesTheOthers(t *testing.T) {
	r := twiceStuck(t)
	second := podOf(r, "db-1")
	r.NS.Pause(apitest.Ready)
	r.Until(func(*step.Pause) bool { return len(r.NS.Pods(isMended)) > 0 })
	r.Until(func(*step.Pause) bool { return true })
	r.Clock.Step(2 * remedytest.StepLimit)
	r.Expect(r.Play()).To(BeEmpty())
	r.Expect(r.Status.Run.Stop).To(HaveField("Phase", v1alpha1.PhaseFailed))
	r.Expect(podOf(r, "db-1")).To(Equal(second))
}

func TestStuckPodIsJudgedAgainBeforeItIsDeleted(t *testing.T) {
	r := broken(t, "replicas: 2")
	r.Expect(r.Look()).To(BeNil(), "the set still wants that pod")
	timeOut(r, remedytest.Database("mended", "replicas: 2"), 1)
	r.Expect(r.Look().Blockers).To(ConsistOf(HaveField("Name", "db-1")))
	stuck, good := podOf(r, "db-1"), apitest.Get[appsv1.StatefulSet](r.NS, "db")
	for why, change := range map[string]func(*appsv1.StatefulSet){
		"does not belong": func(s *appsv1.StatefulSet) { s.Labels[kube.NameLabel] = "other" },
		"OnDelete": func(s *appsv1.StatefulSet) {
			s.Spec.UpdateStrategy = appsv1.StatefulSetUpdateStrategy{Type: "OnDelete"}
		},
		"newer template": func(s *appsv1.StatefulSet) { s.Spec.Template.Spec.Containers[0].Image = apitest.AbsentImage },
	} {
		apitest.Change(r.NS, "db", change)
		r.NS.AwaitStuckPods(1)
		r.ExpectFailure("delete-stuck-pod", why)
		// Flux does not wait for a set with OnDelete, so that one may be retried.
		r.Expect(r.Diagnose(t.Context(), r.Request(), "")).To(Or(BeNil(), HaveField("Summary.Remedies", "retry-release")), why)
		apitest.Change(r.NS, "db", func(s *appsv1.StatefulSet) { s.Labels, s.Spec = good.Labels, good.Spec })
	}

	// With a lower pod that is not Ready, the set leaves this one alone.
	r.NS.Pause(apitest.Ready)
	setReady(r, "db-0", corev1.ConditionFalse, 0)
	r.NS.AwaitStuckPods(1)
	setReady(r, "db-1", corev1.ConditionTrue, 0)
	r.Expect(r.Do("delete-stuck-pod").Message).To(ContainSubstring("it has become Ready"))
	r.Expect(podOf(r, "db-1")).To(And(HaveField("UID", stuck.UID), HaveField("DeletionTimestamp", BeNil())))
}

// setReady overrules the node, which must be paused.
func setReady(r *remedytest.Run, name string, status corev1.ConditionStatus, ago time.Duration) {
	pod, since := podOf(r, name), time.Now().Add(-ago)
	pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: status, LastTransitionTime: metav1.NewTime(since)}}
	r.Expect(r.NS.Client.Status().Update(context.Background(), pod)).To(Succeed())
}

func TestPodThatMayBeStartingGetsFluxsTimeout(t *testing.T) {
	const probe = ", readinessProbe: {tcpSocket: {port: 80}}"
	r := surveyed(t, remedytest.Database("main"+probe, ""))
	r.NS.Pause(apitest.Ready)
	pod := podOf(r, "db-0")
	pod.Status.ContainerStatuses[0].Ready = false
	r.Expect(r.NS.Client.Status().Update(t.Context(), pod)).To(Succeed())
	setReady(r, "db-0", corev1.ConditionFalse, 0)
	r.NS.Eventually("the set to notice", func(g Gomega) {
		g.Expect(apitest.Get[appsv1.StatefulSet](r.NS, "db").Status.ReadyReplicas).To(BeZero())
	})
	timeOut(r, remedytest.Database("mended"+probe, ""), 0)
	r.Expect(r.Look()).To(BeNil())
	setReady(r, "db-0", corev1.ConditionFalse, 6*time.Minute)
	r.Expect(r.Look()).To(HaveField("Remedies", "delete-stuck-pod"))
}

// rollBack has Flux roll back, and wait in vain for the stuck pod.
func rollBack(r *remedytest.Run) {
	r.Release.RollBack()
	hr := r.Release.Get()
	conditions.MarkFalse(hr, helmv2.RemediatedCondition, helmv2.RollbackFailedReason, "context deadline exceeded")
	r.Expect(r.NS.Client.Status().Update(context.Background(), hr)).To(Succeed())
	r.NS.AwaitStuckPods(1)
}

func TestNoPodIsDeletedTowardsARollback(t *testing.T) {
	r := broken(t, "")
	rollBack(r)
	r.Expect(r.Look()).To(BeNil(), "the retry would bring the same pod back")
	timeOut(r, strings.Replace(remedytest.Database(apitest.AbsentImage, ""), "name: main", "name: main, args: [other]", 1), 1)
	rollBack(r)
	r.Expect(r.Look()).To(BeNil(), "the image is still absent")
	timeOut(r, remedytest.Database("mended", ""), 1)
	rollBack(r)
	r.Expect(r.Look()).To(HaveField("Remedies", "delete-stuck-pod"))
}

func TestPodThatKeepsADeletedClaimStays(t *testing.T) {
	r := surveyed(t, remedytest.Database("main", ""), apitest.ServerSide)
	r.NS.Create(remedytest.Claim("data", corev1.ReadWriteOnce, ""))
	timeOut(r, remedytest.Database(apitest.AbsentImage, "", "data"), 1)
	timeOut(r, remedytest.Database("mended", ""), 1)
	r.Expect(r.Look().Blocked()).To(BeFalse())
	r.Expect(r.NS.Client.Delete(t.Context(), apitest.Get[corev1.PersistentVolumeClaim](r.NS, "data"))).To(Succeed())
	r.ExpectFailure("delete-stuck-pod", "claim data is being deleted")
	r.Expect(r.Look()).NotTo(BeNil())
	r.ExpectBlocked("claim data is being deleted")
}

func TestRetryTellsOfAChangeByHand(t *testing.T) {
	t.Parallel()
	for name, method := range map[string]apitest.Edit{"patch": func(*helmv2.HelmRelease) {}, "apply": apitest.ServerSide} {
		t.Run(name, func(t *testing.T) {
			// The server stores both the Secret and the quantity in another form.
			chart := remedytest.Sealed("Secret", "a") + remedytest.Service("") + remedytest.Database("main, resources: {requests: {cpu: '0.5'}}", "") + notes
			r := surveyed(t, chart, method, apitest.Annotation(v1alpha1.AllowAnnotation, "retry-release"))
			r.Release.TimeOut(chart)
			plain := r.Look()
			r.Expect(policy.ConsentTo(r.Release.Get(), plain)).To(Equal(v1alpha1.AllowAnnotation), "%+v", plain)

			selector := apitest.Get[corev1.Service](r.NS, "peers").Spec.Selector
			apitest.Change(r.NS, "peers", func(s *corev1.Service) { s.Spec.Selector["app"] = "fallback" })
			changed := r.Look()
			r.Expect(changed.Warnings).To(ConsistOf(ContainSubstring("in Service " + r.NS.Name + "/peers (spec.selector.app).")))
			d := cause.Look(t.Context(), cause.Request{Release: r.Release.Get(), Cluster: r.NS.Client, Planning: new(r.Request()), Now: time.Now()})
			r.Expect(d.Risks).To(Equal(changed.Warnings))
			suspended := r.Release.Get()
			suspended.Spec.Suspend = true
			r.Expect(cause.Look(t.Context(), cause.Request{Release: suspended, Cluster: r.NS.Client, Planning: new(r.Request()), Now: time.Now()}).Risks).To(Equal(d.Risks))
			r.Expect(d.Causes[0].Commands).To(HaveEach(HaveField("Program", v1alpha1.Component)), "the retry is not the next command")
			r.Expect(changed.PlanID).NotTo(Equal(plain.PlanID))
			r.Expect(policy.ConsentTo(r.Release.Get(), changed)).To(BeEmpty())

			apitest.Change(r.NS, "peers", func(s *corev1.Service) { s.Spec.Selector = selector })
			r.Expect(r.Look().PlanID).To(Equal(plain.PlanID))
			apitest.Change(r.NS, "notes", func(c *corev1.ConfigMap) { c.Annotations["route"] = "b" })
			r.Expect(r.Look().Warnings).To(ConsistOf(ContainSubstring("in ConfigMap " + r.NS.Name + "/notes (metadata.annotations).")))
		})
	}
}

func TestPlanAfterARollbackTellsOfAChangeByHand(t *testing.T) {
	r := surveyed(t, remedytest.Database("main", "")+notes)
	timeOut(r, remedytest.Database(apitest.AbsentImage, "")+notes, 1)
	rollBack(r)
	timeOut(r, remedytest.Database("mended", "")+strings.Replace(notes, "route: a}}", "route: c}}, data: {limit: low}", 1), 1)
	rollBack(r)
	r.Expect(r.Look()).To(And(HaveField("Remedies", "delete-stuck-pod"), HaveField("Drift", false)))
	apitest.Change(r.NS, "notes", func(c *corev1.ConfigMap) { c.Data = map[string]string{"limit": "high"} })
	r.Expect(r.Look().Drift).To(BeTrue(), "the old form lacks that field")
	apitest.Change(r.NS, "notes", func(c *corev1.ConfigMap) { c.Data, c.Annotations["route"] = nil, "b" })
	r.Expect(r.Look().Drift).To(BeTrue())
	r.Expect(r.NS.Client.Delete(t.Context(), apitest.Get[corev1.ConfigMap](r.NS, "notes"))).To(Succeed())
	r.Expect(r.Look().Drift).To(BeTrue())
}

func TestNoRetryWhereAFailureWouldUninstall(t *testing.T) {
	r := surveyed(t, remedytest.Web(), func(hr *helmv2.HelmRelease) {
		hr.Spec.Upgrade = &helmv2.Upgrade{Remediation: &helmv2.UpgradeRemediation{Retries: 1, Strategy: new(helmv2.UninstallRemediationStrategy)}}
	})
	r.Release.TimeOut(remedytest.Web())
	r.Expect(r.Look().Problems).To(ConsistOf(HavePrefix("If the retry failed, Flux would uninstall the release:")))
}
