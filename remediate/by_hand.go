package remediate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// ChangesByHand says what a retry would undo of somebody's changes to the live objects, or returns "".
func (u Upgrade) ChangesByHand(ctx context.Context, request Request, applied bool) (_ string, err error) {
	p := u.planner(request)
	if p.Target, err = p.targetOf(ctx, Standstill{}); p.Target == nil {
		return "", err
	}
	changed, err := p.changesByHand(ctx, applied)
	if unchecked := p.plan.Summary.Unchecked; len(changed) == 0 && len(unchecked) > 0 {
		return "We may not check whether a retry would undo a change by hand to " + kube.ListSome(unchecked, 3) + ".", err
	}
	if len(changed) == 0 {
		return "", err
	}
	return warnOfChanges(changed), err
}

func warnOfChanges(changed []string) string {
	return "The retry undoes what somebody has changed in " + kube.ListSome(changed, 5) +
		". If that change has mended the application, put it into the chart or its values instead."
}

// changesByHand lists the objects that are not as Helm has left them. Such a change may be all that keeps the application running.
// An attempt that is not applied may have left each object in its old form or its new one.
func (p *planner) changesByHand(ctx context.Context, applied bool) (changed []string, _ error) {
	cluster := newLookup(ctx, p.Client, p.Target.Objects)
	for _, obj := range p.Target.Objects {
		live, err := cluster.live(ctx, obj)
		var fields []string
		switch {
		case apierrors.IsForbidden(err):
			p.markUnchecked(obj.Want)
			continue
		case err != nil && !meta.IsNoMatchError(err):
			return nil, err
		case live == nil && (obj.New && !applied || kube.Expires(obj.Want)):
			continue
		case live == nil && !applied && slices.ContainsFunc(p.Hints, func(r message.Refusal) bool {
			return r.Name == obj.Want.GetName() && cmp.Or(r.Kind, obj.Want.GetKind()) == obj.Want.GetKind()
		}):
			// Whoever has deleted a refused object wants Helm to create it again.
			continue
		case live == nil:
			fields, err = []string{"deleted"}, nil
		default:
			// A field that the old form lacks shows as a change only by its manager.
			if fields, err = p.resetBy(ctx, obj, live); len(fields) > 0 && !applied && len(obj.AuthorsOf(live, fields).Others) == 0 {
				fields, err = p.resetBy(ctx, release.Object{Want: obj.Base, Base: obj.Base}, live)
			}
		}
		if err != nil {
			return nil, err
		}
		if len(fields) > 0 {
			changed = append(changed, fmt.Sprintf("%s (%s)", kube.RefTo(obj.Want), kube.ListSome(fields, 3)))
		}
	}
	slices.Sort(changed)
	return changed, nil
}

// resetBy returns the fields of a live object that Helm's update would change.
func (p *planner) resetBy(ctx context.Context, obj release.Object, live *kube.Object) ([]string, error) {
	// Others add labels and annotations, so only those that differ or are missing count.
	marks := func(other *kube.Object) []string {
		return slices.DeleteFunc([]string{"metadata.annotations", "metadata.labels"}, func(path string) bool {
			return kube.Contains(kube.Value(live, path), kube.Value(other, path))
		})
	}
	content := maps.Clone(obj.Want.Object)
	delete(content, "metadata")
	if p.Target.Method != release.Replace && kube.Contains(live.Object, content) && len(marks(obj.Want)) == 0 {
		return nil, nil
	}
	after, err := p.Target.Method.Outcome(ctx, p.Client, obj, live)
	switch {
	case kube.IsUnauthorized(err):
		p.markUnchecked(obj.Want)
		return nil, nil
	case kube.IsAnswer(err), errors.Is(err, release.ErrUnmergeable):
		return []string{"unknown fields"}, nil
	case err != nil:
		return nil, kube.Redact(live.GetKind(), err)
	}
	return append(marks(after), kube.Differences(live, after)...), nil
}
