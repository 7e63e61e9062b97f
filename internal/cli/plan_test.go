package cli

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate"
)

func viewOf(plan v1alpha1.Plan, preview bool) *planView {
	hr := failingRelease()
	return &planView{hints{program: programName}, &plans.Subject{Key: client.ObjectKeyFromObject(hr), Subject: policy.Subject{Release: hr}}, &remediate.Plan{Summary: plan}, preview}
}

func textOf(write func(*screen)) string {
	var out strings.Builder
	write(newScreen(&out))
	return out.String()
}

func TestPlanText(t *testing.T) {
	plan := claimPlan("a1")
	plan.Outages, plan.Unchecked = []string{"Service apps/web has no endpoints"}, []string{"Role apps/r\x1b[2J"}
	plan.Blockers = append(plan.Blockers, v1alpha1.Blocker{
		Kind: "Secret", Namespace: "apps", Name: "key", Fields: []string{"data", "type"}, Remedy: v1alpha1.RecreateObject,
	})
	NewWithT(t).Expect(textOf(func(s *screen) { viewOf(plan, false).write(s, false) })).To(Equal(
		`Plan a1 for HelmRelease flux/shop: 2 blockers, repairable

Outages
  - Service apps/web has no endpoints

PersistentVolumeClaim apps/data
  Field:    spec.accessModes
            - ReadWriteOnce
            + ReadWriteMany
  Remedy:   migrate-pvc
  Impact:   Deployment web stops.

Secret apps/key
  Field:    data, type
  Remedy:   recreate-object

Not checked, for lack of rights
  - Role apps/r` + "\ufffd" + `[2J

Steps
  1. Copy and verify data
  2. Cut over data
  and 1 step of checks and clean-up (--all-steps)

To approve
  helm-remediator approve shop --plan a1 --wait -n flux
or in Git, on the HelmRelease
  metadata:
    annotations:
      helm-remediator.dev/approve: "a1"
`))
}

func TestBlockedPlanOffersNoApproval(t *testing.T) {
	plan := claimPlan("a1")
	plan.Blockers[0].Remedy, plan.Blockers[0].Advice = "", "To take it over: kubectl label pvc data a=b"
	NewWithT(t).Expect(textOf(func(s *screen) { viewOf(plan, false).write(s, false) })).To(And(
		containing("flux/shop: blocked", "Remedy:   none", "  kubectl label pvc data a=b\n"), Not(ContainSubstring("approve"))))
}

func TestWarningsComeFirst(t *testing.T) {
	warned := func(s *v1alpha1.RemediationStatus) {
		s.StartsEmpty, s.Warnings, s.Outages = true, []string{"The application would start empty"}, []string{"Service web has no endpoints"}
	}
	rem := remediation("a1", v1alpha1.PhaseAwaitingApproval, warned)
	w := newWorld(t, failingRelease(), rem)
	w.plan = &rem.Status.Plan
	for _, command := range []string{"plan", "status", "approve"} {
		w.Expect(w.run(command, "shop").Out).To(MatchRegexp(`(?s)\nWarnings\n  - The application would start empty\n.*Outages.*PersistentVolumeClaim`), command)
	}
	w.Expect(w.run("status").Out).To(ContainSubstring("would start empty"))
	w.Expect(w.run("plan", "shop", "-o=json").Out).To(MatchRegexp(`"warnings": \[\s+"The application would start empty"`))
}

func TestDeletionsBlockAStallAndAPreview(t *testing.T) {
	rem := remediation("a1", v1alpha1.PhaseBlocked, func(s *v1alpha1.RemediationStatus) {
		s.Problems, s.Deletions = nil, []string{"Helm would delete claim old"}
	})
	w := newWorld(t, failingRelease(), rem)
	w.plan = &rem.Status.Plan
	for command, code := range map[string]exitCode{"plan": exitBlocked, "status": 0, "approve": exitBlocked} {
		got := w.run(command, "shop")
		w.Expect(got).To(exits(code, "once the blockers are repaired\n  - Helm would delete claim old"), command)
		w.Expect(got.Out).NotTo(Or(ContainSubstring("this manifest"), ContainSubstring("To approve")), command)
	}
	w.Expect(textOf(func(s *screen) { viewOf(v1alpha1.Plan{Deletions: rem.Status.Deletions}, true).write(s, false) })).To(And(
		containing("to this manifest would lose data", "no failure would stop this upgrade"), Not(ContainSubstring("Nothing will be touched"))))
}

func TestPlanExitCodes(t *testing.T) {
	blocked := remediation("a1", v1alpha1.PhaseBlocked).Status.Plan
	for i, c := range []struct {
		plan    v1alpha1.Plan
		preview bool
		code    int
	}{
		{v1alpha1.Plan{}, false, 0}, {v1alpha1.Plan{}, true, 0}, {claimPlan("a1"), false, 0}, {claimPlan("a1"), true, 3},
		{blocked, false, 4}, {blocked, true, 4}, {v1alpha1.Plan{Problems: []string{"invalid"}}, true, 4},
	} {
		NewWithT(t).Expect(report(io.Discard, viewOf(c.plan, c.preview).exit())).To(Equal(c.code), "case %d", i)
	}
}

func TestPlanJSONAlwaysHasItsLists(t *testing.T) {
	NewWithT(t).Expect(json.Marshal(documentOf(client.ObjectKeyFromObject(failingRelease()), &remediate.Plan{}))).To(MatchJSON(`{
		"namespace": "flux", "release": "shop", "verdict": "Clear", "planID": "", "remedies": "", "restore": "", "laggingClaims": false, "warnings": [],
		"blockers": [], "problems": [], "outages": [], "unchecked": [], "steps": [], "deletions": [], "notes": [], "pins": []}`))
}

func TestAMigrationShowsItsMainSteps(t *testing.T) {
	g := NewWithT(t)
	plan := remediate.Plan{Parts: []remediate.Part{{Remedy: v1alpha1.MigratePVC, Work: []byte(`{"groups": [{"claims": [{"apiVersion": "v1", "kind": "PersistentVolumeClaim",
		"namespace": "apps", "name": "data", "target": {"kind": "PersistentVolumeClaim"}, "strategy": "warm-copy"}]}]}`)}}}
	steps, err := plan.Steps(step.NewNotes(nil), moverpod.Settings{})
	g.Expect(err).NotTo(HaveOccurred())
	all := step.Records(steps...)
	g.Expect(textOf(func(s *screen) { writeSteps(s, all, false) })).To(HavePrefix(`
Steps
  1. Copy and verify data
  2. Create a backup claim for data
  3. Copy and verify the changes to data
  4. Cut over data
  and `))
	g.Expect(strings.Count(textOf(func(s *screen) { writeSteps(s, all, true) }), ". ")).To(Equal(len(all)))

	shown := textOf(func(s *screen) { writeSteps(s, all, false) })
	all = slices.DeleteFunc(all, func(s v1alpha1.Step) bool {
		kind, _, _ := strings.Cut(s.ID, "/")
		return slices.Contains([]string{"check-result", "await-mounted", "dismiss-standby"}, kind)
	})
	for i := range all {
		all[i].ID, all[i].Routine = "", false
	}
	before, _, _ := strings.Cut(shown, "  and ")
	g.Expect(textOf(func(s *screen) { writeSteps(s, all, false) })).To(HavePrefix(before+"  and "), "as format 1 recorded them")
}

func TestManifestFromPowerShell(t *testing.T) {
	const want = "---\nkind: ConfigMap\ndata: {a: é😀}\n"
	for name, encoding := range map[string]encoding.Encoding{
		"UTF-8": unicode.UTF8, "UTF-8 with a mark": unicode.UTF8BOM,
		"UTF-16LE": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), "UTF-16BE": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		g := NewWithT(t)
		encoded, err := encoding.NewEncoder().String(strings.ReplaceAll(want, "\n", "\r\n"))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(readManifest(strings.NewReader(encoded), "-")).To(Equal(want), name)
		g.Expect(readManifest(strings.NewReader(encoded+encoded), "-")).To(Equal(want+want), name)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte("#"), len(p))), nil }

func TestBadManifests(t *testing.T) {
	g := NewWithT(t)
	g.Expect(readManifest(io.LimitReader(endless{}, release.MaxManifestSize), "-")).To(HaveLen(release.MaxManifestSize))
	g.Expect(readManifest(endless{}, "-")).Error().To(MatchError(ContainSubstring("the limit for a manifest is 32 MiB")))
	g.Expect(readManifest(strings.NewReader("\x1f\x8b\x08\x00"), "-")).Error().To(MatchError(ContainSubstring("not a chart")))
	g.Expect(readManifest(nil, t.TempDir())).Error().To(MatchError(ContainSubstring("is a directory")))
}
