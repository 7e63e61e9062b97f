package remedy

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/terms"
)

// Draft is a plan that is being made. A remedy reads the Input, and adds to the Output.
type Draft struct {
	Input
	Output
}

// Input is what a plan is made from.
type Input struct {
	kube.Cluster
	Owner   kube.Owner
	Release release.Ref
	Target  *release.Target
	// Hints are the refusals that the error names, and Stalls are its other causes.
	Hints  []message.Refusal
	Stalls []message.Stall
	Table  Table
	// Previews is set if the upgrade has not been tried, so that there is no error to go by.
	Previews bool
	// OtherIdentity is set if the plan would run with other rights than those of the clients.
	OtherIdentity bool
	// StaysHalfApplied is set if a previewed upgrade would leave its other objects applied until the repair.
	StaysHalfApplied bool

	Mover   moverpod.Settings
	Drivers terms.Drivers
	// RecreateKinds are the custom kinds that the administrator lets us recreate.
	RecreateKinds []schema.GroupKind
	// MigrateClaims makes a StatefulSet's existing claims follow its template.
	MigrateClaims bool
	// KeepClaims leaves them as they are. With neither, they grow where their class allows that.
	KeepClaims bool
	// DefersExpansion leaves that growth to a later plan.
	DefersExpansion bool
	// Permitted are the remedies that the administrator allows at all. Nil stands for every one.
	Permitted []v1alpha1.Remedy
	// Offered are the further costs that the release's owner accepts.
	Offered terms.Terms
}

// Permits reports whether the administrator allows a remedy.
func (in *Input) Permits(name v1alpha1.Remedy) bool {
	return in.Permitted == nil || slices.Contains(in.Permitted, name)
}

// Output is what the remedies have planned so far.
type Output struct {
	// Parts are the remedies' work, in the order in which they were first needed.
	Parts []Part
	// Needs are the permissions that the release's identity must have, and OwnNeeds are those of our own.
	Needs, OwnNeeds []kube.Need
	// Shared are the objects that no other plan may work on meanwhile.
	Shared []kube.Ref
	// Used are those of the Offered terms that the plan relies on.
	Used terms.Terms
	// Overruns say why a stop may need longer than Offered allows.
	Overruns []string
	// MigratesTemplateClaims is set once the plan makes use of MigrateClaims.
	MigratesTemplateClaims bool
	// MayDeferExpansion is set once the plan has a blocker that it would not have under DefersExpansion.
	MayDeferExpansion bool
}

// Part is one remedy's work in a plan. It is frozen as JSON.
type Part struct {
	Remedy v1alpha1.Remedy
	Work   any
}

// Work returns a remedy's work in the draft, so that the remedy can add to it.
func Work[T any](d *Draft, name v1alpha1.Remedy) *T {
	if i := slices.IndexFunc(d.Parts, func(p Part) bool { return p.Remedy == name }); i >= 0 {
		return d.Parts[i].Work.(*T)
	}
	work := new(T)
	d.Parts = append(d.Parts, Part{name, work})
	return work
}

// Add adds an item to the work of a blocker's remedy, which is a list of such items.
func Add[T any](d *Draft, b *Blocker, item T) {
	items := Work[[]T](d, b.Remedy.Name)
	*items = append(*items, item)
}

// Need adds permissions that the repair will use.
func (d *Draft) Need(needs ...[]kube.Need) { d.Needs = slices.Concat(d.Needs, slices.Concat(needs...)) }

// AddReplacement proves that a blocker can be recreated, and adds its change to its remedy's work.
func (d *Draft) AddReplacement(ctx context.Context, b *Blocker) error {
	err := d.ProveReplacement(ctx, b)
	if err == nil {
		Add(d, b, &b.Change)
	}
	return err
}

// ProveReplacement checks that a blocker can be recreated, and adds the permissions that this takes.
// The delete is not dry-run, because an audit log would show it as a real one, made without consent.
func (d *Draft) ProveReplacement(ctx context.Context, b *Blocker) error {
	err := b.Row.Prove(ctx, d.Client, b.Repaired(), b.Live)
	if err == nil {
		d.Need(b.Needs("get", "watch", "delete", "create", "patch"))
	}
	return err
}

// Hint returns what the error says of an object, or nil. It ignores namespaces, since most errors give none.
func (d *Draft) Hint(kind, name string) *message.Refusal {
	if i := slices.IndexFunc(d.Hints, func(r message.Refusal) bool { return r.Kind == kind && r.Name == name }); i >= 0 {
		return &d.Hints[i]
	}
	return nil
}

// DropHint removes a hint that a remedy has dealt with.
func (d *Draft) DropHint(kind, name string) {
	d.Hints = slices.DeleteFunc(slices.Clone(d.Hints), func(r message.Refusal) bool { return r.Kind == kind && r.Name == name })
}

// Moves reports whether the plan moves data from or to a claim.
func (d *Draft) Moves(claim kube.Ref) bool {
	return slices.ContainsFunc(d.Used.Moves, func(m terms.Move) bool { return m.Old() == claim || m.New() == claim })
}

// Holds reports whether the chart itself holds an object.
func (d *Draft) Holds(ref kube.Ref) bool {
	return slices.ContainsFunc(d.Target.Objects, func(o release.Object) bool { return kube.RefTo(o.Want) == ref })
}
