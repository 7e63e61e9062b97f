package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/check"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/source"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/plans"
)

type checkCommand struct {
	commonFlags
	settings                  settingsFlags
	files, charts             []string
	checkout, source, version string
	showRender, failOnOutage  bool
}

func newCheckCommand(dial dialer) *cobra.Command {
	var k checkCommand
	cmd := &cobra.Command{
		Use:   "check (--checkout DIR | -f PATH | RELEASE)",
		Short: "Show what a commit would do to the cluster, before it is merged",
		Long: `Check builds Kustomizations and renders HelmReleases as Flux would, and dry-runs them against the cluster.
It reports what would be refused, and data that would be deleted. It changes nothing.

Exit codes:
  0  nothing is in the way, and no data would be lost
  1  error, or something could not be checked
  3  a release would need a repair
  4  something could not be repaired, or data would be lost`,
		Example: `  helm-remediator check --checkout .
  helm-remediator check --checkout . --fail-on-outage -o markdown
  helm-remediator check -f apps/prod/harbor.yaml
  helm-remediator check harbor -n flux-system --version 1.15.0 --pin`,
		Args: k.checkArguments,
		RunE: k.run,
	}
	k.bind(cmd, dial, formatMarkdown)
	cmd.ValidArgsFunction = k.completeReleases
	flags := cmd.Flags()
	flags.StringVar(&k.checkout, "checkout", "", "check all that would change if this `folder` of a Git repository were its next revision")
	flags.StringVar(&k.source, "source", "", "the source that --checkout stands for, as `[KIND/]NAMESPACE/NAME` (default: the GitRepository with the URL of its origin)")
	flags.StringArrayVarP(&k.files, "filename", "f", nil, "check only the HelmReleases at this `path`: a file, a folder, or - for standard input")
	flags.StringArrayVar(&k.charts, "chart", nil, "take the chart from a folder or an archive, as `[RELEASE=]PATH`")
	flags.StringVar(&k.version, "version", "", "check one release with this chart `version`")
	flags.BoolVar(&k.showRender, "show-render", false, "print the objects that Flux would apply instead of the report, without Secrets' values")
	flags.BoolVar(&k.failOnOutage, "fail-on-outage", false, "exit with 4 if a failed upgrade would disrupt an application until somebody approves its repair")
	k.settings.bindPlanning(cmd)
	return cmd
}

func (k *checkCommand) checkArguments(cmd *cobra.Command, args []string) error {
	switch given := cmd.Flags().Changed; {
	case given("checkout") && k.checkout == "":
		return errors.New("--checkout needs a folder: write --checkout . for this one")
	case given("checkout") && (len(args)+len(k.files) > 0 || given("version")):
		return errors.New("--checkout checks a whole commit, so it takes no release, no -f and no --version")
	case given("source") && !given("checkout"):
		return errors.New("--source needs --checkout")
	case len(args) > 0:
		return oneRelease(cmd, args)
	case len(k.files) == 0 && k.checkout == "":
		return errors.New("pass a repository with --checkout, pass files with -f, or name a HelmRelease")
	}
	return nil
}

func (k *checkCommand) run(cmd *cobra.Command, args []string) error {
	// Helm's libraries log the values that they skip, and those may come from Secrets.
	log.SetOutput(io.Discard)
	settings, err := k.settings.parse()
	if err != nil {
		return err
	}
	c, err := k.connect(cmd, settings)
	if err != nil {
		return err
	}
	objects, err := input.Read(cmd.InOrStdin(), k.files, c.namespace)
	if err != nil {
		return err
	}
	merged, err := input.Merge(c.Client, objects)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", programName)
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	checker := &check.Checker{Inspector: c.Inspector, Cluster: merged, Charts: &source.Finder{Cluster: merged, Scratch: scratch}, RenderAll: k.showRender}
	view := checkView{isCommit: k.checkout != "", failOnOutage: k.failOnOutage}
	if view.isCommit {
		view.Outcome, err = k.checkCommit(cmd, checker)
	} else {
		view.Outcome, err = k.checkReleases(cmd, c, checker, args)
	}
	if err != nil {
		return err
	}
	for _, r := range view.Reports {
		if r.Err != nil {
			r.Err = plans.Clarify(plans.IfNoMatch(r.Err, plans.ErrNoFlux))
		}
	}
	if k.showRender {
		return view.writeRender(cmd.OutOrStdout())
	}
	return cmp.Or(k.output.print(cmd, view.document(), nil, func(s *screen) { view.write(s, *k.output) }), view.exit())
}

func (k *checkCommand) checkCommit(cmd *cobra.Command, checker *check.Checker) (*check.Outcome, error) {
	sources, err := checker.Charts.UseCheckout(cmd.Context(), k.checkout, k.source)
	if err != nil {
		return nil, err
	}
	charts, err := k.chartPaths(false)
	if err != nil {
		return nil, err
	}
	checker.Override = charts.override
	outcome, err := checker.Commit(cmd.Context())
	if err != nil {
		return nil, err
	}
	if len(outcome.Reports) == 0 {
		return nil, fmt.Errorf("no Kustomization or HelmRelease of this cluster uses %s: see whether this is the right cluster, or name another source with --source", sources[0])
	}
	var releases []client.ObjectKey
	for _, r := range outcome.Reports {
		if r.Unit.Kind == input.Releases {
			releases = append(releases, r.Unit.ObjectKey)
		}
	}
	return outcome, charts.checkUsed(releases)
}

func (k *checkCommand) checkReleases(cmd *cobra.Command, c *cluster, checker *check.Checker, args []string) (*check.Outcome, error) {
	outcome := &check.Outcome{}
	for _, obj := range input.OfKind(checker.Cluster.Files, input.Kustomizations) {
		if obj.GetName() != "flux-system" {
			outcome.NotFollowed = append(outcome.NotFollowed, fmt.Sprintf("%s/%s (%s)", obj.GetNamespace(), obj.GetName(), kube.Text(obj.Object, "spec.path")))
		}
	}
	releases, err := c.releasesToCheck(cmd, input.OfKind(checker.Cluster.Files, input.Releases), outcome.NotFollowed, args)
	if err != nil {
		return nil, err
	}
	switch {
	case !cmd.Flags().Changed("version"):
	case k.version == "" || len(releases) > 1:
		return nil, errors.New("--version needs a version, and applies to one release only: name that release")
	case len(k.charts) > 0:
		return nil, errors.New("--version and --chart cannot be used together")
	}
	var keys []client.ObjectKey
	for _, hr := range releases {
		keys = append(keys, client.ObjectKeyFromObject(hr))
	}
	charts, err := k.chartPaths(len(releases) == 1)
	if err = cmp.Or(err, charts.checkUsed(keys)); err != nil {
		return nil, err
	}
	checker.Override = func(key client.ObjectKey) source.Override {
		return source.Override{Path: charts.override(key).Path, Version: k.version}
	}
	for _, hr := range releases {
		outcome.Reports = append(outcome.Reports, checker.Release(cmd.Context(), hr))
	}
	return outcome, nil
}

// releasesToCheck takes a named release from the input before the cluster.
func (c *cluster) releasesToCheck(cmd *cobra.Command, given []input.Object, unread, args []string) ([]input.Object, error) {
	switch {
	case len(args) > 0:
	case len(given) > 0:
		return given, nil
	case len(unread) > 0:
		return nil, fmt.Errorf("the input holds no HelmRelease, and -f does not follow Flux Kustomizations: use --checkout, or pass the path of %s", unread[0])
	default:
		return nil, errors.New("the input holds no HelmRelease: see whether its build failed. To check the output of helm template, use plan --manifest")
	}
	s, err := c.find(cmd.Context(), args[0])
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(given, func(hr input.Object) bool { return client.ObjectKeyFromObject(hr) == s.Key }); i >= 0 {
		return given[i : i+1], nil
	}
	if s.Release == nil {
		return nil, c.noSuchRelease(cmd.Context(), s.Key)
	}
	live := &kube.Object{}
	live.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(s.Release)
	live.SetGroupVersionKind(helmv2.GroupVersion.WithKind(helmv2.HelmReleaseKind))
	return []input.Object{{Object: live, Origin: "the cluster"}}, err
}

// chartPath is one --chart. Without a release, it is for the only one.
type chartPath struct{ flag, release, path string }

type chartPaths []chartPath

func (p chartPath) unused() error {
	return fmt.Errorf("--chart %q is for none of the releases: write it as RELEASE=PATH", p.flag)
}

func (p chartPath) isFor(key client.ObjectKey) bool {
	return p.release == "" || p.release == key.Name || p.release == key.String()
}

func (k *checkCommand) chartPaths(oneRelease bool) (all chartPaths, _ error) {
	for _, flag := range k.charts {
		p := chartPath{flag: flag, path: flag}
		release, path, named := strings.Cut(flag, "=")
		if named {
			p.release, p.path = release, path
		}
		if p.path == "" || p.release == "" && (named || !oneRelease) {
			return nil, p.unused()
		}
		all = append(all, p)
	}
	return all, nil
}

func (all chartPaths) override(key client.ObjectKey) (override source.Override) {
	for _, p := range all {
		if p.isFor(key) {
			override.Path = p.path
		}
	}
	return override
}

// checkUsed refuses a flag that has no effect, since the check would pass on another chart than was meant.
func (all chartPaths) checkUsed(releases []client.ObjectKey) error {
	for _, p := range all {
		if !slices.ContainsFunc(releases, p.isFor) {
			return p.unused()
		}
	}
	return nil
}
