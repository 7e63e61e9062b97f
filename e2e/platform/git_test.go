//go:build e2e

package platform

import (
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

const (
	resumedInGit = "suspend: false"
	olderPlan    = "a0123456789b"
)

// gitOps is a release of one claim, and a writer on it, that a Kustomization applies.
type gitOps struct {
	*fixture.Fixture
	repo   *harness.Repository
	spec   string
	writer string
	before *fixture.Baseline
	plan   *v1alpha1.Remediation
}

func claimChart(mode string) harness.Chart {
	return harness.Templates(harness.Claim("data", provisioner.Shared, mode, "1Gi"))
}

func approvedInGit(id string) harness.Edit { return harness.Annotation(v1alpha1.ApproveAnnotation, id) }

// stallUnderGit returns once the plan waits for its approval.
func stallUnderGit(t *testing.T, spec, approved string) *gitOps {
	g := &gitOps{Fixture: fixture.UnderOneHelm(t, harness.Options{}), spec: spec}
	g.repo, g.writer = harness.NewRepository(t, g.Namespace, "apps"), charts.Edited(harness.Writer("web", "data"), "spec:\n  selector: {matchL", "spec:\n  replicas: 1\n  selector: {matchL")
	g.Offer(claimChart(charts.RWO))
	g.Apply(g.repo.Kustomization("interval: 1h, retryInterval: 500ms"))
	g.commit(approvedInGit(approved))
	g.WaitReady()
	g.ClaimDir("data")
	g.before = g.Baseline().Hammer("web", "data")
	g.Publish(claimChart(charts.RWX))
	g.WaitStalled()
	g.plan = g.Await(v1alpha1.PhaseAwaitingApproval)
	return g
}

func (g *gitOps) commit(edits ...harness.Edit) {
	g.repo.Commit(g.Manifest(g.spec, edits...), g.writer)
	g.repo.WaitApplied()
}

func (g *gitOps) byCommand() {
	g.repo.ReconcileConstantly()
	g.Expect(g.CLI("", "approve", "app", "--yes")).To(fixture.ExitsWith(0, "Approved plan"))
}

// A plain kubectl's approval lasts only if the controller sees it before the next reconcile, so none comes until then.
func (g *gitOps) byKubectl() {
	g.Kubectl("annotate", "--overwrite", "helmrelease", "app", v1alpha1.ApproveAnnotation+"="+g.plan.Status.PlanID)
	g.Await(v1alpha1.PhaseRunning)
	g.repo.ReconcileConstantly()
}

func (g *gitOps) byEvent() {
	g.repo.ReconcileConstantly()
	command := policy.ApproveCommand(g.Get(), g.plan.Status.PlanID)
	g.AwaitEvent(v1alpha1.ReasonPlanReady, command)
	harness.Kubectl(g.T, strings.Fields(command)[1:]...)
}

func (g *gitOps) inGit() {
	g.repo.ReconcileConstantly()
	g.commit(approvedInGit(g.plan.Status.PlanID))
}

func TestMigrationUnderAKustomization(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spec, approved string
		approve        func(*gitOps)
	}{
		"command":                 {"", "", (*gitOps).byCommand},
		"command-over-git-resume": {resumedInGit, olderPlan, (*gitOps).byCommand},
		"command-over-git":        {"", olderPlan, (*gitOps).byCommand},
		"event-over-git":          {"", olderPlan, (*gitOps).byEvent},
		"kubectl":                 {"", "", (*gitOps).byKubectl},
		"kubectl-over-git":        {"", olderPlan, (*gitOps).byKubectl},
		"kubectl-resume":          {resumedInGit, "", (*gitOps).byKubectl},
		"git":                     {"", olderPlan, (*gitOps).inGit},
		"git-resume":              {resumedInGit, "", (*gitOps).inGit},
	} {
		t.Run(name, func(t *testing.T) {
			g := stallUnderGit(t, c.spec, c.approved)
			letEnd := g.ProlongMigration()
			c.approve(g)
			g.AwaitStep("Wait for Jobs")
			g.repo.WaitReconciled()
			g.ExpectSteady("the hold to last", func(check Gomega) {
				check.Expect(flux.HoldOf(g.Get(), g.Await(v1alpha1.PhaseRunning))).To(Equal(flux.HoldKept))
			})
			g.Expect(g.Get().Annotations[kube.ApplyPolicyAnnotation] != "").To(Equal(c.spec != ""), "hidden only where Git would resume it")
			scalings := harness.Audit(t, g.Namespace)
			letEnd()
			g.Repaired()
			g.before.Intact()
			g.Expect(scalings()).To(WithTransform(countScalings, Equal(2)), "one stop and one start")
			g.expectNoDrift()

			g.repo.Commit(charts.ConfigMap("last", ""))
			g.WaitUntil("the prune", func(check Gomega) {
				check.Expect(harness.Client.Get(t.Context(), g.Key(), &helmv2.HelmRelease{})).To(Satisfy(apierrors.IsNotFound))
				check.Expect(g.Kubectl("get", "deployments", "-o", "name")).To(BeEmpty())
			})
		})
	}
}

func countScalings(requests []harness.Request) (n int) {
	for _, r := range requests {
		if r.Writes() && r.ObjectRef.Subresource == "scale" && r.ResponseStatus.Code == 200 {
			n++
		}
	}
	return n
}

func (g *gitOps) expectNoDrift() {
	g.WaitUntil("all to be Git's again", func(check Gomega) {
		hr := g.Get()
		check.Expect(hr.Annotations).NotTo(Or(HaveKey(kube.ApplyPolicyAnnotation), HaveKey(v1alpha1.ApproveByHandAnnotation)))
		check.Expect(hr.ManagedFields).NotTo(ContainElement(HaveField("Manager", policy.ConsentFieldManager)))
		check.Expect(flux.SetInGit(hr, "spec", "suspend")).To(Equal(g.spec != ""))
		check.Expect(g.Deployment("web").Annotations).NotTo(HaveKey(kube.ApplyPolicyAnnotation))
	})
}

// Whatever a commit holds for a hidden release, the plan does not go on to the stop without it.
func TestCommitDuringAHiddenHold(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		commit func(*gitOps)
		then   func(*gitOps)
		// first is how the hold ends. The plan is then Aborted, with the message end.
		first, end string
	}{
		"withdrawn": {
			func(g *gitOps) { g.commit() },
			func(g *gitOps) {
				g.WaitFor("given the commit", func(hr *helmv2.HelmRelease) bool { return hr.Annotations[v1alpha1.ApproveAnnotation] == "" })
			},
			v1alpha1.ReasonSuperseded, "consent was withdrawn. Everything was put back$",
		},
		"removed": {
			func(g *gitOps) {
				g.repo.Commit(g.writer)
				g.repo.WaitApplied()
			},
			func(g *gitOps) { g.AwaitEvent(v1alpha1.ReasonLeftAlone, "has not pruned it") },
			v1alpha1.ReasonAborted, `Put back, but for this: Kustomization \S+ has not pruned the HelmRelease$`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := stallUnderGit(t, resumedInGit, "")
			letEnd := g.ProlongMigration()
			g.inGit()
			g.AwaitStep("Wait for Jobs")
			c.commit(g)
			letEnd()
			g.Expect(g.Await(v1alpha1.PhaseAborted).Status.Message).To(MatchRegexp(c.end))
			g.AwaitEvent(c.first, "has a new revision")
			g.Expect(g.Story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonConsumerStopped)))
			c.then(g)
			g.ExpectOldVolumes(g.before)
			g.before.Intact()
		})
	}
}
