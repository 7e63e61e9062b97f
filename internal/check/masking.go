package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/helm-remediator/helm-remediator/internal/check/build"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/tree"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// learnValues teaches the site's mask the values that Secrets supply after the merge, and have supplied before it.
// It returns Helm's storage, and the renders in it.
func (c *Checker) learnValues(ctx context.Context, site *inspect.Site, in releaseInputs) (*release.History, []release.Render, error) {
	next, live := in.next, in.live
	values := flux.LearnValues(ctx, site.Secrets, in.values, next)
	if live != nil {
		values = flux.LearnValues(ctx, site.Secrets, c.Inspector.Client, live)
	}
	history, err := release.ReadHistory(ctx, site.Client, flux.Release(cmp.Or(live, next)))
	if err != nil {
		return nil, nil, err
	}
	stored, err := history.Renders()
	values.LearnStored(site.Secrets, stored)
	return history, stored, err
}

// secretsOf returns a new mask for a unit. It knows the Secrets of all units that may have put a value into this one's
// spec, its ConfigMaps or its source.
func (p *pass) secretsOf(ctx context.Context, unit input.ID) *mask.Mask {
	m, seen := &mask.Mask{}, map[input.ID]bool{unit: true}
	for queue := []input.ID{unit}; len(queue) > 0; queue = queue[1:] {
		for _, writer := range p.feedersOf(ctx, queue[0]) {
			if seen[writer] {
				continue
			}
			seen[writer], queue = true, append(queue, writer)
			if w := p.works[tree.Task{Unit: writer}]; w != nil && w.objects != nil {
				m.Merge(w.secrets)
				continue
			}
			if p.masks[writer] == nil {
				p.masks[writer] = &mask.Mask{}
				p.learnSettings(ctx, p.masks[writer], writer)
			}
			m.Merge(p.masks[writer])
		}
	}
	return m
}

// feedersOf returns the units that write a unit, its ConfigMaps or its source, before the commit or after it.
func (p *pass) feedersOf(ctx context.Context, unit input.ID) (all []input.ID) {
	obj := p.lastOf(unit)
	inputs := append(input.SettingsOf(obj), unit)
	if source, named := input.SourceOf(obj); named {
		inputs = append(inputs, source)
	}
	for _, id := range inputs {
		if id.Kind.Kind == "Secret" {
			continue
		}
		all = append(all, p.walk.Writers(id)...)
		// An object that cannot be read puts nothing into the output either.
		if live, _ := p.now.Find(ctx, id); live != nil {
			if writer, labelled := input.LabelledWriter(live); labelled {
				all = append(all, writer)
			}
		}
	}
	return all
}

// learnSettings teaches a mask the values that Secrets give a unit, before the commit and after it.
func (p *pass) learnSettings(ctx context.Context, m *mask.Mask, unit input.ID) {
	for _, view := range []*input.Merged{p.now, p.next} {
		if hr := (&helmv2.HelmRelease{}); unit.Kind == input.Releases && view.Get(ctx, unit.ObjectKey, hr) == nil {
			flux.LearnValues(ctx, m, view, hr)
		} else if k, _ := kustomizationIn(ctx, view, unit); k != nil {
			_, err := build.Variables(ctx, view, k, m)
			m.Blind = m.Blind || apierrors.IsForbidden(err)
		}
	}
}

func maskedCopies(m *mask.Mask, objects []*kube.Object) (copies []*kube.Object) {
	for _, obj := range objects {
		copies = append(copies, &kube.Object{Object: m.Object(obj.Object)})
	}
	return copies
}

// unmasked fills the hidden values of a HelmRelease that --show-render has printed with the cluster's values, and reports
// whether there were any. It adds them to the mask, since they come from Secrets.
func unmasked(m *mask.Mask, proposed *kube.Object, live *helmv2.HelmRelease) (*kube.Object, bool, error) {
	applied, err := runtime.DefaultUnstructuredConverter.ToUnstructured(live)
	if err != nil {
		return nil, false, err
	}
	var had bool
	var fill func(path string, given, applied any) any
	fill = func(path string, given, applied any) any {
		switch typed := given.(type) {
		case map[string]any:
			fields, _ := applied.(map[string]any)
			for key := range typed {
				typed[key] = fill(path+"."+key, typed[key], fields[key])
			}
		case []any:
			items, _ := applied.([]any)
			items = slices.Concat(items, make([]any, len(typed)))
			for i := range typed {
				typed[i] = fill(path, typed[i], items[i])
			}
		case string:
			if !strings.Contains(typed, mask.Hidden) {
				break
			}
			had = true
			if applied == nil {
				err = fmt.Errorf("the HelmRelease's %s is hidden in the input, and the cluster has no value to use in its place", path)
			}
			for _, text := range mask.Leaves(applied) {
				m.Add(text)
			}
			return applied
		}
		return given
	}
	filled := proposed.DeepCopy()
	fill("spec", filled.Object["spec"], applied["spec"])
	return filled, had, err
}
