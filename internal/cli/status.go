package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/backup"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/rollout"
)

type statusCommand struct {
	commonFlags
	waitFlags
	settings settingsFlags
	noGroups bool
}

func newStatusCommand(dial dialer) *cobra.Command {
	var st statusCommand
	cmd := &cobra.Command{
		Use:   "status [RELEASE]",
		Short: "Show why releases are not Ready, their plans, and backup claims",
		Long: `Status lists the HelmReleases that have a plan or a failure. Those that still need attention come first.
Releases with equal plans share one row, which names their group. The list also shows what waits for these releases,
and the backup claims.

Given one release, status shows its plan in full, how far the plan has got, and what to do next.
If the release is not Ready and has no plan, status looks at the cluster, and names the cause and the next command.
With --wait, it follows the plan, and the exit codes are those of approve.`,
		Example: `  helm-remediator status -A
  helm-remediator status harbor -n flux-system`,
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) > 1:
				return errors.New("name one HelmRelease, or none to list them")
			case len(args) == 1 && st.allNamespaces:
				return errors.New("to show one release, give its namespace: use -n, not -A")
			case len(args) == 0 && st.wait:
				return errors.New("--wait needs the name of a release")
			}
			return nil
		},
		RunE: st.connected(&st.settings.settings, st.run),
	}
	st.commonFlags.bind(cmd, dial)
	st.waitFlags.bind(cmd)
	st.bindAllNamespaces(cmd)
	st.settings.bindFederation(cmd.Flags())
	cmd.Flags().BoolVar(&st.noGroups, "no-groups", false, "give each release a row of its own, even if its plan equals another's")
	cmd.ValidArgsFunction = st.completeReleases
	return cmd
}

func (st *statusCommand) run(cmd *cobra.Command, c *cluster, args []string) error {
	ctx, view := cmd.Context(), &statusView{hints: c.hints, namespace: c.namespace}
	if len(args) == 0 {
		if err := view.readAll(ctx, c); err != nil {
			return err
		}
		c.plans.Diagnose(ctx, unexplained(view.subjects...)...)
		c.plans.HideSecrets(ctx, view.subjects...)
		return st.output.print(cmd, view.document(), view.Warnings, func(s *screen) { view.writeList(s, !st.noGroups) })
	}
	of, err := c.findWithHistory(ctx, args[0])
	if err != nil {
		return err
	}
	if !st.wait {
		view.readOne(ctx, c, of)
		c.plans.Diagnose(ctx, unexplained(of)...)
		c.plans.HideSecrets(ctx, of)
		return st.output.print(cmd, view.document(), view.Warnings, func(s *screen) { view.writeDetails(s, st.allSteps) })
	}
	c.plans.HideSecrets(ctx, of)
	rem := of.Shown()
	if rem == nil {
		return fmt.Errorf("HelmRelease %s has no plan to follow", of.Key)
	}
	if of.Release == nil {
		st.output.screen(cmd).line(yellow, "HelmRelease %s has been deleted.", of.Key)
	} else if rem.Status.Phase == v1alpha1.PhaseAwaitingApproval && !policy.Approves(of.Release, rem.Status.PlanID) {
		st.output.screen(cmd).line(yellow, "Plan %s has not started. %s", rem.Status.PlanID, rem.Status.Message)
		// The controller has nothing to react to, so the narrator must not report it as silent.
		rem.ResourceVersion = ""
	}
	return st.follow(cmd, c, st.output, rem, plans.OutcomeOf)
}

func unexplained(subjects ...*plans.Subject) []*plans.Subject {
	return slices.DeleteFunc(slices.Clone(subjects), (*plans.Subject).IsExplainedByPlan)
}

// statusView is the answer of the status command.
type statusView struct {
	hints
	// Listing has the backup claims. Its warnings also say what else could not be read.
	backup.Listing
	// namespace is empty for all namespaces.
	namespace string
	subjects  []*plans.Subject
	events    []corev1.Event
	waiters   flux.Waiters
}

func (v *statusView) readAll(ctx context.Context, c *cluster) error {
	all, err := c.plans.List(ctx, v.namespace)
	if err != nil {
		return err
	}
	v.subjects = slices.DeleteFunc(slices.Clone(all), func(of *plans.Subject) bool { return len(of.Remediations) == 0 && !of.IsFailing() })
	v.Listing = c.backups.OfPlans(ctx, v.namespace, v.subjects)
	if v.namespace != "" {
		all = nil
	}
	if slices.ContainsFunc(v.subjects, (*plans.Subject).IsFailing) {
		v.readWaiters(ctx, c, all)
	}
	return nil
}

func (v *statusView) readWaiters(ctx context.Context, c *cluster, all []*plans.Subject) {
	var err error
	if v.waiters, err = c.plans.Waiters(ctx, v.namespace, all); err != nil {
		v.Warnings = append(v.Warnings, fmt.Sprintf("some HelmReleases or Kustomizations that wait for a release may not be shown: %v", plans.Clarify(err)))
	}
}

// waitingFor returns what a release that is not Ready holds up.
func (v *statusView) waitingFor(of *plans.Subject) []flux.UnitRef {
	if of.Release == nil || flux.IsReady(of.Release) {
		return nil
	}
	return v.waiters.On(flux.UnitOf(of.Release).UnitRef)
}

// unrecordedReasons are those of the warnings that no Remediation's status holds.
var unrecordedReasons = []string{
	v1alpha1.ReasonInvalidAnnotation, v1alpha1.ReasonUninstallArmed, v1alpha1.ReasonRollbackRefused,
	v1alpha1.ReasonClusterUnreachable, v1alpha1.ReasonGoingForward, v1alpha1.ReasonPostponed, v1alpha1.ReasonStuck,
}

func (v *statusView) readOne(ctx context.Context, c *cluster, of *plans.Subject) {
	v.subjects = []*plans.Subject{of}
	v.Listing = c.backups.OfRelease(ctx, of)
	if of.Release == nil {
		return
	}
	if !flux.IsReady(of.Release) {
		v.readWaiters(ctx, c, nil)
	}
	var events corev1.EventList
	if err := c.Client.List(ctx, &events, client.InNamespace(of.Key.Namespace), client.MatchingFields{"involvedObject.uid": string(of.Release.UID)}); err != nil {
		v.Warnings = append(v.Warnings, fmt.Sprintf("the release's events cannot be read, and are left out: %v", plans.Clarify(err)))
	}
	v.events = slices.DeleteFunc(events.Items, func(e corev1.Event) bool {
		return e.Source.Component != v1alpha1.Component || !slices.Contains(unrecordedReasons, e.Reason)
	})
	slices.SortStableFunc(v.events, func(a, b corev1.Event) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
}

type statusDocument struct {
	Releases []releaseDocument `json:"releases"`
	Backups  []backup.Claim    `json:"backups"`
	Warnings []string          `json:"warnings"`
}

type releaseDocument struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Failing   bool   `json:"failing"`
	// Reason and Error are Flux's, for a release that is failing.
	Reason string `json:"reason,omitempty"`
	Error  string `json:"error,omitempty"`
	// Current names the Remediation that Phase and Message are from.
	Current      string                  `json:"current"`
	Phase        v1alpha1.Phase          `json:"phase"`
	Message      string                  `json:"message"`
	Remediations []*v1alpha1.Remediation `json:"remediations"`
	// Group is the same for equal plans.
	Group      string              `json:"group"`
	Waiting    []flux.UnitRef      `json:"waiting"`
	Conditions []conditionDocument `json:"conditions"`
	diagnosisDocument
}

func (v *statusView) document() statusDocument {
	doc := statusDocument{Releases: []releaseDocument{}, Backups: v.Backups, Warnings: orEmpty(v.Warnings)}
	for _, event := range v.events {
		doc.Warnings = append(doc.Warnings, event.Message)
	}
	for _, of := range v.subjects {
		release := releaseDocument{Namespace: of.Key.Namespace, Name: of.Key.Name, Failing: of.IsFailing(), Remediations: []*v1alpha1.Remediation{}}
		release.Group, release.Waiting = rollout.GroupOf(of.Shown()), orEmpty(v.waitingFor(of))
		release.Conditions, release.diagnosisDocument = conditionsOf(of.Release), v.diagnosisDocument(of.Diagnosis)
		if of.IsFailing() {
			release.Reason, release.Error = flux.FailedCondition(of.Release).Reason, flux.SafeFailure(of.Release)
		}
		if rem := of.Shown(); rem != nil {
			release.Current, release.Phase, release.Message = rem.Name, rem.Status.Phase, rem.Status.Message
		}
		for _, rem := range of.Remediations {
			release.Remediations = append(release.Remediations, withKind(rem))
		}
		doc.Releases = append(doc.Releases, release)
	}
	return doc
}
