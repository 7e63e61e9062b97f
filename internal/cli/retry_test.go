package cli

import (
	"context"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

func scoped(change string, disruptions ...string) func(*v1alpha1.RemediationStatus) {
	return func(status *v1alpha1.RemediationStatus) {
		status.Scope = &v1alpha1.Scope{Change: change, Disruptions: disruptions}
	}
}

const secondID = "a00000000002"

// answerRetry is a stand-in for the controller, which retires plan a1 and writes the next plan, if there is one.
func (w *world) answerRetry(next *v1alpha1.Remediation) {
	w.intercept(interceptor.Funcs{Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
		err := c.Patch(ctx, obj, patch, options...)
		if err != nil || obj.GetAnnotations()[v1alpha1.RetryAnnotation] != "a1" {
			return err
		}
		w.editPlan("flux", "a1", func(rem *v1alpha1.Remediation) { rem.Status.Retried = true })
		w.editRelease("flux", func(hr *helmv2.HelmRelease) {
			delete(hr.Annotations, v1alpha1.RetryAnnotation)
			hr.Annotations[v1alpha1.SpentAnnotation] = "a1:" + secondID
		})
		if next == nil {
			return nil
		}
		return c.Create(ctx, next)
	}})
}

func TestRetryApprovesNoMoreThanWasShown(t *testing.T) {
	for name, c := range map[string]struct {
		next     *v1alpha1.Remediation
		outcome  OmegaMatcher
		approved string
	}{
		"the same":         {remediation(secondID, v1alpha1.PhaseAwaitingApproval, scoped(secondID, "stop")), exits(0, "Failed: so it goes", "Approved plan "+secondID), secondID},
		"a further stop":   {remediation(secondID, v1alpha1.PhaseAwaitingApproval, scoped(secondID, "stop", "stop more")), exits(exitSuperseded, "approve shop --plan "+secondID), ""},
		"another change":   {remediation("b1", v1alpha1.PhaseAwaitingApproval, scoped("b1", "stop")), exits(exitSuperseded, "approve shop --plan b1"), ""},
		"standing consent": {remediation(secondID, v1alpha1.PhaseRunning), exits(0, "plan "+secondID+", which is allowed"), ""},
		"blocked":          {remediation(secondID, v1alpha1.PhaseBlocked), exits(exitBlocked, "The quota has no room"), ""},
		"no blocker":       {nil, exits(exitError, "no object that blocks"), ""},
	} {
		w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseFailed, scoped("a1", "stop")))
		w.answerRetry(c.next)
		w.Expect(w.run("retry", "shop", "--yes")).To(c.outcome, name)
		w.Expect(w.annotations()[v1alpha1.ApproveAnnotation]).To(Equal(c.approved), name)
	}
}

func TestRetryChangesNothingUnlessItShould(t *testing.T) {
	for words, c := range map[string]struct {
		phase v1alpha1.Phase
		args  []string
	}{
		"Pass --yes":                  {v1alpha1.PhaseAborted, nil},
		"Its plan is a1":              {v1alpha1.PhaseFailed, []string{"--yes", "--plan", "b1"}},
		"plan a1 is still running":    {v1alpha1.PhaseRunning, []string{"--yes"}},
		"plan a1 is Succeeded":        {v1alpha1.PhaseSucceeded, []string{"--yes"}},
		"plan a1 is AwaitingApproval": {v1alpha1.PhaseAwaitingApproval, []string{"--yes"}},
	} {
		w := newWorld(t, failingRelease(), remediation("a1", c.phase))
		w.Expect(w.run(append([]string{"retry", "shop"}, c.args...)...)).To(exits(exitError, words))
		w.Expect(w.annotations()).To(BeEmpty())
	}
}

func TestRetryAsksAgainAboutADifferentPlan(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseFailed, scoped("a1")))
	w.answerRetry(remediation("b1", v1alpha1.PhaseAwaitingApproval, scoped("b1")))
	w.Expect(w.runWith(w.answering(yes, no), "retry", "shop")).To(exits(exitError, "Approve plan b1?", "not approved"))
	w.Expect(w.annotations()).NotTo(HaveKey(v1alpha1.ApproveAnnotation))
}

func TestRetrySaysWhenTheControllerDoesNotAnswer(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseBlocked))
	w.Expect(w.run("retry", "shop")).To(exits(exitError, "the request stays on the HelmRelease"))
	w.Expect(w.annotations()).To(HaveKeyWithValue(v1alpha1.RetryAnnotation, "a1"))
}

func TestOvertakenPlanCanStillBeAborted(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseSuperseded, func(s *v1alpha1.RemediationStatus) { s.Run = &v1alpha1.Run{SetAside: true} }))
	w.Expect(w.run("status", "shop")).To(exits(0, "abort shop --plan a1"))
	w.Expect(w.run("abort", "shop")).To(exits(0, "abort plan a1"))
}

func TestRetryPassesOverAFailureOfLaggingClaims(t *testing.T) {
	hr := failingRelease()
	hr.Annotations = map[string]string{v1alpha1.AbortedAnnotation: "b1 claims"}
	w := newWorld(t, hr, remediation("b1", v1alpha1.PhaseAborted, func(s *v1alpha1.RemediationStatus) { s.LaggingClaims = true }), remediation("a1", v1alpha1.PhaseBlocked))
	w.run("retry", "shop")
	w.Expect(w.annotations()).To(Equal(map[string]string{v1alpha1.RetryAnnotation: "a1", v1alpha1.AbortedAnnotation: "b1 claims"}))
}
