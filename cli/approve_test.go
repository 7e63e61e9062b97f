package cli

import (
	"context"
	"io"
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
		"failed":     {remediation("a1", v1alpha1.PhaseFailed), "shop", exits(exitError, "ended as Failed: so it goes", "kubectl delete remediation shop-a1 -n flux")},
		"aborted":    {remediation("a1", v1alpha1.PhaseAborted), "shop", exits(exitError, "ended as Aborted", "approve again")},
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

func TestApproveWarnsThatDeletingStartsAgain(t *testing.T) {
	hr := failingRelease()
	hr.Annotations = map[string]string{v1alpha1.ApproveAnnotation: "a1"}
	w := newWorld(t, hr, remediation("a1", v1alpha1.PhaseFailed))
	w.Expect(w.run("approve", "shop")).To(exits(exitError, "starts as soon as you delete"))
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
