package cause

import (
	"context"
	"slices"

	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Weigh adds the retry and its risks to what Find has returned. It makes requests only if a person might have Flux retry.
func (d *Diagnosis) Weigh(ctx context.Context) {
	l := d.unweighed
	if l == nil {
		return
	}
	d.unweighed = nil
	isRetry := func(c Command) bool { return c.Line() == d.retry.Line() }
	offersRetry := slices.ContainsFunc(d.Causes, func(c Cause) bool { return slices.ContainsFunc(c.Commands, isRetry) })
	if l.hasGivenUp() || offersRetry && l.failure != "" {
		d.Risks = l.risks(ctx, d)
	}
	if l.hasGivenUp() && !offersRetry && !d.Has(Blocker) || offersRetry && d.Risks != nil {
		d.Retry = []Command{d.retry}
	}
	for i, c := range d.Causes {
		// Whoever is in a hurry runs the next command, so a retry with a risk has to come after its warning.
		if d.Risks != nil && slices.ContainsFunc(c.Commands, isRetry) {
			d.Causes[i].Advice, d.Causes[i].Commands = c.Advice+" First see to the warning, and check the upgrade.", []Command{l.ours("check")}
		}
	}
}

// risks says what another attempt could destroy.
func (l *looker) risks(ctx context.Context, d *Diagnosis) (risks []string) {
	if l.Uninstall != "" {
		risks = append(risks, "If another attempt fails, Flux uninstalls the release, which deletes its claims. To prevent that, "+l.Uninstall+".")
	}
	for _, risk := range []string{l.dataAtStake(ctx), l.changesByHand(ctx, d)} {
		if risk != "" {
			risks = append(risks, risk)
		}
	}
	return risks
}

// planning has the planner go by the revisions that the look has read.
func (l *looker) planning() remediate.Request {
	request := *l.Planning
	request.Storage = l.Storage
	return request
}

// dataAtStake says what data another attempt would delete, or that this is not known. It returns "" if there is none.
func (l *looker) dataAtStake(ctx context.Context) string {
	if l.hr.DeletionTimestamp != nil || !flux.IsRefused(l.hr) {
		return ""
	}
	if l.Planning != nil {
		if atStake, err := (remediate.Upgrade{Failure: l.failure}).DataAtStake(ctx, l.planning()); err == nil {
			return atStake
		}
	}
	return "We could not check whether another attempt would delete data."
}

// changesByHand says what another attempt would undo. A cause may have passed only because somebody has changed an object.
func (l *looker) changesByHand(ctx context.Context, d *Diagnosis) string {
	if l.Planning == nil || !d.Has(Suspended) && !slices.ContainsFunc(d.Causes, func(c Cause) bool { return c.isOver }) {
		return ""
	}
	changes, err := remediate.Upgrade{Failure: l.failure}.ChangesByHand(ctx, l.planning(), l.isApplied())
	if err != nil {
		return "We could not check whether another attempt would undo a change that was made by hand."
	}
	return changes
}
