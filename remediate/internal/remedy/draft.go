package remedy

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/terms"
)

// Draft is a plan that is being made.
type Draft struct {
	kube.Cluster
	Owner   kube.Owner
	Release release.Ref
	Target  *release.Target
	// Hints are the refusals that the error names, and Stalls its other causes.
	Hints  []message.Refusal
	Stalls []message.Stall
	Table  Table
	Mover  mover.Settings
	// MigrateClaims makes a StatefulSet's existing claims follow its template.
	MigrateClaims bool
	Drivers       terms.Drivers
	// RecreateKinds are the custom kinds that the administrator lets us recreate.
	RecreateKinds []schema.GroupKind
	// Offered are the release's terms, and Used those that the plan relies on.
	Offered, Used terms.Terms
	// Prescribe lists a further blocker that a remedy has come upon, and plans its repair.
	Prescribe func(context.Context, *Blocker) error
	// Block tells of something that is in the way and has no remedy, with what to change.
	Block func(format string, args ...any)
	// Unrelated is set by a Detector that finds the attempt to have failed for a reason which no repair would change.
	Unrelated bool

	// Needs are used with the release's identity, and OwnNeeds with our own.
	Needs, OwnNeeds []kube.Need
	// Shared are the objects that no other plan may work on meanwhile.
	Shared []kube.Ref
	// MigratesTemplateClaims is set once the plan makes use of MigrateClaims.
	MigratesTemplateClaims bool
	// Parts are the remedies' work, in the order in which they were first needed.
	Parts []Part
}

// Part is one remedy's work in a plan. It is frozen as JSON.
type Part struct {
	Remedy v1alpha1.Remedy
	Work   any
}

// Work returns a remedy's work in the draft, for it to add to.
func Work[T any](d *Draft, r Remedy) *T {
	if i := slices.IndexFunc(d.Parts, func(p Part) bool { return p.Remedy == r.Name() }); i >= 0 {
		return d.Parts[i].Work.(*T)
	}
	work := new(T)
	d.Parts = append(d.Parts, Part{r.Name(), work})
	return work
}

// Add adds an item to a remedy's work, which is a list of them.
func Add[T any](d *Draft, r Remedy, item T) {
	items := Work[[]T](d, r)
	*items = append(*items, item)
}

// Need adds permissions that the repair will use.
func (d *Draft) Need(needs ...[]kube.Need) { d.Needs = slices.Concat(d.Needs, slices.Concat(needs...)) }

// AddChange adds a blocker's change to its remedy's Changes, with the verbs that it uses on the object.
func (d *Draft) AddChange(b *Blocker, verbs ...string) {
	changes := Work[Changes](d, b.Remedy)
	*changes = append(*changes, &b.Change)
	d.Need(b.Needs(verbs...))
}

// AddReplacement is AddChange for a blocker that is recreated.
func (d *Draft) AddReplacement(ctx context.Context, b *Blocker) error {
	err := d.ProveReplacement(ctx, b)
	if err == nil {
		d.AddChange(b)
	}
	return err
}

// ProveReplacement shows that a blocker can be recreated, and adds the verbs that this takes.
// The delete is not dry-run: an audit log would show it as a real one, made without consent.
func (d *Draft) ProveReplacement(ctx context.Context, b *Blocker) error {
	err := b.Row.Prove(ctx, d.Client, b.Graft(), b.Live)
	if err == nil {
		d.Need(b.Needs("get", "watch", "delete", "create", "patch"))
	}
	return err
}

// Hint returns what the error says of an object, or nil. It leaves namespaces aside: most errors give none.
func (d *Draft) Hint(kind, name string) *message.Refusal {
	if i := slices.IndexFunc(d.Hints, func(r message.Refusal) bool { return r.Kind == kind && r.Name == name }); i >= 0 {
		return &d.Hints[i]
	}
	return nil
}

// Settle drops a hint that a Detector has dealt with.
func (d *Draft) Settle(kind, name string) {
	d.Hints = slices.DeleteFunc(slices.Clone(d.Hints), func(r message.Refusal) bool { return r.Kind == kind && r.Name == name })
}

// Holds reports whether the chart itself holds an object.
func (d *Draft) Holds(ref kube.Ref) bool {
	return slices.ContainsFunc(d.Target.Objects, func(o release.Object) bool { return kube.RefTo(o.Want) == ref })
}
