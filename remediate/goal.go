package remediate

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/terms"
)

// Goal is what a plan is for: an Upgrade, a Restore or Claims. None of its methods changes the cluster.
type Goal interface {
	// Plan returns nil if there is nothing to do.
	Plan(context.Context, Request) (*Plan, error)
	// Confirm looks once more, after the steps and before the hold is lifted. It reads Helm's storage once.
	// AtStake is what DataAtStake returns. If that is "", left is the plan for what is still in the way, or nil.
	Confirm(context.Context, Request) (atStake string, left *Plan, err error)
	// DataAtStake says what data Flux would delete if the hold were lifted now, or returns "".
	DataAtStake(context.Context, Request) (string, error)
}

// Request is a release, and how its owner wants it repaired.
type Request struct {
	Cluster kube.Cluster
	Owner   kube.Owner
	Release release.Ref
	// Storage is how the release's revisions are read. If it is nil, they are listed.
	Storage *release.Storage
	Mover   moverpod.Settings
	Drivers terms.Drivers
	Terms   terms.Terms
	// MigrateClaims makes a StatefulSet's existing claims follow its template.
	MigrateClaims bool
	// KeepClaims leaves them as they are. With neither, they grow where their class allows that.
	KeepClaims bool
	// RecreateKinds are the custom kinds that the administrator lets us recreate.
	RecreateKinds []schema.GroupKind
	Uninstall     Uninstall
	// Permitted are the remedies that the administrator allows at all. Nil stands for every one.
	Permitted []v1alpha1.Remedy
	// Drift is set if the release is deployed, and the failure is that of Flux's drift detection.
	Drift bool
	// RetriesOnResume is set if Flux attempts an upgrade after any hold, even that of a restore.
	RetriesOnResume bool
	// Pins asks for each blocker's Pin, which avoids the repair by keeping the refused fields as they are.
	Pins bool
	// OtherIdentity is set if the clients' identity is not the one with which the plan would run, so their rights are not checked.
	OtherIdentity bool
	// Conduct matters only to a preview, except for ActsAsFlux.
	Conduct

	// defersExpansion asks for a plan's Lesser.
	defersExpansion bool
}

// withStorage returns a request whose planners all go by one read of Helm's storage.
func (r Request) withStorage() Request {
	r.Storage = cmp.Or(r.Storage, &release.Storage{})
	return r
}

// Upgrade is the goal of getting a failed upgrade through.
type Upgrade struct {
	// Failure is the message with which Flux's last attempt ended.
	Failure string
	// Attempting is set while Flux makes another attempt.
	Attempting bool
	// Survey looks for a standstill. If it is nil, only refusals get a plan.
	Survey func(context.Context, Request) (Standstill, error)
}

// Plan returns nil if no object is in the upgrade's way, and no remedy would end its standstill.
func (u Upgrade) Plan(ctx context.Context, request Request) (*Plan, error) {
	request = request.withStorage()
	if u.Attempting {
		// What the attempt waits for counts for more than the failure before it.
		if plan, err := u.planStandstill(ctx, request); plan != nil || err != nil && !Suspicious(u.Failure) {
			return plan, err
		}
	}
	plan, err := u.planRefusals(ctx, request)
	if plan != nil || err != nil || u.Attempting {
		return plan, err
	}
	return u.planStandstill(ctx, request)
}

func (u Upgrade) planRefusals(ctx context.Context, request Request) (*Plan, error) {
	if u.Survey != nil && !Suspicious(u.Failure) {
		return nil, nil
	}
	return withLesser(request, func(request Request) (*Plan, error) { return u.planner(request).diagnose(ctx) })
}

// Confirm checks that the upgrade would delete no data, and then that nothing is in its way any more.
func (u Upgrade) Confirm(ctx context.Context, request Request) (atStake string, left *Plan, err error) {
	request = request.withStorage()
	if atStake, err = u.DataAtStake(ctx, request); atStake != "" || err != nil {
		return atStake, nil, err
	}
	left, err = u.planner(request).diagnose(ctx)
	return "", left, err
}

// DataAtStake says why the upgrade must not be unblocked, or returns "".
func (u Upgrade) DataAtStake(ctx context.Context, request Request) (string, error) {
	return u.planner(request).dataAtStake(ctx)
}

// planner returns a planner for the failure.
func (u Upgrade) planner(request Request) *planner {
	p := newPlanner(request)
	p.Hints, p.Stalls = message.Parse(u.Failure), message.Stalls(u.Failure)
	p.drift = request.Drift
	return p
}
