package remediate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Standstill is what a remedy could do for an attempt of which the API server refuses nothing. Package cause finds it.
type Standstill struct {
	// Revision is the attempt that was looked at.
	Revision int
	// Underway is set if Helm still waits for that attempt's objects.
	Underway bool
	// Applied is set if the attempt has ended in its wait, and Flux has left its objects in place.
	Applied bool
	// Pods are the pods that their StatefulSets wait for in vain, each set's lowest first.
	Pods []client.ObjectKey
	// Others are the causes that deleting the pods does not remove. They may follow from the pods, as an application's from its database.
	Others []string
	// Passed says that the failure's cause is over, if Flux has given up.
	Passed string
	// Inputs identifies the attempt's chart and values.
	Inputs string
}

// Remedy returns the remedy for the standstill, or "".
func (s Standstill) Remedy() v1alpha1.Remedy {
	switch {
	case len(s.Pods) > 0:
		return v1alpha1.DeleteStuckPod
	case s.Passed != "":
		return v1alpha1.RetryRelease
	}
	return ""
}

// ErrUnseen says that a standstill could be neither shown nor ruled out.
var ErrUnseen = errors.New("the cause of the failure cannot be checked")

// planStandstill returns nil unless a remedy applies that the administrator permits.
func (u Upgrade) planStandstill(ctx context.Context, request Request) (*Plan, error) {
	p := u.planner(request, nil)
	if u.Survey == nil || !p.Permits(v1alpha1.DeleteStuckPod) && !p.Permits(v1alpha1.RetryRelease) {
		return nil, nil
	}
	found, err := u.Survey(ctx, request)
	if err != nil || found.Remedy() == "" || !p.Permits(found.Remedy()) {
		return nil, err
	}
	if p.Target, err = p.targetOf(ctx, found); p.Target == nil || p.Target.Attempt.Revision != found.Revision {
		return nil, err
	}
	p.plan.Revision, p.plan.Summary.Underway = p.Target.Latest, found.Underway
	if !found.Underway {
		// Consent to another remedy does not cover a failure that has not shown its blocker.
		if others, _, err := p.detect(ctx); len(others) > 0 || err != nil {
			return nil, err
		}
	}
	blockers, err := p.locateStandstill(ctx, found)
	if len(blockers) == 0 {
		return nil, err
	}
	if cure := request.Uninstall.AfterUpgrade; cure != "" && found.Remedy() == v1alpha1.RetryRelease {
		p.problem("If the retry failed, Flux would uninstall the release: %s", cure)
		// That says all that the check for an uninstall's data would.
		p.request.Uninstall = Uninstall{}
	}
	for _, other := range found.Others {
		p.plan.Summary.Warnings = appendCapped(p.plan.Summary.Warnings, other+" The upgrade may still fail for that.")
	}
	if !found.Underway {
		if err := p.noteChangesByHand(ctx, found.Applied); err != nil {
			return nil, err
		}
	}
	return p.planAll(ctx, blockers)
}

// targetOf returns nil if Helm's storage does not show what the attempt wants, since its losses are not known then.
func (p *planner) targetOf(ctx context.Context, found Standstill) (*release.Target, error) {
	history, err := p.readHistory(ctx)
	var target *release.Target
	switch {
	case err != nil:
	case !found.Underway:
		target, err = p.failedTarget(history)
	// A plan that runs its steps keeps the moves of claims from following Helm.
	case len(p.Offered.Moves) == 0:
		target, err = history.Underway()
	}
	if isUnusable(err) {
		return nil, nil
	}
	return target, err
}

// locateStandstill returns no blocker unless every pod may be deleted.
func (p *planner) locateStandstill(ctx context.Context, found Standstill) (blockers []*remedy.Blocker, _ error) {
	objects := found.Pods
	if len(objects) == 0 {
		objects = []client.ObjectKey{{Namespace: p.Owner.Namespace, Name: p.Owner.Name}}
	}
	for _, key := range objects {
		b, err := p.locate(ctx, found.Remedy(), key)
		if b == nil {
			return nil, err
		}
		blockers = append(blockers, b)
	}
	if found.Remedy() == v1alpha1.RetryRelease {
		blockers[0].Cause, blockers[0].Costs = found.Passed, []string{found.Inputs}
	}
	return blockers, nil
}

// noteChangesByHand has the plan need an approval if a live object is not as Helm has left it. The retry would undo
// that change, which may be all that keeps the application running. An attempt that is not applied may have left either form.
func (p *planner) noteChangesByHand(ctx context.Context, applied bool) error {
	cluster := newLookup(ctx, p.Client, p.Owner, p.Target.Objects)
	var changed []string
	for _, obj := range p.Target.Objects {
		live, err := cluster.live(ctx, obj)
		if apierrors.IsForbidden(err) {
			p.markUnchecked(obj.Want)
			continue
		}
		if err != nil && !meta.IsNoMatchError(err) {
			return err
		}
		untouched := obj.New && !applied
		if live != nil {
			if untouched, err = p.isApplied(ctx, obj, live); !untouched && !applied && err == nil {
				untouched, err = p.isApplied(ctx, release.Object{Want: obj.Base, Base: obj.Base}, live)
			}
			if err != nil {
				return err
			}
		}
		if !untouched {
			changed = append(changed, kube.RefTo(obj.Want).String())
		}
	}
	if len(changed) > 0 {
		slices.Sort(changed)
		summary := &p.plan.Summary
		summary.Drift, p.identities = true, append(p.identities, fmt.Sprint("undoes ", changed))
		summary.Warnings = append(summary.Warnings, "The retry would undo what somebody has changed in the cluster, in "+
			kube.ListSome(changed, 5)+". If that change has mended the application, put it into the chart or its values instead.")
	}
	return nil
}

// isApplied reports whether Helm's update would leave a live object as it is.
func (p *planner) isApplied(ctx context.Context, obj release.Object, live *kube.Object) (bool, error) {
	isMarkedAs := func(other *kube.Object) bool {
		return kube.Contains(kube.Value(live, "metadata.labels"), kube.Value(other, "metadata.labels")) &&
			kube.Contains(kube.Value(live, "metadata.annotations"), kube.Value(other, "metadata.annotations"))
	}
	content := maps.Clone(obj.Want.Object)
	delete(content, "metadata")
	if p.Target.Method != release.Replace && kube.Contains(live.Object, content) && isMarkedAs(obj.Want) {
		return true, nil
	}
	after, err := p.Target.Method.Outcome(ctx, p.Client, obj, live)
	if err != nil && !kube.IsAnswer(err) && !errors.Is(err, release.ErrUnmergeable) {
		return false, kube.Redact(live.GetKind(), err)
	}
	return err == nil && len(kube.Differences(live, after)) == 0 && isMarkedAs(after), nil
}
