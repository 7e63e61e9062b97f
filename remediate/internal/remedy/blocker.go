package remedy

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Blocker is an object that is in an upgrade's way. For most, an update is refused over a value that a create
// would accept.
type Blocker struct {
	replace.Change
	Live *kube.Object
	// Deployed is the object as the deployed revision has it, if that is known.
	Deployed *kube.Object
	// Row is nil for a kind that is not in the table.
	Row *Kind
	// Remedy is nil where Advice says what to change instead. Its Plan may put another in its place.
	Remedy *Remedy
	Advice string
	// Cause says why the object is in the way where its fields do not, or who has changed them.
	Cause string
	// Drifted are the refused fields that the chart has not changed, and somebody other than Helm has.
	Drifted []string
	// Shown, if set, is what the plan lists and its ID covers, in place of Fields and their values.
	Shown []v1alpha1.Change
	// Unlabelled is set where the remedy has other proof than our labels that it may touch the object.
	Unlabelled bool
	// MadeBy is set on an object that is the release's only through the workload of that name.
	MadeBy string
	// Costs are what the plan's ID covers of the repair, beyond its remedy.
	Costs []string
	// Obstructs are the chart's objects whose refusal a Detector traces to this one. They are checked once it is repaired.
	Obstructs []kube.Ref
	// Source is the claim whose data the object is to get, if that is not its own.
	Source metav1.Object
	// Further are blockers that the remedy's Plan has come upon. They are planned next, each by its own remedy.
	Further []*Blocker
}

// NewBlocker returns a blocker for a live object, with no fields yet.
func (t Table) NewBlocker(live *kube.Object) *Blocker {
	ref := kube.RefTo(live)
	return &Blocker{Change: replace.Change{Ref: ref, UID: live.GetUID()}, Live: live, Row: t.Of(ref.GroupKind())}
}

// Replacement returns the blocker's change with the handling of its kind.
func (b *Blocker) Replacement() replace.Replacement {
	return replace.Replacement{Change: &b.Change, Handling: b.Row.Handling}
}

// Repaired returns the live object as the repair would leave it.
func (b *Blocker) Repaired() *kube.Object { return b.Replacement().Repaired(b.Live) }

// Changed reports whether the target, with its defaults, differs from the live object in a field.
func (b *Blocker) Changed(f Field) bool {
	if plain := b.Row.Comparable; plain != nil {
		return !kube.Same(plain(b.Live), plain(b.Target), f.Paths()...)
	}
	return !kube.Same(b.Live, b.Target, f.Paths()...)
}

// Revert is the start of most advice.
func Revert(fields []string) string {
	// A rule on a custom resource's root has no path.
	named := slices.DeleteFunc(slices.Clone(fields), func(f string) bool { return f == "" || f == "<nil>" })
	if len(named) == 0 {
		return "Revert the change"
	}
	return "Revert the change to " + strings.Join(named, ", ")
}

// OwnershipAdvice says what to do about an object that is not labelled as the release's, or "".
func (b *Blocker) OwnershipAdvice(owner kube.Owner) string {
	labels := b.Live.GetLabels()
	switch {
	case owner.Owns(b.Live), b.Unlabelled, b.MadeBy != "" && labels[kube.NameLabel] == "":
		return ""
	case labels[kube.NameLabel] != "":
		return fmt.Sprintf("It belongs to HelmRelease %s/%s, so we will not replace it for this one. "+
			"Give it another name in one of the charts.", labels[kube.NamespaceLabel], labels[kube.NameLabel])
	}
	var namespace string
	if b.Namespace != "" {
		namespace = " -n " + b.Namespace
	}
	return fmt.Sprintf("It is not labelled as this release's. If the release should take it over: kubectl label%s %s %s %s=%s %s=%s",
		namespace, strings.ToLower(b.Kind), b.Name, kube.NameLabel, owner.Name, kube.NamespaceLabel, owner.Namespace)
}
