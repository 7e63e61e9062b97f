// Package leftover implements the remedy drop-field.
package leftover

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Remedy removes from a live object the fields that Helm's merge leaves there, and that conflict with the chart's object.
var Remedy = &remedy.Remedy{Name: v1alpha1.DropField, Examine: examine, Explain: explain, Plan: plan, Steps: steps}

// maxLeftovers bounds the dry runs for one object.
const maxLeftovers = 40

func explain(message.Refusal) remedy.Explanation {
	return remedy.Explanation{
		Does: "If the chart renders only one of the fields, the other is left on the live object, where Helm's merge does not remove it. " +
			"One patch takes it off, and nothing is deleted.",
		Cause: "If the chart renders both, correct its values.",
	}
}

func examine(ctx context.Context, d *remedy.Draft, r remedy.Refused) (*remedy.Blocker, error) {
	b := d.Table.NewBlocker(r.Live)
	if b.HoldsData() || d.Target.Method == release.Replace || len(r.Paths) == 0 {
		return nil, nil
	}
	row := ptr.Deref(b.Row, remedy.Kind{})
	t := trial{Handling: row.Handling, client: d.Client, live: r.Live}
	wanted, err := t.Probe(ctx, d.Client, r.Want, r.Live)
	if err != nil {
		return nil, unlessAnswered(err)
	}
	chart, leftovers := wanted, leftoversOf(r.Live, wanted)
	if len(leftovers) > maxLeftovers {
		return nil, nil
	}
	wanted, leftovers, err = t.blame(ctx, wanted, leftovers, r.Paths)
	if len(leftovers) == 0 {
		return nil, err
	}
	var partners []path
	b.Target, partners, err = t.mend(ctx, wanted, leftovers)
	if b.Target == nil {
		return nil, err
	}
	for _, s := range leftovers {
		for _, at := range slices.Concat([]path{s.path}, s.successors(r.Live, wanted), partners) {
			if !slices.Contains(b.Fields, at.dotted()) {
				b.Fields = append(b.Fields, at.dotted())
			}
		}
	}
	b.Shown, b.Cause = shown(r.Live, wanted, leftovers, partners, row.Private || row.HideValues), whoSet(r.Live, leftovers)
	if mayStallRollout(b, r.Base, chart) {
		b.Advice = stalledRolloutAdvice
	}
	return b, nil
}

func unlessAnswered(err error) error {
	if kube.IsAnswer(err) && !apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

// trial asks the server which of a live object's fields the chart's object could not have.
type trial struct {
	replace.Handling
	client client.Client
	live   *kube.Object
}

// blame finds the leftovers that cause the refusal.
// It returns the chart's object with every leftover that the server accepts there, and the leftovers that the server refuses at the same
// paths as it refused the update. It returns nothing unless those account for all of the refused paths.
func (t trial) blame(ctx context.Context, wanted *kube.Object, leftovers []leftover, refused []string) (*kube.Object, []leftover, error) {
	answers := map[string][]string{}
	// This takes several rounds, since one leftover may be valid only together with another, as a mount is with its volume.
	for before := -1; before != len(leftovers); {
		before = len(leftovers)
		var rest []leftover
		for _, s := range leftovers {
			with := s.addTo(wanted)
			switch _, err := t.Probe(ctx, t.client, with, t.live); {
			case err == nil:
				wanted = with
			case unlessAnswered(err) != nil:
				return nil, nil, err
			default:
				rest, answers[s.name] = append(rest, s), placesOf(kube.NamedPaths(err))
			}
		}
		leftovers = rest
	}
	places := placesOf(refused)
	// Leftovers that are refused at other paths do not count, since Helm removes them by itself.
	leftovers = slices.DeleteFunc(leftovers, func(s leftover) bool {
		return !slices.ContainsFunc(answers[s.name], func(place string) bool { return slices.Contains(places, place) })
	})
	for _, place := range places {
		if !slices.ContainsFunc(leftovers, func(s leftover) bool { return slices.Contains(answers[s.name], place) }) {
			return nil, nil, nil
		}
	}
	for i, s := range leftovers {
		// Only a part of a leftover may be in the way, such as one of two resource limits.
		for _, part := range s.parts() {
			if _, err := t.Probe(ctx, t.client, part.removeFromWanted(s.addTo(wanted)), t.live); err == nil {
				wanted, leftovers[i] = part.removeFromWanted(s.addTo(wanted)), part
				break
			}
		}
	}
	return wanted, leftovers, nil
}

var index = regexp.MustCompile(`\[[^]]*\]`)

// placesOf returns paths without their list indices, which depend on the order of a merge.
func placesOf(paths []string) (places []string) {
	for _, path := range paths {
		places = append(places, strings.ToLower(index.ReplaceAllString(path, "")))
	}
	return places
}

// mend returns the live object without the leftovers. It also returns the partners, which are the paths that it had to take from the chart
// besides the leftovers' successors. A leftover is removed only together with adding what excludes it. Otherwise a pod could start with
// neither, or a load balancer could be left without its source ranges.
func (t trial) mend(ctx context.Context, wanted *kube.Object, leftovers []leftover) (mended *kube.Object, partners []path, err error) {
	accepts := func(obj *kube.Object) bool {
		refusal := t.client.Patch(ctx, obj.DeepCopy(), client.MergeFrom(t.live), client.DryRunAll)
		err = cmp.Or(err, unlessAnswered(refusal))
		return refusal == nil
	}
	mended = t.live
	for _, s := range leftovers {
		mended = taken(mended, wanted, append(s.successors(t.live, wanted), s.path)...)
	}
	for _, s := range leftovers {
		if accepts(mended) && !accepts(s.addTo(mended)) {
			continue
		}
		near := s.neighbours(mended, wanted)
		near = near[:min(len(near), maxLeftovers)]
		if i := slices.IndexFunc(near, func(at path) bool {
			with := taken(mended, wanted, at)
			return accepts(with) && !accepts(s.addTo(with))
		}); i >= 0 {
			mended, partners = taken(mended, wanted, near[i]), append(partners, near[i])
		}
	}
	if !accepts(mended) || slices.ContainsFunc(leftovers, func(s leftover) bool { return accepts(s.addTo(mended)) }) || err != nil {
		return nil, nil, err
	}
	return mended, partners, nil
}

func plan(_ context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	p := patch{Ref: b.Ref, Fields: b.Fields, Before: only(b.Live, b.Fields), After: only(b.Target, b.Fields)}
	for _, change := range b.Shown {
		p.Changed = append(p.Changed, change.Field)
	}
	remedy.Add(d, b, p)
	d.Need(b.Needs("get", "patch"))
	if !b.Is(kube.Jobs) && !kube.Same(b.Live, b.Target, "spec.template") && kube.Value(b.Live, "spec.template.spec.containers") != nil {
		return "One patch, in place. Its pods are replaced as in any rollout, and have only this change until Helm's retry.", nil
	}
	return "One patch, in place.", nil
}

func only(obj *kube.Object, paths []string) *kube.Object {
	part := &kube.Object{}
	part.SetGroupVersionKind(obj.GroupVersionKind())
	kube.Take(part, obj, paths...)
	return part
}
