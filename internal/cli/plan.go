package cli

import (
	"context"
	"fmt"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

type planCommand struct {
	cluster  *clusterFlags
	output   *format
	settings settingsFlags
	manifest string
	allSteps bool
}

func newPlanCommand(dial dialer) *cobra.Command {
	var p planCommand
	cmd := &cobra.Command{
		Use:   "plan RELEASE",
		Short: "Show what blocks a release, and what would be done",
		Long: `Plan finds the objects that block a HelmRelease, by dry runs with your own credentials.
It changes nothing, and needs no controller.

With --manifest, it checks a render of your own. The command check makes the render too.

Exit codes: 0 nothing is in the way, or the failure can be repaired; 1 error;
3 the --manifest would need a repair; 4 blocked, or the --manifest would lose data.`,
		Example: `  helm-remediator plan harbor -n flux-system
  helm template harbor ./chart -n harbor | helm-remediator plan harbor -n flux-system --manifest -`,
		Args: oneRelease,
		RunE: func(cmd *cobra.Command, args []string) error { return p.run(cmd, args[0]) },
	}
	p.cluster, p.output = bindClusterFlags(cmd, dial), bindFormat(cmd)
	cmd.ValidArgsFunction = p.cluster.completeReleases
	cmd.Flags().StringVarP(&p.manifest, "manifest", "f", "", "check this rendered `file`, or - for standard input")
	bindAllSteps(cmd, &p.allSteps)
	p.settings.bindPlanning(cmd)
	return cmd
}

func (p *planCommand) run(cmd *cobra.Command, arg string) error {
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
	c, err := p.cluster.connect(cmd, settings)
	if err != nil {
		return err
	}
	view, err := c.planFor(cmd.Context(), arg, manifest)
	if err != nil {
		return err
	}
	if *p.output == formatText {
		s := newScreen(cmd.OutOrStdout())
		view.write(s, p.allSteps)
		err = s.err
	} else {
		err = p.output.encode(cmd.OutOrStdout(), view.document())
	}
	if err != nil {
		return err
	}
	return view.exit()
}

// planView is the answer of the plan command.
type planView struct {
	hints
	*subject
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
		return nil, c.noSuchRelease(ctx, s.key)
	}
	view := &planView{hints: c.hints, subject: s, preview: manifest != ""}
	if view.preview {
		view.plan, err = c.Preview(ctx, s.Release, manifest)
	} else {
		view.plan, err = makePlan(ctx, c.Inspector, s.Release, policy.RestoreRequest(s.Release))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot plan for HelmRelease %s: %w", s.key, err)
	}
	// They only add to the advice, and the controller need not be installed.
	s.Remediations, _ = controller.Remediations(ctx, c.Client, s.key)
	c.hideSecrets(ctx, s)
	return view, nil
}

// makePlan plans as the controller does: a request to restore a backup comes before any repair.
var makePlan = func(ctx context.Context, i *controller.Inspector, hr *helmv2.HelmRelease, backup string) (*remediate.Plan, error) {
	if backup != "" {
		return i.Restore(ctx, hr, backup)
	}
	return i.Plan(ctx, hr)
}

// defaultSettings are those of plan without flags, for the commands that plan by the way.
func defaultSettings() controller.Settings {
	var f settingsFlags
	f.bind(pflag.NewFlagSet("", pflag.ContinueOnError))
	// The defaults are valid.
	settings, _ := f.parse()
	return settings
}

// The verdicts on a plan.
const (
	verdictClear      = "Clear"
	verdictRepairable = "Repairable"
	verdictBlocked    = "Blocked"
)

func (v *planView) verdict() string { return verdictOf(v.plan) }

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
	switch verdict := v.verdict(); {
	case verdict == verdictBlocked:
		return exitBlocked
	case verdict == verdictRepairable && v.preview:
		return exitRepairable
	}
	return nil
}

// planDocument has every key, whatever the verdict.
type planDocument struct {
	Namespace string             `json:"namespace"`
	Release   string             `json:"release"`
	Verdict   string             `json:"verdict"`
	PlanID    string             `json:"planID"`
	Remedies  string             `json:"remedies"`
	Restore   string             `json:"restore"`
	Warnings  []string           `json:"warnings"`
	Blockers  []v1alpha1.Blocker `json:"blockers"`
	Problems  []string           `json:"problems"`
	Outages   []string           `json:"outages"`
	Unchecked []string           `json:"unchecked"`
	Steps     []v1alpha1.Step    `json:"steps"`
	Deletions []string           `json:"deletions"`
	Notes     []string           `json:"notes"`
	Pins      []remediate.Pin    `json:"pins"`
}

func (v *planView) document() planDocument { return documentOf(v.key, v.plan) }

func documentOf(key client.ObjectKey, found *remediate.Plan) planDocument {
	plan := found.Summary
	return planDocument{
		Namespace: key.Namespace, Release: key.Name, Verdict: verdictOf(found), PlanID: plan.PlanID, Remedies: plan.Remedies,
		Restore: plan.Restore, Warnings: orEmpty(plan.Warnings), Blockers: orEmpty(plan.Blockers), Problems: orEmpty(plan.Problems), Outages: orEmpty(plan.Outages),
		Unchecked: orEmpty(plan.Unchecked), Steps: orEmpty(plan.Steps),
		Deletions: orEmpty(found.Summary.Deletions), Notes: orEmpty(found.Notes), Pins: orEmpty(found.Pins),
	}
}
