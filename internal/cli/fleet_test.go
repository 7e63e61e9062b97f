package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/rollout"
)

// newFleet has the release shop in each namespace, with a plan of the namespace's name.
func newFleet(t *testing.T, namespaces ...string) *world {
	var objects []client.Object
	for _, namespace := range namespaces {
		hr, rem := failingRelease(), remediation(namespace, v1alpha1.PhaseAwaitingApproval)
		hr.Namespace, hr.Labels, rem.Namespace = namespace, map[string]string{"site": namespace}, namespace
		if namespace == "down" {
			rem.Status.Outages, rem.Status.Unchecked = []string{"Service web has no endpoints"}, []string{"Role r"}
		}
		if namespace == "odd" {
			rem.Status.Blockers[0].Changes[0].New = "ReadWriteOncePod"
		}
		objects = append(objects, hr, rem)
	}
	return newWorld(t, objects...)
}

// editStatus changes the status of a namespace's Remediation, as the controller would.
func (w *world) editStatus(namespace string, edit func(*v1alpha1.RemediationStatus)) {
	w.t.Helper()
	w.editPlan(namespace, namespace, func(rem *v1alpha1.Remediation) { edit(&rem.Status) })
}

// endOnApproval plays the controller: an approved plan ends in its namespace's phase, if it has one.
func (w *world) endOnApproval(phases map[string]v1alpha1.Phase) {
	w.intercept(interceptor.Funcs{Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
		_, release := obj.(*helmv2.HelmRelease)
		if err := c.Patch(ctx, obj, patch, options...); err != nil || !release || phases[obj.GetNamespace()] == "" ||
			len(obj.GetAnnotations()) == 0 || slices.Contains(options, client.PatchOption(client.DryRunAll)) {
			return err
		}
		w.editStatus(obj.GetNamespace(), func(s *v1alpha1.RemediationStatus) { s.Phase = phases[obj.GetNamespace()] })
		return nil
	}})
}

func (w *world) approved() (namespaces []string) {
	var list helmv2.HelmReleaseList
	w.Expect(w.client.List(w.t.Context(), &list)).To(Succeed())
	for _, hr := range list.Items {
		if len(hr.Annotations) > 0 {
			namespaces = append(namespaces, hr.Namespace)
		}
	}
	return namespaces
}

func TestStatusGroupsEqualPlans(t *testing.T) {
	w, group := newFleet(t, "a", "b", "c", "odd"), rollout.GroupOf(remediation("a", ""))
	w.Expect(w.run("status", "-A").Out).To(And(
		MatchRegexp(`\(3 namespaces\) +shop +3 × %s +AwaitingApproval .*\nodd +shop +odd `, group),
		containing("a/shop, b/shop, c/shop\n", "approve --group "+group+" -A --plan a,b,c\n")))
	w.Expect(strings.Count(w.run("status", "-A", "--no-groups").Out, "\n")).To(Equal(5))
	w.Expect(strings.Count(w.run("status", "-A", "-o", "json").Out, `"group": "`+group)).To(Equal(3))
}

func TestFleetShowsEachPlansOutages(t *testing.T) {
	w := newFleet(t, "a", "down")
	w.Expect(w.run("approve", "shop", "-A")).To(exits(exitError, "down/shop, outage: Service web", "down/shop, not checked for lack of rights: Role r"))
}

func TestFleetIsPicked(t *testing.T) {
	for args, want := range map[string][]string{
		"-A -l site!=b": {"a", "odd"}, "shop -A": {"a", "b", "odd"}, "-n b -l site": {"b"}, "-A --group " + rollout.GroupOf(remediation("a", "")): {"a", "b"},
	} {
		w := newFleet(t, "a", "b", "odd")
		w.endOnApproval(map[string]v1alpha1.Phase{"a": v1alpha1.PhaseSucceeded, "b": v1alpha1.PhaseSucceeded, "odd": v1alpha1.PhaseSucceeded})
		w.Expect(w.run(strings.Fields("approve " + args)...)).To(exits(exitError, "+ ReadWriteMany", "Pass --yes"))
		w.Expect(w.approved()).To(BeEmpty())
		w.Expect(w.run(strings.Fields("approve --yes " + args)...)).To(exits(0, "has succeeded"))
		w.Expect(w.approved()).To(Equal(want), args)
	}
	w := newFleet(t, "a")
	for args, cause := range map[string]string{
		"-A": "would approve everything", "-A --selector=": "cannot be empty", "-A -l a=(": "--selector", "-A -l site=z": "has a plan to approve",
		"shop --wave-size 2": "needs --selector", "-A -l site --wave-size 0": "1 or more", "rem/shop-a -A": "one plan",
	} {
		w.Expect(w.run(strings.Fields("approve --yes "+args)...)).To(exits(exitError, cause), args)
	}
	w.Expect(w.approved()).To(BeEmpty())
}

func TestRolloutStopsAtTheFirstFailure(t *testing.T) {
	w := newFleet(t, "a", "b", "c", "d")
	w.endOnApproval(map[string]v1alpha1.Phase{"a": v1alpha1.PhaseSucceeded, "b": v1alpha1.PhaseFailed})
	w.Expect(w.run("approve", "shop", "-A", "--yes", "--wave-size=2")).To(exits(exitFailed, "c/shop: took the approval back", "Stopped in wave 2 of 3"))
	w.Expect(w.approved()).To(Equal([]string{"a", "b"}))

	w.Expect(w.run("approve", "shop", "-A", "--yes")).To(exits(exitFailed, "d/shop: an equal plan has failed on b/shop"))
	w.Expect(w.approved()).To(Equal([]string{"a", "b"}))

	w.Expect(w.run("approve", "shop", "-A", "--yes", "--past-failures", "--timeout=100ms")).To(exits(exitTimedOut, "b/shop is Failed", "Stopped in wave 1 of 2"))
	w.Expect(w.approved()).To(Equal([]string{"a", "b", "c"}))
}

func TestRolloutStopsPlansThatWaitForTheirWindow(t *testing.T) {
	w := newFleet(t, "a", "b", "c", "d")
	w.editStatus("c", func(s *v1alpha1.RemediationStatus) { s.Run = &v1alpha1.Run{AwaitsWindow: true} })
	w.endOnApproval(map[string]v1alpha1.Phase{"a": v1alpha1.PhaseSucceeded, "b": v1alpha1.PhaseFailed, "c": v1alpha1.PhaseRunning})
	w.Expect(w.run("approve", "shop", "-A", "--yes", "--wave-size=2", "--timeout=10s")).To(exits(exitFailed, "c/shop: took the approval back, which aborts"))
	w.Expect(w.approved()).To(Equal([]string{"a", "b"}))
}

func TestRolloutRunAgainStopsPlansThatAlreadyWait(t *testing.T) {
	w := newFleet(t, "a", "b", "c")
	w.Expect(w.run("approve", "shop", "-n", "a", "--yes")).To(exits(0))
	w.editStatus("a", func(s *v1alpha1.RemediationStatus) {
		s.Phase, s.Conditions = v1alpha1.PhaseRunning, []metav1.Condition{{Type: meta.StalledCondition, Status: metav1.ConditionTrue}}
	})
	w.Expect(w.run("approve", "shop", "-n", "b", "--yes")).To(exits(0))
	w.editStatus("b", func(s *v1alpha1.RemediationStatus) {
		s.Phase, s.Run = v1alpha1.PhaseRunning, &v1alpha1.Run{AwaitsWindow: true}
	})
	w.Expect(w.run("approve", "shop", "-A", "--yes", "--timeout=10s")).To(exits(exitFailed, "b/shop: took the approval back, which aborts"))
	w.Expect(w.approved()).To(Equal([]string{"a"}))
}

// abandoned is a fleet as a rollout has left it: b, c and d are approved, and wait for their windows. The plan of d has made its first copy.
// The released version has left no rollout's ID.
func abandoned(t *testing.T, rollout string) *world {
	w := newFleet(t, "a", "b", "c", "d")
	for _, namespace := range []string{"b", "c", "d"} {
		w.Expect(w.run("approve", "shop", "-n", namespace, "--yes")).To(exits(0))
		w.editPlan(namespace, namespace, func(rem *v1alpha1.Remediation) { rem.Spec.Rollout = rollout })
	}
	w.editStatus("d", func(s *v1alpha1.RemediationStatus) {
		s.Phase, s.Run = v1alpha1.PhaseRunning, &v1alpha1.Run{AwaitsWindow: true}
	})
	return w
}

func (w *world) rollouts() map[string]string {
	var list v1alpha1.RemediationList
	w.Expect(w.client.List(w.t.Context(), &list)).To(Succeed())
	all := map[string]string{}
	for _, rem := range list.Items {
		all[rem.Namespace] = rem.Spec.Rollout
	}
	return all
}

func TestFailureTakesBackTheApprovalsOfAnEarlierRun(t *testing.T) {
	for _, rollout := range []string{"", "earlier"} {
		w := abandoned(t, rollout)
		w.endOnApproval(map[string]v1alpha1.Phase{"b": v1alpha1.PhaseFailed})
		w.Expect(w.run("approve", "shop", "-A", "--yes", "--wave-size=1", "--timeout=10s")).To(exits(exitFailed,
			"1 plan to approve and 3 running or approved already, in 2 waves", "c/shop: took the approval back", "d/shop: took the approval back"))
		w.Expect(w.approved()).To(Equal([]string{"b"}))
		id := cmp.Or(rollout, w.rollouts()["b"])
		w.Expect(id).NotTo(BeEmpty())
		w.Expect(w.rollouts()).To(Equal(map[string]string{"a": "", "b": id, "c": id, "d": id}))
	}
}

func TestFailureBetweenTwoRunsHoldsBackTheRest(t *testing.T) {
	for name, c := range map[string]struct {
		rollout, args string
		phase         v1alpha1.Phase
		equal         bool
		code          exitCode
	}{
		"an equal plan":      {"", "shop", v1alpha1.PhaseFailed, true, exitFailed},
		"that is not picked": {"", "-l site!=b", v1alpha1.PhaseFailed, true, exitFailed},
		"another plan":       {"earlier", "-l site!=b", v1alpha1.PhaseFailed, false, exitFailed},
		"an abort":           {"earlier", "shop", v1alpha1.PhaseAborted, true, exitAborted},
	} {
		t.Run(name, func(t *testing.T) {
			w := abandoned(t, c.rollout)
			w.editStatus("b", func(s *v1alpha1.RemediationStatus) {
				if s.Phase = c.phase; !c.equal {
					s.Blockers[0].Name = "other"
				}
			})
			args := strings.Fields("approve -A --timeout=10s " + c.args)
			w.Expect(w.runWith(w.answering(no), args...)).To(exits(exitError, "loses its approval"))
			w.Expect(w.approved()).To(Equal([]string{"b", "c", "d"}))
			w.Expect(w.run(append(args, "--yes")...)).To(exits(c.code, "0 plans to approve", "d/shop: took the approval back"))
			w.Expect(w.approved()).To(Equal([]string{"b"}))
		})
	}
}

func TestFailureTakesBackAnApprovalInALaterWave(t *testing.T) {
	w := newFleet(t, "a", "b", "c")
	w.endOnApproval(map[string]v1alpha1.Phase{"a": v1alpha1.PhaseFailed})
	w.Expect(w.runWith(w.answering(func() string {
		w.Expect(w.run("approve", "shop", "-n", "c", "--yes")).To(exits(0))
		return "y"
	}), "approve", "shop", "-A")).To(exits(exitFailed, "c/shop: took the approval back"))
	w.Expect(w.approved()).To(Equal([]string{"a"}))
}

func TestAPlanThatIsApprovedAloneLeavesItsRollout(t *testing.T) {
	w := abandoned(t, "earlier")
	w.Expect(w.run("approve", "shop", "-n", "c", "--yes")).To(exits(0))
	w.Expect(w.rollouts()).To(And(HaveKeyWithValue("b", "earlier"), HaveKeyWithValue("c", "")))
}

func TestRolloutNeedsNoRightToPatchRemediations(t *testing.T) {
	w := newFleet(t, "a")
	w.endOnApproval(map[string]v1alpha1.Phase{"a": v1alpha1.PhaseSucceeded})
	w.intercept(interceptor.Funcs{Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
		if _, is := obj.(*v1alpha1.Remediation); is {
			return apierrors.NewForbidden(schema.GroupResource{Resource: "remediations"}, obj.GetName(), errors.New("cannot patch"))
		}
		return c.Patch(ctx, obj, patch, options...)
	}})
	w.Expect(w.run("approve", "shop", "-A", "--yes")).To(exits(0, "only while this command runs", "has succeeded"))
}

func TestPrintedFleetCommandApprovesOnlyWhatWasListed(t *testing.T) {
	w := newFleet(t, "a", "b")
	_, command, _ := strings.Cut(w.run("status", "-A").Out, "in waves: "+programName)
	hr, rem := failingRelease(), remediation("late", v1alpha1.PhaseAwaitingApproval)
	hr.Namespace, rem.Namespace = "late", "late"
	w.Expect(errors.Join(w.client.Create(t.Context(), hr), w.client.Create(t.Context(), rem))).To(Succeed())
	w.endOnApproval(map[string]v1alpha1.Phase{"a": v1alpha1.PhaseSucceeded, "b": v1alpha1.PhaseSucceeded, "late": v1alpha1.PhaseSucceeded})
	w.Expect(w.run(strings.Fields(command + " --yes")...)).To(exits(0, "late/shop: --plan does not name its plan"))
	w.Expect(w.approved()).To(Equal([]string{"a", "b"}))
}

func TestFleetShowsEachPlansWarnings(t *testing.T) {
	w := newFleet(t, "a", "b", "c")
	for _, namespace := range []string{"b", "c"} {
		w.editStatus(namespace, func(s *v1alpha1.RemediationStatus) {
			s.StartsEmpty, s.Warnings = true, []string{"Claim " + namespace + " is left", "Mind"}
		})
	}
	w.Expect(w.run("approve", "shop", "-A").Out).To(ContainSubstring("2 equal plans, as on b/shop\n\nWarnings\n  - b/shop: Claim b is left\n  - b/shop, c/shop: Mind\n  - c/shop: Claim c is left\n"))
	w.Expect(w.run("approve", "-A", "--group", rollout.GroupOf(remediation("a", ""))).Out).To(ContainSubstring("1 plan to approve"))
}

func TestRolloutSaysWhatItCannotTakeBack(t *testing.T) {
	w, hr := newFleet(t, "a", "b", "c"), &helmv2.HelmRelease{}
	w.Expect(w.client.Get(t.Context(), client.ObjectKey{Namespace: "c", Name: "shop"}, hr)).To(Succeed())
	hr.Annotations = map[string]string{v1alpha1.AllowAnnotation: string(remediation("c", "").Status.Blockers[0].Remedy)}
	w.Expect(w.client.Update(t.Context(), hr)).To(Succeed())
	w.endOnApproval(map[string]v1alpha1.Phase{"a": v1alpha1.PhaseSucceeded, "b": v1alpha1.PhaseFailed})
	w.Expect(w.run("approve", "shop", "-A", "--yes")).To(exits(exitFailed, "c/shop: its plan will still run"))
}

func TestApproveLeavesGitsApprovalAlone(t *testing.T) {
	hr := failingRelease()
	hr.Annotations = map[string]string{v1alpha1.ApproveAnnotation: "a0"}
	w := newWorld(t, hr, remediation("a1", v1alpha1.PhaseAwaitingApproval))
	inGit := func(obj client.Object) {
		obj.SetManagedFields([]metav1.ManagedFieldsEntry{{
			Manager: "kustomize-controller", FieldsV1: metav1.NewFieldsV1(`{"f:metadata":{"f:annotations":{"f:` + v1alpha1.ApproveAnnotation + `":{}}}}`),
		}})
	}
	w.intercept(interceptor.Funcs{Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
		defer inGit(obj)
		return c.Get(ctx, key, obj)
	}})
	w.Expect(w.run("approve", "shop", "--yes")).To(exits(0, "Approved plan a1"))
	w.Expect(w.annotations()).To(Equal(map[string]string{v1alpha1.ApproveAnnotation: "a0", v1alpha1.ApproveByHandAnnotation: "a1"}))
}
