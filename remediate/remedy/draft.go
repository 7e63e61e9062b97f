package remedy

import (
	"context"
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/message"
	"github.com/helm-remediator/helm-remediator/remediate/mover"
	"github.com/helm-remediator/helm-remediator/remediate/release"
)

// Draft is a plan that is being made.
type Draft struct {
	kube.Cluster
	Owner  kube.Owner
	Target *release.Target
	// Hints are the refusals that the error names.
	Hints []message.Refusal
	Table Table
	Mover mover.Settings
	// MigrateClaims makes a StatefulSet's existing claims follow its template.
	MigrateClaims bool
	Drivers       Drivers
	// Offered are the release's terms, and Used those that the plan relies on.
	Offered, Used Terms
	// Prescribe lists a further blocker that a remedy has come upon, and plans its repair.
	Prescribe func(context.Context, *Blocker) error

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

// Holds reports whether the chart itself holds an object.
func (d *Draft) Holds(ref kube.Ref) bool {
	return slices.ContainsFunc(d.Target.Objects, func(o release.Object) bool { return kube.RefTo(o.Want) == ref })
}
