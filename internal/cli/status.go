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
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

type statusCommand struct {
	cluster       *clusterFlags
	output        *format
	wait          waitFlags
	settings      settingsFlags
	allNamespaces bool
	noGroups      bool
}

func newStatusCommand(dial dialer) *cobra.Command {
	var st statusCommand
	cmd := &cobra.Command{
		Use:   "status [RELEASE]",
		Short: "Show plans, their progress, and backup claims",
		Long: `Status lists the releases that have a plan or a failure, what waits for them, and the backup claims.
Equal plans share a row, under the name of their group. For one release it tells the whole story, and what to do next.

With --wait, its exit codes are those of approve.`,
		Example: `  helm-remediator status -A
  helm-remediator status harbor -n flux-system`,
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) > 1:
				return errors.New("name one HelmRelease, or none to list them")
			case len(args) == 1 && st.allNamespaces:
				return errors.New("a release is named in one namespace: use -n, not -A")
			case len(args) == 0 && st.wait.wait:
				return errors.New("--wait needs the name of a release")
			}
			return nil
		},
		RunE: st.run,
	}
	st.cluster, st.output = bindClusterFlags(cmd, dial), bindFormat(cmd)
	cmd.ValidArgsFunction = st.cluster.completeReleases
	cmd.Flags().BoolVarP(&st.allNamespaces, "all-namespaces", "A", false, "list all namespaces")
	cmd.Flags().BoolVar(&st.noGroups, "no-groups", false, "give each release a row of its own")
	st.settings.bindFederation(cmd.Flags())
	st.wait.bind(cmd)
	return cmd
}

func (st *statusCommand) run(cmd *cobra.Command, args []string) error {
	c, err := st.cluster.connect(cmd, st.settings.settings)
	if err != nil {
		return err
	}
	if st.allNamespaces {
		c.namespace = ""
	}
	view := &statusView{hints: c.hints, namespace: c.namespace}
	if len(args) == 0 {
		if err := view.readAll(cmd.Context(), c); err != nil {
			return err
		}
		c.hideSecrets(cmd.Context(), view.subjects...)
		return st.print(cmd, view, func(s *screen) { view.writeList(s, !st.noGroups) })
	}
	of, err := c.findWithHistory(cmd.Context(), args[0])
	if err != nil {
		return err
	}
	if st.wait.wait {
		c.hideSecrets(cmd.Context(), of)
		return st.follow(cmd, c, of)
	}
	view.readOne(cmd.Context(), c, of)
	c.hideSecrets(cmd.Context(), of)
	return st.print(cmd, view, func(s *screen) { view.writeStory(s, st.wait.allSteps) })
}

func (st *statusCommand) print(cmd *cobra.Command, view *statusView, write func(*screen)) error {
	if *st.output != formatText {
		return st.output.encode(cmd.OutOrStdout(), view.document())
	}
	return view.print(cmd, write)
}

func (v *statusView) print(cmd *cobra.Command, write func(*screen)) error {
	s := newScreen(cmd.OutOrStdout())
	write(s)
	for _, gap := range v.gaps {
		cmd.PrintErrln("warning:", printable(gap))
	}
	return s.err
}

func (st *statusCommand) follow(cmd *cobra.Command, c *cluster, of *subject) error {
	rem := of.shown()
	if rem == nil {
		return fmt.Errorf("HelmRelease %s has no plan to follow", of.key)
	}
	if rem.Status.Phase == v1alpha1.PhaseAwaitingApproval && !policy.Approves(of.Release, rem.Status.PlanID) {
		newScreen(st.output.textStream(cmd)).line(yellow, "Plan %s has not started. %s", rem.Status.PlanID, rem.Status.Message)
		// The controller has nothing to react to.
		rem.ResourceVersion = ""
	}
	rem, err := st.wait.follow(cmd, c, st.output, rem)
	if err != nil {
		return err
	}
	return outcome(rem)
}

// statusView is the answer of the status command.
type statusView struct {
	hints
	// namespace is empty for all.
	namespace string
	subjects  []*subject
	backups   []backup
	warnings  []corev1.Event
	waiters   flux.Waiters
	// gaps say what could not be read.
	gaps []string
}

func (v *statusView) readAll(ctx context.Context, c *cluster) error {
	subjects, releases, err := c.subjectsIn(ctx, v.namespace)
	if err != nil {
		return err
	}
	v.subjects = subjects
	v.backups, v.gaps = c.backupsAround(ctx, subjects, v.namespace)
	if !slices.ContainsFunc(subjects, (*subject).IsFailing) {
		return nil
	}
	if v.namespace != "" {
		releases = nil
	}
	v.readWaiters(ctx, c, releases)
	return nil
}

// unrecordedReasons are those of the warnings that no Remediation's status holds.
var unrecordedReasons = []string{
	v1alpha1.ReasonInvalidAnnotation, v1alpha1.ReasonUninstallArmed, v1alpha1.ReasonRollbackRefused,
	v1alpha1.ReasonClusterUnreachable, v1alpha1.ReasonGoingForward, v1alpha1.ReasonPostponed, v1alpha1.ReasonStuck,
}

func (v *statusView) readOne(ctx context.Context, c *cluster, of *subject) {
	v.subjects = []*subject{of}
	v.backups, v.gaps = c.backupsOf(ctx, of)
	if of.Release == nil {
		return
	}
	if !flux.IsReady(of.Release) {
		v.readWaiters(ctx, c, nil)
	}
	var events corev1.EventList
	if err := c.Client.List(ctx, &events, client.InNamespace(of.key.Namespace), client.MatchingFields{"involvedObject.uid": string(of.Release.UID)}); err != nil {
		v.gaps = append(v.gaps, fmt.Sprintf("events are left out: %v", clarify(err)))
	}
	v.warnings = slices.DeleteFunc(events.Items, func(e corev1.Event) bool {
		return e.Source.Component != v1alpha1.Component || !slices.Contains(unrecordedReasons, e.Reason)
	})
	slices.SortStableFunc(v.warnings, func(a, b corev1.Event) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
}

type statusDocument struct {
	Releases []releaseDocument `json:"releases"`
	Backups  []backup          `json:"backups"`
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
	Group   string         `json:"group"`
	Waiting []flux.UnitRef `json:"waiting"`
}

func (v *statusView) document() statusDocument {
	doc := statusDocument{Releases: []releaseDocument{}, Backups: orEmpty(v.backups), Warnings: orEmpty(v.gaps)}
	for _, event := range v.warnings {
		doc.Warnings = append(doc.Warnings, event.Message)
	}
	for _, of := range v.subjects {
		release := releaseDocument{Namespace: of.key.Namespace, Name: of.key.Name, Failing: of.IsFailing(), Remediations: []*v1alpha1.Remediation{}}
		release.Group, release.Waiting = groupOf(of.shown()), orEmpty(v.waitingFor(of))
		if of.IsFailing() {
			release.Reason, release.Error = flux.FailedCondition(of.Release).Reason, flux.SafeFailure(of.Release)
		}
		if rem := of.shown(); rem != nil {
			release.Current, release.Phase, release.Message = rem.Name, rem.Status.Phase, rem.Status.Message
		}
		for _, rem := range of.Remediations {
			release.Remediations = append(release.Remediations, withKind(rem))
		}
		doc.Releases = append(doc.Releases, release)
	}
	return doc
}
