// Package check tells what a merge would do to Kustomizations and HelmReleases. It writes nothing.
package check

import (
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/render"
	"github.com/helm-remediator/helm-remediator/internal/check/source"
	"github.com/helm-remediator/helm-remediator/internal/check/tree"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Checker checks either the releases of some files, or a whole commit.
type Checker struct {
	Inspector *inspect.Inspector
	Cluster   *input.Merged
	Charts    *source.Finder
	// Override returns what the command line says about a release's chart.
	Override func(client.ObjectKey) source.Override
	// RenderAll renders even a unit that Flux would leave as it is.
	RenderAll bool

	// capabilities are cached by the cluster's address.
	capabilities map[string]render.Capabilities
	// prepared caches a unit's work by all that it depends on.
	prepared map[workKey]*work
	// built caches what each Kustomization makes of the input's files.
	built map[client.ObjectKey]map[input.ID]*kube.Object
}

// Report is what the merge would do to one unit. No field contains a Secret's value.
type Report struct {
	Unit input.ID
	// Err says why the unit could not be checked.
	Err error
	// Unchanged is set if Flux would do nothing, New if the cluster has no such unit, and Removed if Flux would delete it.
	Unchanged, New, Removed bool
	// Chart is the name and version of the chart that was rendered. Objects are set only with RenderAll.
	Chart   string
	Objects []*kube.Object
	// Pruned names the objects that a Kustomization would delete.
	Pruned []string
	Plan   remediate.Plan
	// Start says whether the plan would start by itself.
	Start policy.Verdict
}

// work is a unit's task, worked out as far as that is possible without knowing what the other units do.
type work struct {
	Report
	tree.Effects
	secrets *mask.Mask
	// concerned is set if the commit reaches the unit at all.
	concerned bool
	// objects are all that the unit applies, if it changes anything, and added are those of them that are new.
	objects, added []*kube.Object
	// brings are the namespaces and the kinds that the unit creates or redefines.
	brings []input.ID
	// chartName is the name of a release's chart.
	chartName string
	// installed is the Helm release that a removal uninstalls.
	installed release.Ref
	// judge completes a copy of the report. The pass is nil if only files are checked.
	judge func(context.Context, *pass, *Report) error
}

// workKey holds a unit's inputs. Files is the folder of a source, or a chart that has been fetched.
type workKey struct {
	task     tree.Task
	settings string
	files    any
}

// once returns the work that has been prepared from the same inputs, or else completes the given one.
func (c *Checker) once(key workKey, w *work, complete func() error) *work {
	if c.prepared == nil {
		c.prepared = map[workKey]*work{}
	}
	if c.prepared[key] == nil {
		c.prepared[key] = w.failIf(complete())
	}
	return c.prepared[key]
}

func (w *work) failIf(err error) *work {
	if err != nil {
		w.Err, w.concerned, w.judge = w.secrets.Error(err), true, nil
	}
	return w
}

// report judges the work.
func (w *work) report(ctx context.Context, p *pass) *Report {
	r := w.Report
	r.Plan.Notes = slices.Clone(r.Plan.Notes)
	if w.judge != nil {
		r.Err = w.secrets.Error(w.judge(ctx, p, &r))
	}
	return &r
}

// Release checks one HelmRelease, from the input or from the cluster.
func (c *Checker) Release(ctx context.Context, proposed input.Object) *Report {
	read := []input.ID{input.IDOf(proposed.Object)}
	c.Cluster.Encrypted, c.Cluster.OnRead = nil, func(id input.ID) { read = append(read, id) }
	w := &work{Report: Report{Unit: read[0]}, secrets: &mask.Mask{}}
	hr, live, err := c.afterMerge(ctx, w.secrets, proposed)
	if w.failIf(err).Err == nil {
		w = c.prepareRelease(ctx, w, releaseInputs{next: hr, live: live, values: c.Cluster, charts: c.Charts})
	}
	r := w.report(ctx, nil)
	if err := c.checkApplied(ctx, w.secrets, slices.Clone(read)); err != nil {
		r = &Report{Unit: r.Unit, New: r.New, Objects: r.Objects, Err: w.secrets.Error(err)}
	}
	slices.Sort(c.Cluster.Encrypted)
	for _, name := range slices.Compact(c.Cluster.Encrypted) {
		r.Plan.Notes = append(r.Plan.Notes, name+" is encrypted or hidden in the input, so the cluster's was used instead. A change to it is not checked.")
	}
	return r
}
