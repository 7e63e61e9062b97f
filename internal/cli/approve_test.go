package cli

import (
	"context"
	"io"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

func TestApproveWritesTheAnnotation(t *testing.T) {
	hr := failingRelease()
	hr.Annotations = map[string]string{v1alpha1.AbortedAnnotation: "a0", "other": "stays"}
	w := newWorld(t, hr, remediation("a1", v1alpha1.PhaseAwaitingApproval), remediation("a2", v1alpha1.PhaseSuperseded))
	w.Expect(w.run("approve", "shop", "--yes")).To(exits(0, "+ ReadWriteMany", "Approved plan a1", "status shop --wait -n flux"))
	w.Expect(w.annotations()).To(Equal(map[string]string{v1alpha1.ApproveAnnotation: "a1", "other": "stays"}))

	got := w.run("approve", "shop", "--yes", "-o", "yaml")
	w.Expect(got.Out).To(HavePrefix("apiVersion: helm-remediator.dev/v1alpha1\nkind: Remediation\n"))
	w.Expect(got.Err).To(ContainSubstring("Approved plan a1"))
}

func TestApproveTakesNoAnswerFromAPipe(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseAwaitingApproval))
	w.Expect(w.runWith(strings.NewReader("y\n"), "approve", "shop")).To(exits(exitError, "no terminal", "--yes"))
	w.Expect(w.annotations()).To(BeEmpty())
}

func TestOnlyYesIsYes(t *testing.T) {
	for answer, want := range map[string]bool{"y\n": true, "YES\r\n": true, "\n": false, "n\n": false, "yesterday\n": false, "y": false, "": false} {
		NewWithT(t).Expect(ask(strings.NewReader(answer), io.Discard, "?")).To(Equal(want), "%q", answer)
	}
}

func TestApproveRefuses(t *testing.T) {
	aborting := remediation("a1", v1alpha1.PhaseAwaitingApproval)
	aborting.Spec.Abort = true
	former := func(status *v1alpha1.RemediationStatus) { status.ReleaseUID = "earlier" }
	for name, c := range map[string]struct {
		rem  *v1alpha1.Remediation
		arg  string
		want OmegaMatcher
	}{
		"blocked":    {remediation("a1", v1alpha1.PhaseBlocked), "shop", exits(exitBlocked, "The quota has no room", "cannot be approved")},
		"failed":     {remediation("a1", v1alpha1.PhaseFailed), "shop", exits(exitError, "ended as Failed: so it goes", "helm-remediator retry shop --plan a1 --wait -n flux")},
		"aborted":    {remediation("a1", v1alpha1.PhaseAborted), "shop", exits(exitError, "ended as Aborted", "retry shop --plan a1")},
		"succeeded":  {remediation("a1", v1alpha1.PhaseSucceeded), "shop", exits(exitError, "has no plan", "plan shop -n flux")},
		"superseded": {remediation("a1", v1alpha1.PhaseSuperseded), "shop-a1", exits(exitError, "is Superseded")},
		"new":        {remediation("a1", ""), "shop", exits(exitError, "try again")},
		"aborting":   {aborting, "shop", exits(exitError, "being aborted")},
		"former":     {remediation("a1", v1alpha1.PhaseAwaitingApproval, former), "shop", exits(exitError, "has no plan")},
		"running":    {remediation("a1", v1alpha1.PhaseRunning), "shop", exits(0, "already running")},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, failingRelease(), c.rem)
			w.Expect(w.run("approve", c.arg, "--yes")).To(c.want)
			w.Expect(w.annotations()).To(BeEmpty())
		})
	}
}

func TestSuccessorOfABlockedPlanIsWorthAnotherTry(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseBlocked))
	w.Expect(w.run("approve", "--yes", "shop", "--plan", "a2")).To(exits(exitError, "will notice within 5 minutes"))
}

func TestANamedPlanIsThatPlanOrNone(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseSuperseded), remediation("a2", v1alpha1.PhaseAwaitingApproval))
	for _, command := range []string{"approve --yes", "abort"} {
		for args, cause := range map[string]string{
			"shop --plan a1": "Superseded", "shop --plan a3": "has no plan a3, and nothing was changed. Its plan is a2",
			"rem/shop-a2 --plan a1": "not of plan a1", "shop --plan=": "is not a plan's ID", "shop --plan a1,a2": "one ID",
		} {
			w.Expect(w.run(strings.Fields(command+" "+args)...)).To(exits(exitError, cause), command+" "+args)
		}
	}
	w.Expect(w.annotations()).To(BeEmpty())
	w.Expect(w.run("approve", "shop", "--plan", "a2", "--yes")).To(exits(0, "Approved plan a2"))
	w.Expect(w.run("abort", "shop", "--plan", "a2")).To(exits(0, "abort plan a2"))

	w = newWorld(t, failingRelease())
	w.Expect(w.run("approve", "shop", "--plan", "a1", "--yes")).To(exits(exitError, "has yet to make it"))
	w.Expect(w.annotations()).To(BeEmpty())
}

func TestApproveRefusesWhatHasChangedSinceItWasShown(t *testing.T) {
	for name, change := range map[string]func(*v1alpha1.Remediation){
		"step": func(rem *v1alpha1.Remediation) {
			rem.Status.Steps = append(rem.Status.Steps, v1alpha1.Step{Name: "Stop more"})
		},
		"impact":  func(rem *v1alpha1.Remediation) { rem.Status.Blockers[0].Impact = "Deployments web and worker stop." },
		"warning": func(rem *v1alpha1.Remediation) { rem.Status.Warnings = []string{"The application would start empty"} },
		"blocked": func(rem *v1alpha1.Remediation) { rem.Status.Deletions = []string{"Helm would delete claim old"} },
	} {
		for _, args := range []string{"approve shop", "approve shop -A --timeout=10s"} {
			w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseAwaitingApproval))
			w.Expect(w.runWith(w.answering(func() string {
				w.editPlan("flux", "a1", change)
				return "y"
			}), strings.Fields(args)...)).To(exits(exitError, "has changed since it was shown"), name)
			w.Expect(w.annotations()).To(BeEmpty())
		}
	}
}

func TestApproveShowsAPlanThatHasOutgrownTheStoredOne(t *testing.T) {
	bigger := remediation("a2", v1alpha1.PhaseAwaitingApproval, func(s *v1alpha1.RemediationStatus) { s.Blockers[0].Impact = "Deployments web and worker stop." })
	outgrown := func(controllerRuns bool) *world {
		w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseAwaitingApproval))
		w.successor = &bigger.Status.Plan
		w.intercept(interceptor.Funcs{Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
			if controllerRuns && !slices.Contains(options, client.PatchOption(client.DryRunAll)) {
				w.Expect(c.Create(ctx, bigger.DeepCopy())).To(Succeed())
			}
			return c.Patch(ctx, obj, patch, options...)
		}})
		return w
	}
	for _, args := range []string{"shop --plan a1", "rem/shop-a1"} {
		w := outgrown(true)
		w.Expect(w.run(strings.Fields("approve --yes " + args)...)).To(exits(exitSuperseded, "web and worker stop", "approve shop --plan a2 --wait"))
		w.Expect(w.annotations()).To(BeEmpty())
	}
	for _, args := range []string{"shop --plan a2", "shop"} {
		w := outgrown(true)
		w.Expect(w.run(strings.Fields("approve --yes " + args)...)).To(exits(0, "web and worker stop", "Approved plan a2"))
		w.Expect(w.annotations()).To(Equal(map[string]string{v1alpha1.ApproveAnnotation: "a2"}))
	}

	w := outgrown(false)
	w.Expect(w.run("approve", "shop", "--yes")).To(exits(exitError, "its approval was taken back"))
	w.Expect(w.annotations()).To(BeEmpty())
	w.Expect(w.runWith(w.answering(func() string {
		w.editPlan("flux", "a1", func(rem *v1alpha1.Remediation) { rem.Status.Phase = v1alpha1.PhaseSuperseded })
		w.Expect(w.client.Create(t.Context(), bigger.DeepCopy())).To(Succeed())
		return "y"
	}), "approve", "shop")).To(exits(0, "Approved plan a2"), "the controller has caught up meanwhile")
}

func TestNoLeavesAColleaguesApprovalAlone(t *testing.T) {
	for _, args := range []string{"approve shop", "approve shop -A"} {
		w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseAwaitingApproval))
		w.Expect(w.runWith(w.answering(func() string {
			w.Expect(w.run("approve", "shop", "--yes")).To(exits(0))
			return "n"
		}), strings.Fields(args)...)).To(exits(exitError, "not approved"))
		w.Expect(w.annotations()).To(Equal(map[string]string{v1alpha1.ApproveAnnotation: "a1"}))
	}
}

func TestWaitNamesThePlanThatHasTakenOver(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseAwaitingApproval))
	w.intercept(interceptor.Funcs{Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
		if !slices.Contains(options, client.PatchOption(client.DryRunAll)) {
			w.editPlan("flux", "a1", func(rem *v1alpha1.Remediation) { rem.Status.Phase = v1alpha1.PhaseSuperseded })
			w.Expect(c.Create(ctx, remediation("a2", v1alpha1.PhaseAwaitingApproval))).To(Succeed())
		}
		return c.Patch(ctx, obj, patch, options...)
	}})
	w.Expect(w.run("approve", "shop", "--yes", "--wait")).To(exits(exitSuperseded, "Plan a2 has taken the place of plan a1", "approve shop --plan a2 --wait -n flux"))
}

func TestApproveRestoresAStuckPlansConsent(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseRunning, stuck))
	w.Expect(w.run("approve", "shop", "--yes")).To(exits(0, "Approved plan a1"))
	w.Expect(w.annotations()).To(HaveKeyWithValue(v1alpha1.ApproveAnnotation, "a1"))
}

func TestApproveLooksAgainAfterAsking(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseAwaitingApproval))
	w.intercept(interceptor.Funcs{Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
		err := c.Get(ctx, key, obj)
		if rem, ok := obj.(*v1alpha1.Remediation); ok {
			rem.Status.Phase = v1alpha1.PhaseSuperseded
		}
		return err
	}})
	w.Expect(w.run("approve", "shop", "--yes")).To(exits(exitError, "has changed since it was shown"))
	w.Expect(w.annotations()).To(BeEmpty())
}

func TestAbortTakesThePlanThatRuns(t *testing.T) {
	running, failed := remediation("a1", v1alpha1.PhaseRunning), remediation("a2", v1alpha1.PhaseFailed)
	w := newWorld(t, failingRelease(), running, failed)
	w.Expect(w.run("abort", "shop-a2")).To(exits(exitError, "nothing to abort"))
	w.Expect(w.run("abort", "shop")).To(exits(0, "abort plan a1"))
	for rem, want := range map[*v1alpha1.Remediation]bool{running: true, failed: false} {
		w.Expect(w.client.Get(t.Context(), client.ObjectKeyFromObject(rem), rem)).To(Succeed())
		w.Expect(rem.Spec.Abort).To(Equal(want))
	}
}
