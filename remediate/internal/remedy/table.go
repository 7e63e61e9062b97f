package remedy

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Field is a part of an object that the API server will not update.
type Field struct {
	Path string
	// With are paths that move together with Path, and that the server may name in its place.
	With []string
	// Never marks a field that we never change.
	Never bool
	// Filled marks a field that the cluster fills in when a chart leaves it out. Helm would blank it again
	// on any replacement, so only a value that the chart sets can be repaired.
	Filled bool
	// Sealed marks a field that is immutable only in an object that has immutable: true.
	Sealed bool
	// Named marks a field that the server names whenever it refuses it.
	Named bool
	// OnlyOnOldServers marks a field that only older servers refuse.
	OnlyOnOldServers bool
	// Show prints a value for people, if its JSON would be hard to read.
	Show func(value any) string
	// Otherwise describes the difference between two values that Show prints alike.
	Otherwise string
	// Remedy is filled in by NewTable, unless Never is set.
	Remedy *Remedy
}

// Fields returns a plain Field for each path.
func Fields(paths ...string) []Field {
	all := make([]Field, len(paths))
	for i, path := range paths {
		all[i].Path = path
	}
	return all
}

// Paths returns the field's path, and those that move with it.
func (f Field) Paths() []string { return append([]string{f.Path}, f.With...) }

// Covers reports whether a path, as the server prints it, lies in this field.
func (f Field) Covers(named string) bool {
	for _, path := range f.Paths() {
		// Old servers capitalise some paths.
		rest, ok := strings.CutPrefix(strings.ToLower(named), strings.ToLower(path))
		if ok && (rest == "" || rest[0] == '.' || rest[0] == '[') {
			return true
		}
	}
	return false
}

// Kind is what we know about updating one kind of object. All but its group and name is optional.
type Kind struct {
	Group, Name string
	// Fields come in order of precedence: an object takes the remedy of its first refused field.
	Fields []Field
	// Unnamed are the paths that the server gives when it refuses an update without naming the field.
	Unnamed []string
	// Follows are paths that are valid only together with the refused fields' values.
	Follows []string
	// Private keeps values out of plans and plan IDs: they may be secret, or random on every render.
	Private bool
	// HideValues keeps values out of plans, but not out of plan IDs.
	HideValues bool
	// Unmarked is set if Helm creates the new object, which therefore does not have our plan annotation.
	Unmarked bool
	// OptIn says how to grant the rights to this kind, if an installation does not have them by default.
	OptIn string
	replace.Handling

	// Refuses recognises a refusal that comes from admission, and not from the server's validation.
	Refuses func(err error) bool
	// Rerender gives the chart's object what Helm's next render would look up in the live one.
	Rerender func(target *release.Target, want, live *kube.Object)
	// Comparable returns a copy without what the server derives from an object's name and UID.
	Comparable func(*kube.Object) *kube.Object
	// Pins returns more paths that are valid only together with a blocker's refused fields.
	Pins func(*Blocker) []string
	// Advice says what to change where fields have no remedy.
	Advice func(fields []string) string
	// Outage says what the half-applied upgrade of an object has broken, or "".
	Outage func(context.Context, *Draft, release.Object) string
	// Owner is the first remedy that has listed the kind. NewTable fills it in.
	Owner *Remedy
}

// Field returns the field in which a path, as the server prints it, lies.
func (k *Kind) Field(named string) (Field, bool) {
	if i := slices.IndexFunc(k.Fields, func(f Field) bool { return f.Covers(named) }); i >= 0 {
		return k.Fields[i], true
	}
	return Field{}, false
}

// RemedyFor returns the remedy for a field as the server names it, or nil. The kind may be nil.
func (k *Kind) RemedyFor(named string) *Remedy {
	if k == nil {
		return nil
	}
	if f, found := k.Field(named); found {
		return f.Remedy
	}
	if slices.Contains(k.Unnamed, named) {
		return k.Fields[0].Remedy
	}
	return nil
}

// Table holds the immutable fields of all remedies. A test compares it with docs/remedies.md.
type Table []*Kind

// NewTable joins the remedies' kinds. The first remedy to list a kind describes it, and later ones add fields.
func NewTable(remedies []*Remedy) (table Table) {
	for _, r := range remedies {
		for _, listed := range r.Kinds {
			fields := listed.Fields
			k := table.Of(schema.GroupKind{Group: listed.Group, Kind: listed.Name})
			if k == nil {
				listed.Fields, listed.Owner = nil, r
				k, table = &listed, append(table, &listed)
			}
			for _, f := range fields {
				if !f.Never {
					f.Remedy = r
				}
				k.Fields = append(k.Fields, f)
			}
		}
	}
	return table
}

// Of returns a kind's row, or nil if it has none.
func (t Table) Of(kind schema.GroupKind) *Kind {
	return t.find(func(k *Kind) bool { return k.Name == kind.Kind && k.Group == kind.Group })
}

// Named finds a row by the kind's name alone, for error text, which seldom gives the group.
// Prefer Of, since a custom resource may be called Service too.
func (t Table) Named(name string) *Kind { return t.find(func(k *Kind) bool { return k.Name == name }) }

func (t Table) find(matches func(*Kind) bool) *Kind {
	if i := slices.IndexFunc(t, matches); i >= 0 {
		return t[i]
	}
	return nil
}
