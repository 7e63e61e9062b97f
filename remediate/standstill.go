package remediate

import (
	"context"
	"errors"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Standstill is what a remedy could do for an attempt of which the API server refuses nothing. Package cause finds it.
type Standstill struct {
	// Revision is the attempt that was looked at.
	Revision int
	// Underway is set if Helm still waits for that attempt's objects.
	Underway bool
	// Applied is set if Helm has applied all of the attempt's objects, and Flux has left them in place.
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
	p := u.planner(request)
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
		changed, err := p.changesByHand(ctx, found.Applied)
		if err != nil {
			return nil, err
		}
		if summary := &p.plan.Summary; len(changed) > 0 {
			summary.Drift, p.identities = true, append(p.identities, fmt.Sprint("undoes ", changed))
			summary.Warnings = append(summary.Warnings, warnOfChanges(changed))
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
