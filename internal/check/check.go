// Package check tells what a merge would do to HelmReleases. It writes nothing.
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
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/render"
	"github.com/helm-remediator/helm-remediator/internal/check/source"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Checker checks one release after another.
type Checker struct {
	Inspector *inspect.Inspector
	Cluster   *input.Merged
	Charts    *source.Finder
	// RenderAll renders even a release that Flux would leave as it is.
	RenderAll bool

	// capabilities are cached by the cluster's address.
	capabilities map[string]render.Capabilities
}

// Report is what the merge would do to one release. No field contains a Secret's value.
type Report struct {
	Key client.ObjectKey
	// Err says why the release could not be checked.
	Err error
	// Unchanged is set if Flux would make no upgrade, and New if the cluster has no such HelmRelease.
	Unchanged, New bool
	// Chart is the name and version of the chart that was rendered. Objects are set only with RenderAll.
	Chart   string
	Objects []*kube.Object
	Plan    remediate.Plan
	// Start says whether the plan would start by itself.
	Start policy.Verdict
}

// Check renders one HelmRelease, from the input or from the cluster, and dry-runs its upgrade.
func (c *Checker) Check(ctx context.Context, proposed input.Object, override source.Override) *Report {
	r := &Report{Key: client.ObjectKeyFromObject(proposed)}
	c.Cluster.Encrypted = nil
	secrets := &mask.Mask{}
	r.Err = secrets.Error(c.check(ctx, r, secrets, proposed, override))
	slices.Sort(c.Cluster.Encrypted)
	for _, name := range slices.Compact(c.Cluster.Encrypted) {
		r.Plan.Notes = append(r.Plan.Notes, name+" is encrypted or hidden in the input, so the cluster's was used instead. A change to it is not checked.")
	}
	return r
}

func (c *Checker) check(ctx context.Context, r *Report, secrets *mask.Mask, proposed input.Object, override source.Override) error {
	hr, live, err := c.afterMerge(ctx, secrets, proposed)
	if err != nil {
		return err
	}
	r.New = live == nil
	values, err := chartutil.ChartValuesFromReferences(ctx, logr.Discard(), c.Cluster, hr.Namespace, hr.GetValues(), hr.Spec.ValuesFrom...)
	if failed, ok := errors.AsType[*chartutil.ErrValuesReference](err); ok && failed.Kind == "Secret" {
		// A parser's error may quote any part of the Secret.
		failed.Err = nil
	}
	if err != nil {
		return err
	}
	chart, err := c.Charts.Find(ctx, hr, override)
	if err != nil {
		return err
	}
	r.Unchanged = live != nil && chart.Deployed && flux.SkipsUpgrade(live, hr.Spec, values) && !c.RenderAll
	if r.Unchanged {
		r.Plan.Notes = policy.AnnotationFaults(hr)
		return nil
	}
	fetched, err := chart.Fetch()
	if err != nil {
		return err
	}
	r.Chart = fetched.Name() + " " + source.WithBuild(fetched.Metadata.Version, chart.Build)
	site, err := c.Inspector.Site(ctx, hr)
	if err != nil {
		return err
	}
	if gates, err := site.Gates(ctx); err != nil {
		return err
	} else if gates.OmitsDigest {
		chart.Build, r.Chart = "", fetched.Name()+" "+fetched.Metadata.Version
	}
	site.Secrets = secrets
	history, stored, err := c.learnValues(ctx, site, hr, live)
	if err != nil {
		return err
	}
	job := render.Job{Release: hr, Ref: flux.Release(hr), Chart: chart, Values: values}
	uninstalls := flux.Reinstalls(hr, fetched.Name())
	if uninstalls == nil {
		if history, err = history.For(ctx, site.Client, job.Ref); err != nil {
			return err
		}
		if job.Past, err = history.Past(); err != nil {
			return err
		}
	}
	if job.Cluster, err = c.clusterOf(site); err != nil {
		return err
	}
	rendered, err := job.Run()
	if err != nil {
		return fmt.Errorf("rendering %s: %s", r.Chart, kube.Shorten(secrets.Text(err.Error()), 1500))
	}
	flux.SpareNames(secrets, rendered.Objects)
	if c.RenderAll {
		r.Objects = maskedCopies(secrets, rendered.Objects)
	}
	// The mask knows what this render has looked up. A plan also shows live objects, which hold what earlier renders looked up.
	if err := flux.LearnRendered(ctx, secrets, site.Client, hr, slices.Insert(stored, 0, release.Render{Objects: rendered.Objects})); err != nil {
		return fmt.Errorf("reading the Secrets that the chart looks up: %w", err)
	}

	// Encoding cannot fail, because the value was decoded from JSON.
	inputs, _ := json.Marshal(rendered.Values)
	for _, file := range fetched.Templates {
		inputs = append(inputs, file.Data...)
	}
	proposal := remediate.Proposal{
		Objects: rendered.Objects, Definitions: rendered.Definitions, Replace: job.Policy() == helmv2.CreateReplace, Uninstalls: uninstalls,
		DisableTakeOwnership: hr.GetUpgrade().DisableTakeOwnership, HasDependencies: r.New || len(hr.Spec.DependsOn) > 0, History: history,
	}
	if install := hr.GetInstall(); job.Past.Latest == 0 {
		proposal.DisableTakeOwnership, proposal.InstallsServerSide = install.DisableTakeOwnership, new(ptr.Deref(install.ServerSideApply, true))
	}
	plan, err := site.Foresee(ctx, proposal, string(inputs))
	if err != nil {
		return err
	}
	r.Plan = *plan
	r.Plan.Notes = append(r.Plan.Notes, policy.AnnotationFaults(hr)...)
	for i := range r.Plan.Pins {
		nameValues(job, rendered, &r.Plan.Pins[i], secrets)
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
