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
	// Sealed marks a field that is immutable only in an object that says so.
	Sealed bool
	// Named marks a field that the server names whenever it refuses it.
	Named bool
	// OnlyOnOldServers marks a field that only older servers refuse.
	OnlyOnOldServers bool
	// Show prints a value for reading, where its JSON would not do.
	Show func(value any) string
	// Otherwise says how two values differ that Show prints alike.
	Otherwise string
	// Remedy is set by the table, unless Never is.
	Remedy *Remedy
}

// Fields returns fields that are no more than their paths.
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
	// Unnamed are the paths that stand for a refusal in which the server does not name the field.
	Unnamed []string
	// Follows are paths that are valid only together with the refused fields' values.
	Follows []string
	// Private keeps values out of plans and plan IDs: they may be secret, or random on every render.
	Private bool
	// HideValues keeps values out of plans only.
	HideValues bool
	// Unmarked is set where Helm creates the successor, which so bears no mark of ours.
	Unmarked bool
	// OptIn explains rights to the kind that an installation does not have by default.
	OptIn string
	replace.Handling

	// Refuses recognises a refusal that is not the server's validation speaking.
	Refuses func(err error) bool
	// Rerender gives the chart's object what Helm's next render would look up in the live one.
	Rerender func(target *release.Target, want, live *kube.Object)
	// Comparable leaves out what the server derives from an object's name and UID.
	Comparable func(*kube.Object) *kube.Object
	// Pins returns more paths that are valid only together with a blocker's refused fields.
	Pins func(*Blocker) []string
	// Advice says what to change where fields have no remedy.
	Advice func(fields []string) string
	// Outage says what the half-applied upgrade of an object has broken, or "".
	Outage func(context.Context, *Draft, release.Object) string
	// Owner is set by the table: the remedy that has listed the kind first.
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

// Table is the immutable fields of all remedies. docs/remedies.md lists the same.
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

// Of returns nil for a kind that has no row.
func (t Table) Of(kind schema.GroupKind) *Kind {
	return t.find(func(k *Kind) bool { return k.Name == kind.Kind && k.Group == kind.Group })
}

// Named is for error text, which seldom gives the group. A custom resource may be called Service too.
func (t Table) Named(name string) *Kind { return t.find(func(k *Kind) bool { return k.Name == name }) }

func (t Table) find(matches func(*Kind) bool) *Kind {
	if i := slices.IndexFunc(t, matches); i >= 0 {
		return t[i]
	}
	return nil
}
