// Package admission decides whether a plan may start, and whether a running plan may disrupt its application.
// It weighs consent, the maintenance window, the slots for moving data, --paused and --diagnose-only.
package admission

import (
	"context"
	"fmt"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

const (
	// InputsRecheck is how often an allowed plan looks again at what Flux would attempt, which no watch shows.
	InputsRecheck = 5 * time.Second
	// WindowRecheck is how often a plan that waits for its window looks whether it is still wanted.
	WindowRecheck = time.Minute
)

// These sentences are ours alone, so they stay readable even if a Secret's value is one of their words.
const (
	// AllowedBut begins the message of a plan that has consent, and waits for something else.
	AllowedBut = "Allowed, but waiting: "
	// DiagnoseOnly is the message of each plan that could run, where the controller runs none.
	DiagnoseOnly = "The controller has --diagnose-only, so no approval starts it."
)

// Admission admits one release's plans, during one pass.
type Admission struct {
	Pass  *pass.Pass
	Cache client.Reader
	// Paused lets running plans finish, and starts no other.
	Paused bool
	// MaxMigrations is the number of Slots.
	MaxMigrations int
	Slots         *Slots
	Stops         *Stops
	// Wake asks for a pass of a release whose slot has become free.
	Wake func(client.ObjectKey)

	// inLine is set if the release has asked for a slot in this pass, and has got none.
	inLine bool
}

// Decision says why a plan has to wait. Its Reason is empty if the plan may go ahead.
type Decision struct {
	Reason  v1alpha1.WaitReason
	Message string
	// NeedsPerson is set if the wait will not end by itself.
	NeedsPerson bool
	// Again is how soon to decide again, where no watch would show a change.
	Again time.Duration
}

// Admits reports whether the plan may go ahead.
func (d Decision) Admits() bool { return d.Reason == "" }

// Start decides whether a plan may start. If it may, and moves data, it has a slot from then on.
func (a *Admission) Start(ctx context.Context, rem *v1alpha1.Remediation) (Decision, error) {
	p := a.Pass
	closed, prepared := a.window(), rem.Status.Run != nil && rem.Status.Run.AwaitsWindow
	if decision := a.Consent(rem); !decision.Admits() {
		if prepared && !closed.Admits() && !decision.NeedsPerson {
			// Flux attempts the release again once it is no longer held, which is not what the plan waits for.
			return closed, nil
		}
		return decision, nil
	}
	if a.Paused {
		return Decision{Reason: v1alpha1.WaitPaused, Message: "the controller has --paused, and starts no plan"}, nil
	}
	if closed.NeedsPerson {
		return closed, nil
	}
	// This comes before the window, so that nobody learns only when it opens that Flux has yet to attempt a change.
	outdated, err := a.outdated(ctx, rem)
	switch run := rem.Status.Run; {
	case err != nil:
		return Decision{}, err
	// A copy can be made ahead of the window. Any other plan would hold the release for nothing.
	case !closed.Admits() && (prepared || !policy.MovesData(&rem.Status.Plan)) && !outdated.NeedsPerson:
		return closed, nil
	case !outdated.Admits():
		return outdated, nil
	case run != nil && run.NotBefore != nil && run.NotBefore.After(p.Clock.Now()):
		return Decision{
			Reason: v1alpha1.WaitBackOff, Again: p.Until(run.NotBefore.Time),
			Message: "a commit has overtaken the plan after it had disrupted the application, so it pauses until " + run.NotBefore.UTC().Format(time.DateTime+" MST"),
		}, nil
	}
	return a.takeSlot(ctx, &rem.Status.Plan)
}

// outdated makes a plan wait while Flux has a chart or values that it has not attempted.
func (a *Admission) outdated(ctx context.Context, rem *v1alpha1.Remediation) (Decision, error) {
	p, wait := a.Pass, Decision{Reason: v1alpha1.WaitReleaseNotCurrent, NeedsPerson: true, Again: InputsRecheck}
	switch why, err := flux.Outdated(ctx, p.Client, p.Release); {
	case ctx.Err() != nil:
		return Decision{}, ctx.Err()
	case err != nil:
		wait.Message = "it cannot be told whether the change is still wanted: " + kube.Shorten(err.Error(), 300)
	case why == "":
		return Decision{}, nil
	case policy.IsSetAside(rem):
		// Flux looks no more at a release that has stalled, unless it watches what has changed. The end of a hold would have made it look.
		wait.Message, wait.NeedsPerson = why, false
		return wait, p.PatchRelease(ctx, func(hr *helmv2.HelmRelease) { flux.AskToReconcile(hr, string(rem.UID)) })
	default:
		wait.Message = fmt.Sprintf("%s. If Flux does not try again by itself: flux reconcile helmrelease %s -n %s", why, p.Key.Name, p.Key.Namespace)
	}
	return wait, nil
}

// Consent is the part of Start that needs no request.
func (a *Admission) Consent(rem *v1alpha1.Remediation) Decision {
	p := a.Pass
	switch verdict := p.MayStart(rem, p.Clock.Now()); {
	case p.DiagnoseOnly:
		return Decision{Reason: v1alpha1.WaitDiagnoseOnly, Message: DiagnoseOnly, NeedsPerson: true}
	case verdict.Reason == policy.None:
		return Decision{}
	case verdict.Reason == policy.NoConsent:
		return Decision{Reason: v1alpha1.WaitNoConsent, Message: verdict.Message, NeedsPerson: true}
	case verdict.NeedsApproval():
		return Decision{Reason: v1alpha1.WaitEarlierAttempt, Message: verdict.Message, NeedsPerson: true}
	default:
		return Decision{Reason: v1alpha1.WaitReleaseNotCurrent, Message: verdict.Message, NeedsPerson: p.Release.Spec.Suspend}
	}
}

func (a *Admission) window() Decision {
	switch closed := policy.ClosedAt(a.Pass.Release, a.Pass.Clock.Now()); {
	case closed.Why == "":
		return Decision{}
	case closed.Until.IsZero():
		return Decision{Reason: v1alpha1.WaitWindowInvalid, Message: closed.Why, NeedsPerson: true, Again: WindowRecheck}
	default:
		return Decision{Reason: v1alpha1.WaitWindowClosed, Message: closed.Why, Again: min(a.Pass.Until(closed.Until), WindowRecheck)}
	}
}

func (a *Admission) takeSlot(ctx context.Context, plan *v1alpha1.Plan) (Decision, error) {
	if !policy.MovesData(plan) {
		return Decision{}, nil
	}
	if free, err := a.Slots.acquire(ctx, a.Cache, a.Pass.Key, a.MaxMigrations); free || err != nil {
		return Decision{}, err
	}
	a.inLine = true
	return Decision{
		Reason: v1alpha1.WaitNoSlot, Again: slotRecheck,
		Message: fmt.Sprintf("other releases are moving data, and --concurrent-migrations is %d", a.MaxMigrations),
	}, nil
}

// FreeSlot gives the release's slot, if it has one, to those that have waited longest.
func (a *Admission) FreeSlot() {
	for _, next := range a.Slots.release(a.Pass.Key, a.MaxMigrations) {
		a.Wake(next)
	}
}

// EndPass takes the release out of the line for a slot, unless this pass has asked for one.
func (a *Admission) EndPass() {
	if !a.inLine {
		a.Slots.leave(a.Pass.Key)
	}
}
