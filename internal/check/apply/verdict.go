package apply

import (
	"fmt"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Arrivals says what the commit creates or changes before the Kustomization can apply its objects.
type Arrivals struct {
	Definition func(schema.GroupKind) bool
	Namespace  func(string) bool
}

// Judge adds to a plan the changes on which the Kustomization would fail, and those that could not be tried.
func (a *Applier) Judge(plan *remediate.Plan, changes []*Change, arrives Arrivals) {
	for _, c := range changes {
		ref, answer := kube.RefTo(c.Next), kube.Redact(c.Want.GetKind(), c.Err)
		say := func(list *[]string, format string, args ...any) {
			*list = append(*list, fmt.Sprintf("%s "+format, append([]any{ref}, args...)...))
		}
		problems, unchecked := &plan.Summary.Problems, &plan.Unchecked
		if c.Recreated {
			say(&plan.Summary.Warnings, "would be deleted and created again, because its update is refused and Flux is told to force it.")
		}
		switch {
		case c.NeedsNamespace && !arrives.Namespace(ref.Namespace):
			say(problems, "is in a namespace that does not exist, and that the commit does not create before it.")
		case ref.Kind == "Secret" && c.Want.Object["sops"] != nil && a.Kustomization.Spec.Decryption == nil:
			say(problems, "is encrypted with SOPS, and the Kustomization has no spec.decryption.")
		case meta.IsNoMatchError(c.Err) && arrives.Definition(ref.GroupKind()):
			say(&plan.Notes, "is not validated, because its definition comes with this commit.")
		case meta.IsNoMatchError(c.Err):
			say(problems, "is of a kind that the cluster does not serve in %s, and that the commit does not define before it.", ref.APIVersion)
		case c.Sealed && a.mayBeRefused(c):
			say(unchecked, "is encrypted and may change, so it cannot be tried. To have it checked, decrypt its file before you run check.")
		case c.Sealed, c.Err == nil:
		case lacksRights(c.Err) && a.AsFlux:
			say(unchecked, "needs a right that the Kustomization's own account does not have yet: %v", answer)
		case lacksRights(c.Err) && ref.GroupKind().Group == rbacv1.GroupName && !a.mayBeRefused(c):
			// The dry run of a role would need every right that the role grants.
			say(&plan.Notes, "is not validated, for lack of rights. No immutable field of it changes.")
		case lacksRights(c.Err):
			say(unchecked, "is new or changes, and this account may not try that: %v", answer)
		case !isRefusal(c.Err):
			say(unchecked, "could not be tried: %v", answer)
		case arrives.Definition(ref.GroupKind()):
			say(unchecked, "is refused by today's definition, which the commit changes: %v", answer)
		default:
			if blocker, found := blockerOf(c); found {
				plan.Summary.Blockers = append(plan.Summary.Blockers, blocker)
			} else {
				say(problems, "is refused, so correct it in Git: %v", answer)
			}
		}
	}
}

// Fails reports whether the Kustomization would apply nothing, whatever else the commit brings.
func (a *Applier) Fails(changes []*Change) bool {
	var plan remediate.Plan
	a.Judge(&plan, changes, Arrivals{func(kind schema.GroupKind) bool { return !kube.IsBuiltIn(kind.Group) }, func(string) bool { return true }})
	return plan.Summary.Blocked()
}

func isRefusal(err error) bool {
	// The server answers 500 to an apply with an unknown field, and the client refuses an object without its namespace.
	return kube.IsAnswer(err) || strings.Contains(err.Error(), "failed to create typed patch object") || strings.Contains(err.Error(), "an empty namespace may not be set")
}

// blockerOf describes a refused change to an immutable field.
func blockerOf(c *Change) (v1alpha1.Blocker, bool) {
	ref := kube.RefTo(c.Next)
	b := v1alpha1.Blocker{Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name}
	if c.Live == nil || c.Recreated || !apierrors.IsInvalid(c.Err) {
		return b, false
	}
	for _, path := range remediate.ImmutablePaths(ref.GroupKind(), c.Live) {
		old, next := kube.Value(c.Live, path), kube.Value(c.Want, path)
		if next == nil || kube.Contains(old, next) {
			continue
		}
		b.Fields = append(b.Fields, path)
		if change := (v1alpha1.Change{Field: path, Old: kube.JSON(old), New: kube.JSON(next)}); ref.Kind != "Secret" && len(change.Old+change.New) < 400 {
			b.Changes = append(b.Changes, change)
		}
	}
	if len(b.Fields) == 0 && strings.Contains(c.Err.Error(), "immutable") {
		b.Fields = kube.NamedPaths(c.Err)
	}
	b.Cause = kube.Redact(ref.Kind, c.Err).Error()
	b.Advice = "The Kustomization would apply none of its objects, and we repair only those of HelmReleases. Put the old value back in Git. " + advice(c)
	return b, len(b.Fields) > 0
}

func advice(c *Change) string {
	ref := kube.RefTo(c.Live)
	deletesClaims := kube.Text(c.Live, "spec.persistentVolumeClaimRetentionPolicy.whenDeleted") == "Delete"
	switch {
	case ref.Is(kube.Claims):
		return "Do not set force, because Flux would delete the claim with its data. To get the new value, add a second claim under another name, " +
			"copy the data while the application is stopped, and then have the application use that claim."
	case ref.HoldsData() || deletesClaims || !kube.IsBuiltIn(ref.GroupKind().Group):
		return "Do not set force before you know what would be deleted with the " + ref.Kind + "."
	}
	return fmt.Sprintf("Or annotate the %s in Git with %s: enabled. Flux then deletes it and creates it again, which interrupts it.", ref.Kind, forceKey)
}
