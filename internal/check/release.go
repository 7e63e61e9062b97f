package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/chartutil"
	"github.com/go-logr/logr"
	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/render"
	"github.com/helm-remediator/helm-remediator/internal/check/source"
	"github.com/helm-remediator/helm-remediator/internal/check/tree"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// releaseInputs say where helm-controller would find what it renders a release from.
type releaseInputs struct {
	// live is nil for a new release.
	next, live *helmv2.HelmRelease
	values     *input.Merged
	charts     *source.Finder
	// deployed is set if the charts are those that the cluster has now.
	deployed bool
	// inCommit is set if a whole commit is checked. An upgrade that has failed or waits already is then left out.
	inCommit bool
}

func (in releaseInputs) chartError(err error) error {
	if in.deployed {
		return deployedError{err}
	}
	return err
}

// upgrade is a release that has been rendered.
type upgrade struct {
	job      render.Job
	rendered *render.Result
	site     *inspect.Site
	proposal remediate.Proposal
	// inputs is the text that the render was made from.
	inputs string
}

// prepareRelease renders a release, unless Flux would leave it as it is.
func (c *Checker) prepareRelease(ctx context.Context, w *work, in releaseInputs) *work {
	hr := in.next
	w.concerned, w.New, w.Plan.Notes = true, in.live == nil, policy.AnnotationFaults(hr)
	values, err := chartutil.ChartValuesFromReferences(ctx, logr.Discard(), in.values, hr.Namespace, hr.GetValues(), hr.Spec.ValuesFrom...)
	if failed, ok := errors.AsType[*chartutil.ErrValuesReference](err); ok && failed.Kind == "Secret" {
		// A parser's error may quote any part of the Secret.
		failed.Err = nil
	}
	if err != nil {
		return w.failIf(err)
	}
	chart, err := in.charts.Find(ctx, hr, c.Override(w.Unit.ObjectKey))
	if err != nil {
		return w.failIf(in.chartError(err))
	}
	if w.Unchanged = !w.New && chart.Deployed && flux.SkipsUpgrade(in.live, hr.Spec, values) && !c.RenderAll; w.Unchanged {
		if policy.AsksForMoves(hr) {
			w.judge = func(ctx context.Context, _ *pass, r *Report) error { return c.judgeMoves(ctx, hr, r) }
		}
		return w
	}
	fetched, err := chart.Fetch()
	if err != nil {
		return w.failIf(in.chartError(err))
	}
	version := source.WithBuild(fetched.Metadata.Version, chart.Build)
	if w.Unchanged = in.inCommit && !c.RenderAll && repeatsAttempt(in, version, values); w.Unchanged {
		w.Plan.Notes = append(w.Plan.Notes, notReadyNote)
		return w
	}
	w.chartName, w.Chart, w.Recipe = fetched.Name(), fetched.Name()+" "+version, "the chart "+fetched.Name()
	key := workKey{tree.Task{Unit: w.Unit}, kube.JSON([]any{hr.Annotations, hr.Spec, values, version}), fetched}
	return c.once(key, w, func() error {
		u := &upgrade{job: render.Job{Release: hr, Ref: flux.Release(hr), Chart: chart, Values: values}}
		if err := c.render(ctx, w, u, in); err != nil {
			return err
		}
		w.judge = func(ctx context.Context, p *pass, r *Report) error { return c.judgeUpgrade(ctx, p, w, u, r) }
		if !in.inCommit {
			return nil
		}
		if hr.Spec.Suspend && !flux.IsHeld(hr) {
			w.Plan.Notes = append(w.Plan.Notes, suspendedNote)
		}
		return c.traceUpgrade(ctx, w, u)
	})
}

const (
	notReadyNote  = "It is suspended or not Ready, and this commit does not change it. What earlier commits have left waiting is not checked."
	suspendedNote = "It is suspended, and is checked as if it were resumed."
)

// repeatsAttempt reports whether Flux has already tried the same chart and values, under the same annotations.
func repeatsAttempt(in releaseInputs, version string, values map[string]any) bool {
	return in.live != nil && (in.live.Spec.Suspend || !flux.IsReady(in.live)) && version == in.live.Status.LastAttemptedRevision &&
		chartutil.VerifyValues(digest.Digest(in.live.Status.LastAttemptedConfigDigest), values) &&
		equality.Semantic.DeepEqual([]any{in.next.Spec, in.next.Annotations}, []any{in.live.Spec, in.live.Annotations})
}

func (c *Checker) render(ctx context.Context, w *work, u *upgrade, in releaseInputs) error {
	hr, job := in.next, &u.job
	fetched, err := job.Chart.Fetch()
	if err != nil {
		return err
	}
	if u.site, err = c.Inspector.Site(ctx, hr); err != nil {
		return err
	}
	gates, err := u.site.Gates(ctx)
	if err != nil {
		return err
	}
	if gates.OmitsDigest && job.Chart.BuildIsDigest {
		job.Chart.Build, w.Chart = "", fetched.Name()+" "+fetched.Metadata.Version
	}
	job.Renderer, u.site.Secrets = gates.Renderer, w.secrets
	history, stored, err := c.learnValues(ctx, u.site, in)
	if err != nil {
		return err
	}
	uninstalls := flux.Reinstalls(hr, fetched.Name())
	if uninstalls == nil {
		if history, err = history.For(ctx, u.site.Client, job.Ref); err != nil {
			return err
		}
		if job.Past, err = history.Past(); err != nil {
			return err
		}
		job.Chart.Recall(history.Chart)
	}
	if job.Cluster, err = c.clusterOf(u.site); err != nil {
		return err
	}
	rendered, err := job.Run()
	if err != nil {
		return fmt.Errorf("rendering %s: %s", w.Chart, kube.Shorten(w.secrets.Text(err.Error()), 1500))
	}
	all := slices.Concat(rendered.Objects, rendered.Hooks)
	flux.SpareNames(w.secrets, all)
	if c.RenderAll {
		w.Objects = maskedCopies(w.secrets, rendered.Objects)
	}
	// The mask knows what this render has looked up. A plan also shows live objects, which hold what earlier renders looked up.
	if err := flux.LearnRendered(ctx, w.secrets, flux.LiveSecrets{Reader: u.site.Client}, hr, slices.Insert(stored, 0, release.Render{Objects: all})); err != nil {
		return fmt.Errorf("reading the Secrets that the chart looks up: %w", err)
	}

	// Encoding cannot fail, because the value was decoded from JSON.
	inputs, _ := json.Marshal(rendered.Values)
	for _, file := range fetched.Templates {
		inputs = append(inputs, file.Data...)
	}
	u.rendered, u.inputs, u.proposal = rendered, string(inputs), remediate.Proposal{
		Objects: rendered.Objects, Hooks: rendered.Hooks, Record: rendered.Record, Uninstalls: uninstalls, History: history,
		Definitions: rendered.Definitions, Replace: job.Policy() == helmv2.CreateReplace,
		DisableTakeOwnership: hr.GetUpgrade().DisableTakeOwnership, HasDependencies: w.New || len(hr.Spec.DependsOn) > 0,
	}
	if install := hr.GetInstall(); job.Past.Latest == 0 {
		u.proposal.DisableTakeOwnership, u.proposal.InstallsServerSide = install.DisableTakeOwnership, new(ptr.Deref(install.ServerSideApply, true))
	}
	return nil
}

func (c *Checker) judgeUpgrade(ctx context.Context, p *pass, w *work, u *upgrade, r *Report) error {
	hr, proposal := u.job.Release, u.proposal
	if p != nil {
		arrives := p.arrivalsFor(w, retriesForEver(hr, u.job.Past.Latest == 0))
		proposal.Brings, proposal.BringsNamespace = arrives.Definition, arrives.Namespace
	}
	plan, err := u.site.Foresee(ctx, proposal, u.inputs)
	if err != nil {
		return err
	}
	plan.Notes = append(plan.Notes, r.Plan.Notes...)
	r.Plan = *plan
	for i := range r.Plan.Pins {
		nameValues(u.job, u.rendered, &r.Plan.Pins[i], w.secrets)
	}
	if r.New {
		// The ID depends on a UID that the HelmRelease has not got yet.
		r.Plan.Summary.PlanID = ""
	}
	if len(plan.Summary.Blockers) == 0 {
		return nil
	}
	subject, err := c.Inspector.Subject(ctx, hr)
	r.Start = subject.WouldStart(plan.Summary, time.Now())
	return err
}

// retriesForEver reports whether a release outlasts the wait for something that another unit brings.
func retriesForEver(hr *helmv2.HelmRelease, installs bool) bool {
	if installs {
		return hr.GetInstall().GetRetry(false) != nil || hr.GetInstall().GetRemediation().GetRetries() < 0
	}
	return hr.GetUpgrade().GetRetry(false) != nil || hr.GetUpgrade().GetRemediation().GetRetries() < 0
}

func (c *Checker) clusterOf(site *inspect.Site) (cluster *render.Cluster, err error) {
	capabilities, known := c.capabilities[site.Config.Host]
	if !known {
		if capabilities, err = render.Discover(site.Config); err != nil {
			return nil, err
		}
		if c.capabilities == nil {
			c.capabilities = map[string]render.Capabilities{}
		}
		c.capabilities[site.Config.Host] = capabilities
	}
	lookups, err := dynamic.NewForConfig(site.Config)
	return &render.Cluster{Capabilities: capabilities, Mapper: site.Client.RESTMapper(), Client: lookups, Secrets: site.Secrets}, err
}
