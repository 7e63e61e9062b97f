package remedy

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Blocker is an object that is in a goal's way. Usually its update is refused over a value that a create would accept.
type Blocker struct {
	replace.Change
	Live *kube.Object
	// Deployed is the object as the deployed revision has it, if that is known.
	Deployed *kube.Object
	// Row is the table's entry for the object's kind, or nil if there is none.
	Row *Kind
	// Remedy is nil if Advice says what to change instead. A remedy's Plan may replace it with another remedy.
	Remedy *Remedy
	Advice string
	// IdentifiedAs, if set, is the remedy's name that the plan's ID covers, whether or not the remedy would work.
	IdentifiedAs v1alpha1.Remedy
	// Cause says why the object is in the way if its fields do not show that, or it says who has changed those fields.
	Cause string
	// Drifted are the refused fields that somebody other than Helm has changed, while the chart has not.
	Drifted []string
	// Shown, if set, is what the plan lists and its ID covers, in place of Fields and their values.
	Shown []v1alpha1.Change
	// Unlabelled is set if the remedy has other proof than Flux's labels that it may touch the object.
	Unlabelled bool
	// MadeBy names the release's StatefulSet that has made the object, if the object is not in the chart itself.
	MadeBy string
	// UpdateRevision is the revision from which that StatefulSet would create a pod again.
	UpdateRevision string
	// Costs are further facts about the repair that the plan's ID covers, so that a change in them needs a new approval.
	Costs []string
	// Obstructs are the chart's objects that are refused because of this one. They are dry-run only after it is repaired.
	Obstructs []kube.Ref
	// Source is the claim whose data the object is to get, if that is not its own.
	Source metav1.Object
	// Move is set if the object is a claim whose data gets a new name. Heir is the chart's claim of that name, if the chart is known yet,
	// and HeirMadeBy names the StatefulSet whose template defines it.
	Move       *terms.Move
	Heir       *kube.Object
	HeirMadeBy string
	// ClaimsMove is set for a StatefulSet whose repair depends on such a move.
	ClaimsMove bool
	// Further are blockers that the remedy's Plan has come upon. They are planned next, each by its own remedy.
	Further []*Blocker
	// Conclude is set by a remedy's Plan if the repair depends on blockers that are planned later. It is called after the last of them,
	// may add Costs, and returns the impact.
	Conclude func() string
	// Turn is when a previewed upgrade would come to the object.
	Turn Turn
}

// Turn is a part of an upgrade.
type Turn int

// These are the parts of an upgrade, in order.
const (
	BeforeManifest Turn = iota - 1
	InManifest
	AfterManifest
)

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

// Revert returns the advice to revert some fields, with which most advice starts.
func Revert(fields []string) string {
	// A validation rule on a custom resource's root has no path to show.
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
