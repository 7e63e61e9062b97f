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

	"github.com/helm-remediator/helm-remediator/internal/check"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/source"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/plans"
)

type checkCommand struct {
	commonFlags
	settings      settingsFlags
	files, charts []string
	version       string
	showRender    bool
}

func newCheckCommand(dial dialer) *cobra.Command {
	var k checkCommand
	cmd := &cobra.Command{
		Use:   "check (-f PATH | RELEASE)",
		Short: "Show what a change would do to HelmReleases, before it is merged",
		Long: `Check renders HelmReleases as helm-controller would, and dry-runs them against the cluster.
It reports what would block an upgrade, and data that an upgrade would delete. It changes nothing.

Exit codes:
  0  nothing would block an upgrade
  1  error, or a release could not be checked
  3  a release would need a repair
  4  a release could not be repaired, or would lose data`,
		Example: `  helm-remediator check -f apps/prod
  flux build kustomization apps --path apps/prod | helm-remediator check -f - -o markdown
  helm-remediator check harbor -n flux-system --version 1.15.0 --pin`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(k.files) > 0 && len(args) == 0 {
				return nil
			} else if len(args) == 0 {
				return errors.New("name a HelmRelease, or pass files with -f")
			}
			return oneRelease(cmd, args)
		},
		RunE: k.run,
	}
	k.bind(cmd, dial, formatMarkdown)
	cmd.ValidArgsFunction = k.completeReleases
	flags := cmd.Flags()
	flags.StringArrayVarP(&k.files, "filename", "f", nil, "the `path` of the objects as they will be after the merge: a file, a folder, or - for standard input")
	flags.StringArrayVar(&k.charts, "chart", nil, "take the chart from a folder or an archive, as `[RELEASE=]PATH`")
	flags.StringVar(&k.version, "version", "", "check one release with this chart `version`")
	flags.BoolVar(&k.showRender, "show-render", false, "print the rendered objects instead of the report, without Secrets' values")
	k.settings.bindPlanning(cmd)
	return cmd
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
	var unread []string
	for _, obj := range input.OfKind(objects, input.Kustomizations) {
		if obj.GetName() != "flux-system" {
			unread = append(unread, fmt.Sprintf("%s/%s (%s)", obj.GetNamespace(), obj.GetName(), kube.Text(obj.Object, "spec.path")))
		}
	}
	releases, err := c.releasesToCheck(cmd, input.OfKind(objects, input.Releases), unread, args)
	if err != nil {
		return err
	}
	overrides, err := k.overrides(cmd, releases)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", programName)
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	checker := check.Checker{Inspector: c.Inspector, Cluster: merged, Charts: &source.Finder{Cluster: merged, Scratch: scratch}, RenderAll: k.showRender}
	var view checkView
	for i, hr := range releases {
		report := checker.Check(cmd.Context(), hr, overrides[i])
		if report.Err != nil {
			report.Err = plans.Clarify(plans.IfNoMatch(report.Err, plans.ErrNoFlux))
		}
		view = append(view, report)
	}
	if k.showRender {
		return view.writeRender(cmd.OutOrStdout())
	}
	return cmp.Or(k.output.print(cmd, view.document(unread), nil, func(s *screen) { view.write(s, *k.output, unread) }), view.exit())
}

// releasesToCheck takes a named release from the input before the cluster.
func (c *cluster) releasesToCheck(cmd *cobra.Command, given []input.Object, unread, args []string) ([]input.Object, error) {
	switch {
	case len(args) > 0:
	case len(given) > 0:
		return given, nil
	case len(unread) > 0:
		return nil, fmt.Errorf("the input holds no HelmRelease, and Flux Kustomizations are not followed: pass the path of %s", unread[0])
	default:
		return nil, errors.New("the input holds no HelmRelease: see whether its build failed. To check the output of helm template, use plan --manifest")
	}
	s, err := c.find(cmd.Context(), args[0])
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(given, func(hr input.Object) bool { return hr.GetNamespace() == s.Key.Namespace && hr.GetName() == s.Key.Name }); i >= 0 {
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

// overrides refuses a flag that would have no effect, since the check would pass on another chart than was meant.
func (k *checkCommand) overrides(cmd *cobra.Command, releases []input.Object) ([]source.Override, error) {
	overrides := make([]source.Override, len(releases))
	switch {
	case !cmd.Flags().Changed("version"):
	case k.version == "" || len(releases) > 1:
		return nil, errors.New("--version needs a version, and applies to one release only: name that release")
	case len(k.charts) > 0:
		return nil, errors.New("--version and --chart cannot be used together")
	}
	overrides[0].Version = k.version
	for _, chart := range k.charts {
		name, path, named := strings.Cut(chart, "=")
		if !named {
			path = chart
		}
		used := false
		for i, hr := range releases {
			if !named && len(releases) == 1 || named && (name == hr.GetName() || name == hr.GetNamespace()+"/"+hr.GetName()) {
				overrides[i].Path, used = path, true
			}
		}
		if !used || path == "" {
			return nil, fmt.Errorf("--chart %q is for none of the releases: write it as RELEASE=PATH", chart)
		}
	}
	return overrides, nil
}
