package remediate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate/internal/loss"
)

// Removed is a change that no upgrade makes: an uninstall, or what a Kustomization applies and prunes.
type Removed = loss.Removal

// Removal is such a change, with the losses that are accepted.
type Removal struct {
	Removed
	// Acceptor names the object on which a loss can be accepted in the same commit.
	Acceptor string
	// Accepted are the entries of that object's annotation. They count only if they name an object in full.
	Accepted []string
}

// Erasure is an object with data that would be deleted.
type Erasure struct {
	kube.Ref
	Text string
}

// ForeseeRemoval returns a plan with the data that a removal would lose.
func ForeseeRemoval(ctx context.Context, request Request, removal Removal) (*Plan, error) {
	plan := &Plan{}
	losses, left, err := loss.InRemoval(ctx, request.Cluster, removal.Removed)
	if apierrors.IsForbidden(err) {
		plan.Unchecked = append(plan.Unchecked, fmt.Sprintf("We cannot check whether data would be lost: %v", err))
	} else if err != nil {
		return plan, err
	}
	for _, claim := range left {
		plan.Notes = append(plan.Notes, claim.String()+" stays with its data, and nothing would use it any more.")
	}
	var all []kube.Ref
	for _, l := range losses {
		all = append(all, l.Ref)
	}
	for _, l := range losses {
		entry := terms.DeletionEntry(l.Ref)
		switch {
		case l.Fate == loss.DeletedEmpty:
			plan.Notes = append(plan.Notes, l.What)
		case slices.Contains(removal.Accepted, strings.ToLower(entry)) || request.Terms.AcceptsDeletion(l.Ref, all) != "":
			plan.Summary.Warnings = append(plan.Summary.Warnings, l.What+" The annotation "+v1alpha1.AcceptDeletionAnnotation+" accepts that.")
		default:
			text := fmt.Sprintf("%s %s If you do not need it, list %s in the annotation %s of %s.", l.What, l.Advice, entry, v1alpha1.AcceptDeletionAnnotation, removal.Acceptor)
			plan.Summary.Deletions = append(plan.Summary.Deletions, text)
			plan.noteErasure(l)
		}
	}
	return plan, nil
}

func (p *Plan) noteErasure(l loss.Loss) {
	if l.Fate == loss.Deleted {
		p.Erasures = append(p.Erasures, Erasure{l.Ref, l.What})
	}
}

// KnowsKind reports whether ImmutablePaths is complete for a kind.
func KnowsKind(kind schema.GroupKind) bool { return table.Of(kind) != nil }

// ImmutablePaths returns the fields that Kubernetes may refuse to update in an object. Live is nil if it is not known.
func ImmutablePaths(kind schema.GroupKind, live *kube.Object) (paths []string) {
	if k := table.Of(kind); k != nil {
		for _, f := range k.Fields {
			if !f.Sealed || live == nil || kube.Value(live, "immutable") == true {
				paths = append(paths, f.Paths()...)
			}
		}
	}
	return paths
}
