package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/remediate"
)

type planCommand struct {
	commonFlags
	settings settingsFlags
	manifest string
	allSteps bool
}

func newPlanCommand(dial dialer) *cobra.Command {
	var p planCommand
	cmd := &cobra.Command{
		Use:   "plan RELEASE",
		Short: "Show what blocks a release, and what would be done",
		Long: `Plan finds the objects that block a HelmRelease's upgrade, and shows how the controller would repair them.
If none does and the release is not Ready, it names the cause, as status does.
It makes dry runs with your own credentials. It changes nothing, and needs no controller.

With --manifest, it checks an upgrade to objects that you have rendered, for example with helm template.
To have the chart rendered for you, use the command check instead.

Exit codes:
  0  nothing blocks the release, or its failure can be repaired
  1  error
  3  an upgrade to the --manifest would need a repair
  4  the release cannot be repaired, or an upgrade to the --manifest would lose data`,
		Example: `  helm-remediator plan harbor -n flux-system
  helm template harbor ./chart -n harbor | helm-remediator plan harbor -n flux-system --manifest -`,
		Args: oneRelease,
		RunE: p.run,
	}
	p.bind(cmd, dial)
	cmd.ValidArgsFunction = p.completeReleases
	cmd.Flags().StringVarP(&p.manifest, "manifest", "f", "", "check an upgrade to the rendered objects in this `file`, or - for standard input")
	bindAllSteps(cmd, &p.allSteps)
	p.settings.bindPlanning(cmd)
	return cmd
}

func (p *planCommand) run(cmd *cobra.Command, args []string) error {
	settings, err := p.settings.parse()
	if err != nil {
		return err
	}
	// An empty --manifest is an error: in CI it comes from an unset variable, and must not pass.
	var manifest string
	if cmd.Flags().Changed("manifest") {
		if manifest, err = readManifest(cmd.InOrStdin(), p.manifest); err != nil {
			return err
		}
	}
	c, err := p.connect(cmd, settings)
	if err != nil {
		return err
	}
	view, err := c.planFor(cmd.Context(), args[0], manifest)
	if err != nil {
		return err
	}
	document := struct {
		planDocument
		diagnosisDocument
	}{documentOf(view.Key, view.plan), view.diagnosisDocument(view.Diagnosis)}
	return cmp.Or(p.output.print(cmd, document, nil, func(s *screen) { view.write(s, p.allSteps) }), view.exit())
}

// planView is the answer of the plan command.
type planView struct {
	hints
	*plans.Subject
	plan *remediate.Plan
	// preview is set for a change that Flux has not tried yet.
	preview bool
}

func (c *cluster) planFor(ctx context.Context, arg, manifest string) (*planView, error) {
	s, err := c.find(ctx, arg)
	if err != nil {
		return nil, err
	}
	if s.Release == nil {
		return nil, c.noSuchRelease(ctx, s.Key)
	}
	view := &planView{hints: c.hints, Subject: s, preview: manifest != ""}
	if view.preview {
		view.plan, err = c.Preview(ctx, s.Release, manifest)
	} else {
		view.plan, err = c.plans.Plan(ctx, s.Release)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot plan for HelmRelease %s: %w", s.Key, err)
	}
	// The Remediations only add to the advice, and the controller need not be installed.
	_ = c.plans.ReadRemediations(ctx, s)
	if !view.preview && verdictOf(view.plan) == verdictClear {
		c.plans.Diagnose(ctx, s)
		if s.Diagnosis != nil {
			s.Diagnosis.NoteNoPlan()
		}
	}
	c.plans.HideSecrets(ctx, s)
	return view, nil
}

func readManifest(in io.Reader, path string) (string, error) {
	if path == "" {
		return "", errors.New("--manifest needs a file, or - for standard input")
	}
	text, err := input.Text(in, path)
	if err == nil && strings.TrimSpace(text) == "" {
		err = errors.New(input.OriginOf(path) + " is empty: see whether helm template failed")
	}
	return text, err
}

// defaultSettings are those of plan without flags, for the other commands that make a plan.
func defaultSettings() access.Settings {
	var f settingsFlags
	f.bind(pflag.NewFlagSet("", pflag.ContinueOnError))
	// The defaults are valid.
	settings, _ := f.parse()
	return settings
}

// These are the verdicts on a plan.
const (
	verdictClear      = "Clear"
	verdictRepairable = "Repairable"
	verdictBlocked    = "Blocked"
)

func verdictOf(plan *remediate.Plan) string {
	switch {
	case plan.Summary.Blocked():
		return verdictBlocked
	case len(plan.Summary.Blockers) > 0:
		return verdictRepairable
	}
	return verdictClear
}

// exit takes a repairable failure as good news, and a change that would need a repair as something for CI to notice.
func (v *planView) exit() error {
	switch verdict := verdictOf(v.plan); {
	case verdict == verdictBlocked:
		return exitBlocked
	case verdict == verdictRepairable && v.preview:
		return exitRepairable
	}
	return nil
}

// planDocument has every key, whatever the verdict.
type planDocument struct {
	Namespace     string             `json:"namespace"`
	Release       string             `json:"release"`
	Verdict       string             `json:"verdict"`
	PlanID        string             `json:"planID"`
	Remedies      string             `json:"remedies"`
	Restore       string             `json:"restore"`
	LaggingClaims bool               `json:"laggingClaims"`
	Warnings      []string           `json:"warnings"`
	Blockers      []v1alpha1.Blocker `json:"blockers"`
	Problems      []string           `json:"problems"`
	Outages       []string           `json:"outages"`
	Unchecked     []string           `json:"unchecked"`
	Steps         []v1alpha1.Step    `json:"steps"`
	Deletions     []string           `json:"deletions"`
	Notes         []string           `json:"notes"`
	Pins          []remediate.Pin    `json:"pins"`
}

func documentOf(key client.ObjectKey, found *remediate.Plan) planDocument {
	plan := found.Summary
	return planDocument{
		Namespace: key.Namespace, Release: key.Name, Verdict: verdictOf(found), PlanID: plan.PlanID, Remedies: plan.Remedies, LaggingClaims: plan.LaggingClaims,
		Restore: plan.Restore, Warnings: orEmpty(plan.Warnings), Blockers: orEmpty(plan.Blockers), Problems: orEmpty(plan.Problems), Outages: orEmpty(plan.Outages),
		Unchecked: orEmpty(slices.Concat(plan.Unchecked, found.Unchecked)), Steps: orEmpty(plan.Steps),
		Deletions: orEmpty(found.Summary.Deletions), Notes: orEmpty(found.Notes), Pins: orEmpty(found.Pins),
	}
}
