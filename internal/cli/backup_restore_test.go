package cli

import (
	"context"
	"io"
	"slices"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

const oldData = "apps/data-backup-a1"

var restoreCommand = []string{"backup", "restore", "data-backup-a1"}

func restorePlan(impact string) *v1alpha1.Plan {
	plan := claimPlan("b1")
	plan.Restore, plan.Remedies, plan.Blockers[0].Remedy, plan.Blockers[0].Impact = oldData, "restore-backup", v1alpha1.RestoreBackup, impact
	return &plan
}

// restorable has a backup. Its controller is a stand-in that answers each request at once with this plan, or with nil never.
func restorable(t *testing.T, own, controllers *v1alpha1.Plan) (w *world, writes *int) {
	w, writes = newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseSucceeded, withBackups), backupClaim("apps", "data", "a1")), new(0)
	w.plan = own
	w.intercept(interceptor.Funcs{Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
		if err := c.Patch(ctx, obj, patch, options...); err != nil || slices.Contains(options, client.PatchOption(client.DryRunAll)) {
			return err
		}
		*writes++
		hr, is := obj.(*helmv2.HelmRelease)
		if !is || controllers == nil || policy.RestoreRequest(hr) == "" {
			return nil
		}
		rem := remediation("b1", v1alpha1.PhaseRunning, func(s *v1alpha1.RemediationStatus) { s.Plan, s.Run = *controllers, &v1alpha1.Run{} })
		rem.UID = types.UID(hr.ResourceVersion)
		if (policy.Restore{}).RulesOut(hr, controllers) {
			rem.Status.Phase, rem.Status.Run = v1alpha1.PhaseSuperseded, nil
			w.editRelease("flux", policy.Restore{}.DropRequest)
		}
		w.Expect(client.IgnoreNotFound(c.Delete(ctx, rem))).To(Succeed())
		return c.Create(ctx, rem)
	}})
	return w, writes
}

func (w *world) expectRestoreBy(plan *v1alpha1.Plan) {
	w.t.Helper()
	w.Expect(w.annotations()).To(Equal(map[string]string{v1alpha1.RestoreAnnotation: policy.PinnedRestoreRequest(oldData, plan), v1alpha1.ApproveAnnotation: "b1"}))
}

func TestRestoreWritesOnceAndOnlyAfterYes(t *testing.T) {
	plan := restorePlan("Stops web.")
	w, writes := restorable(t, plan, plan)
	w.Expect(w.run(restoreCommand...)).To(exits(exitError, "restores "+oldData, "Pass --yes"))
	w.Expect(w.runWith(w.answering(no), restoreCommand...)).To(exits(exitError, "nothing was changed"))
	w.Expect(w.run(append(restoreCommand, "--plan=b2", "--yes")...)).To(exits(exitError, "is now b1, not b2"))
	w.Expect(w.runWith(w.answering(func() string {
		w.Expect(*writes).To(BeZero())
		return "y"
	}), restoreCommand...)).To(exits(0, "Approved plan b1"))
	w.Expect(*writes).To(Equal(1))
	w.expectRestoreBy(plan)
}

func TestRestoreGoesByThePlanWhateverEitherAccountCannotRead(t *testing.T) {
	own, other := restorePlan("Stops web."), restorePlan("Stops web.")
	own.Warnings, other.Warnings = []string{"You cannot read this"}, []string{"The controller cannot read that"}
	w, _ := restorable(t, own, other)
	w.Expect(w.run(append(restoreCommand, "--yes")...)).To(exits(0, "Approved plan b1", other.Warnings[0]))

	other.StartsEmpty = true
	w, _ = restorable(t, own, other)
	w.Expect(w.run(append(restoreCommand, "--yes")...)).To(exits(exitSuperseded))
}

// Without the movers' image, every plan that copies would be Blocked.
func TestCommandsThatPlanByTheWayHaveTheDefaultSettings(t *testing.T) {
	useKubeconfig(t, testKubeconfig)
	for _, args := range [][]string{restoreCommand, {"approve", "shop"}} {
		var got access.Settings
		run(func(_ *rest.Config, settings access.Settings) (*cluster, error) {
			got = settings
			return nil, io.EOF
		}, append([]string{programName}, args...), nil, io.Discard, io.Discard)
		NewWithT(t).Expect(got.Mover.Image).NotTo(BeEmpty(), args[0])
	}
}

func TestRestoreOfAColleagueGoesOnWhateverTheAnswer(t *testing.T) {
	for answer, says := range map[string]string{"n": "nothing was changed", "y": "plan b1 of HelmRelease flux/shop is running"} {
		plan := restorePlan("Stops web.")
		w, writes := restorable(t, plan, plan)
		w.Expect(w.runWith(w.answering(func() string {
			w.Expect(w.run(append(restoreCommand, "--yes")...)).To(exits(0))
			return answer
		}), restoreCommand...)).To(exits(exitError, says))
		w.Expect(*writes).To(Equal(1))
		w.expectRestoreBy(plan)
	}
}

func TestRestoreShowsTheControllersOtherPlanBeforeItStarts(t *testing.T) {
	own, other := restorePlan("Stops web."), restorePlan("Stops web and worker.")
	w, _ := restorable(t, own, other)
	w.Expect(w.runWith(w.answering(yes, func() string {
		w.Expect(w.annotations()).To(BeEmpty())
		return "y"
	}), restoreCommand...)).To(exits(0, "Nothing has started", "Stops web and worker.", "Approved plan b1"))
	w.expectRestoreBy(other)

	w, _ = restorable(t, own, other)
	got := w.run(append(restoreCommand, "--yes")...)
	w.Expect(got).To(exits(exitSuperseded, "Stops web and worker."))
	w.Expect(w.annotations()).To(BeEmpty())
	_, command, _ := strings.Cut(got.Out, "To restore by this plan\n  "+programName)
	w.Expect(w.run(strings.Fields(strings.Replace(command, "--wait", "--yes", 1))...)).To(exits(0, "Approved plan b1"))
	w.expectRestoreBy(other)
}

func TestRestoreAsksTheControllerWhereItCannotPlan(t *testing.T) {
	plan, blocked := restorePlan("Stops web."), restorePlan("")
	blocked.Problems = []string{"persistentvolumes is forbidden"}
	for code, own := range map[exitCode]*v1alpha1.Plan{exitError: nil, exitBlocked: blocked} {
		w, writes := restorable(t, own, plan)
		w.Expect(w.runWith(w.answering(no), restoreCommand...)).To(exits(code, "forbidden", "Ask the controller"))
		w.Expect(*writes).To(BeZero())
		w.Expect(w.runWith(w.answering(yes, func() string {
			w.Expect(w.annotations()).To(BeEmpty())
			return "n"
		}), restoreCommand...)).To(exits(exitError, "Stops web.", "not approved"))
		w.Expect(w.run(append(restoreCommand, "--yes")...)).To(exits(0, "Approved plan b1"))
		w.expectRestoreBy(plan)
	}
	w, _ := restorable(t, plan, blocked)
	w.Expect(w.run(append(restoreCommand, "--yes")...)).To(exits(exitBlocked, "persistentvolumes is forbidden"))
	w.Expect(w.annotations()).To(BeEmpty())
}

func TestRestoreTakesItsRequestBackFromASilentController(t *testing.T) {
	w, writes := restorable(t, restorePlan("Stops web."), nil)
	w.Expect(w.run(append(restoreCommand, "--yes")...)).To(exits(exitError, "has made no plan"))
	w.Expect(*writes).To(Equal(2))
	w.Expect(w.annotations()).To(BeEmpty())
	w.Expect(w.run("backup", "restore", "other")).To(exits(exitError, "backup list -A"))
}

func TestARequestThatWasLeftBehindIsNeverTakenForARepair(t *testing.T) {
	plan := restorePlan("Stops web.")
	w, writes := restorable(t, plan, nil)
	left := map[string]string{v1alpha1.RestoreAnnotation: oldData}
	w.editRelease("flux", func(hr *helmv2.HelmRelease) { hr.Annotations = left })
	w.Expect(w.client.Create(t.Context(), remediation("b1", v1alpha1.PhaseAwaitingApproval, func(s *v1alpha1.RemediationStatus) { s.Plan = *plan }))).To(Succeed())

	commands := []string{"approve shop --plan b1 --wait -n flux", "abort shop --plan b1 -n flux"}
	w.Expect(w.run("plan", "shop")).To(And(exits(0, "restores "+oldData), exits(0, commands...)))
	w.Expect(w.run("status", "shop")).To(exits(0, commands...))
	w.Expect(w.run("approve", "shop", "--yes")).To(And(exits(exitError, "is not a repair"), exits(exitError, commands...)))
	w.Expect(w.run("approve", "shop", "-A", "--yes")).To(exits(exitError, "has a plan to approve"))
	w.Expect(w.runWith(w.answering(no), restoreCommand...)).To(exits(exitError, "nothing was changed"))
	w.Expect(*writes).To(BeZero())
	w.Expect(w.annotations()).To(Equal(left))
	w.Expect(w.run("approve", "shop", "--plan", "b1", "--yes")).To(exits(0, "Approved plan b1"))
}
