package policy

import (
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/terms"
)

func parseMoves(hr *helmv2.HelmRelease) (moves []terms.Move, faults []string) {
	moves, faults = terms.ParseMoves(hr.Annotations[v1alpha1.MoveClaimsAnnotation], hr.GetReleaseNamespace())
	for i, fault := range faults {
		faults[i] = v1alpha1.MoveClaimsAnnotation + " is not understood, so it arms and disarms nothing there: " + fault
	}
	return moves, faults
}

// AsksForMoves reports whether the release's annotation lists a move.
func AsksForMoves(hr *helmv2.HelmRelease) bool {
	moves, _ := parseMoves(hr)
	return len(moves) > 0
}

func isUnrecoveredMove(rem *v1alpha1.Remediation) bool {
	return rem.Status.MovesClaims && AwaitsRecovery(rem)
}

// OpenMoves returns the moves that a plan has begun, and that the controller has not yet cleared up after.
// The list only says where to look. Whether a move is the release's shows on its volume.
func OpenMoves(hr *helmv2.HelmRelease) (open []terms.Move) {
	// Two entries may share a claim, if the user has changed an entry since.
	for entry := range strings.SplitSeq(hr.Annotations[v1alpha1.MovingAnnotation], ",") {
		if moves, _ := terms.ParseMoves(entry, ""); len(open) < 2*terms.MaxMoves {
			open = append(open, moves...)
		}
	}
	return open
}

// MovesToFollow returns the open moves, and those that the release asks for. Somebody may have replaced the release's annotations.
func MovesToFollow(hr *helmv2.HelmRelease) []terms.Move {
	open := OpenMoves(hr)
	asked, _ := parseMoves(hr)
	return append(open, slices.DeleteFunc(asked, func(m terms.Move) bool { return slices.Contains(open, m) })...)
}

// MovesToKeep returns the moves that must not be disarmed. A slip in the annotation is no wish to disarm any.
func MovesToKeep(hr *helmv2.HelmRelease) []terms.Move {
	asked, faults := parseMoves(hr)
	if len(faults) > 0 {
		return MovesToFollow(hr)
	}
	return asked
}

// SetOpenMoves records the open moves on a release.
func SetOpenMoves(hr *helmv2.HelmRelease, open []terms.Move) {
	if len(open) == 0 {
		delete(hr.Annotations, v1alpha1.MovingAnnotation)
		controllerutil.RemoveFinalizer(hr, v1alpha1.MovingFinalizer)
		return
	}
	metav1.SetMetaDataAnnotation(&hr.ObjectMeta, v1alpha1.MovingAnnotation, terms.FormatMoves("", open...))
	if hr.DeletionTimestamp == nil {
		controllerutil.AddFinalizer(hr, v1alpha1.MovingFinalizer)
	}
}
