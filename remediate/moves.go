package remediate

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate/internal/loss"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim"
)

// Follower looks after the moves of claims outside any plan.
type Follower = claim.Follower

// Arms reports whether a plan arms a move whose upgrade has not come yet.
func Arms(plan *v1alpha1.Plan) bool { return slices.ContainsFunc(plan.Steps, claim.IsArming) }

// withMoves puts the moves that the upgrade needs in front of its blockers, whose plans depend on them.
// A refusal of a move's new claim is no blocker, since the move replaces that claim.
func (p *planner) withMoves(ctx context.Context, blockers []*remedy.Blocker) ([]*remedy.Blocker, error) {
	if len(blockers) == 0 || p.drift || p.Target.Unknown {
		return blockers, nil
	}
	var moves []*remedy.Blocker
	for _, move := range p.Offered.Moves {
		switch b, err := claim.FindMove(ctx, &p.Draft, move, blockers); {
		case apierrors.IsForbidden(err):
			p.problem("The move of %s cannot be checked: %v", move.Old(), err)
		case err != nil:
			return nil, err
		case b != nil:
			if moves = append(moves, b); !p.Previews || failsAhead(p.Target, move, blockers) {
				p.moving = append(p.moving, move)
			}
			blockers = slices.DeleteFunc(blockers, func(other *remedy.Blocker) bool { return other.Ref == move.New() })
		}
	}
	return append(moves, blockers...), nil
}

// failsAhead reports whether an upgrade would fail before it deletes the old claim of a move, or starts a pod on the new one.
// Only then is a plan in time for a move that is not armed.
func failsAhead(target *release.Target, move terms.Move, blockers []*remedy.Blocker) bool {
	if slices.ContainsFunc(blockers, func(b *remedy.Blocker) bool { return b.Turn == remedy.BeforeManifest }) {
		return true
	}
	return slices.ContainsFunc(blockers, func(b *remedy.Blocker) bool { return b.Turn == remedy.InManifest }) &&
		!slices.ContainsFunc(target.Wanted(), func(obj *kube.Object) bool {
			return loss.Uses([]*kube.Object{obj}, move.New()) && !slices.ContainsFunc(blockers, func(b *remedy.Blocker) bool { return b.Ref == kube.RefTo(obj) })
		})
}

// withoutMoved leaves out the claims whose data follows the upgrade. For the others, it says how to make it follow.
func (p *planner) withoutMoved(ctx context.Context, target *release.Target, losses []loss.Loss) (left []loss.Loss, _ error) {
	suggested, namespace := slices.Clone(p.Offered.Moves), p.Release.Namespace
	for _, l := range losses {
		i := slices.IndexFunc(p.Offered.Moves, func(m terms.Move) bool { return m.Old() == l.Ref })
		switch {
		case i >= 0 && claim.Renames(target, p.Offered.Moves[i]):
			move := p.Offered.Moves[i]
			linked, err := claim.IsLinked(ctx, &p.Draft, move)
			if err != nil {
				return nil, err
			}
			if linked || slices.Contains(p.moving, move) {
				continue
			}
			l.Advice = p.adviceToArm(move)
		case i >= 0 && !target.Unknown:
			l.Advice += fmt.Sprintf(" The annotation %s moves it to claim %s, which no Deployment, StatefulSet or DaemonSet of the chart mounts in its place.",
				v1alpha1.MoveClaimsAnnotation, p.Offered.Moves[i].To)
		}
		if move := (terms.Move{Namespace: l.Namespace, From: l.Name, To: l.Heir}); l.Heir != "" && (i < 0 || !claim.Renames(target, p.Offered.Moves[i])) {
			suggested = append(slices.DeleteFunc(suggested, move.Overlaps), move)
		}
		left = append(left, l)
	}
	// Only the first message gives the whole value, which may be long.
	whole := fmt.Sprintf("give the HelmRelease the annotation %s: %q", v1alpha1.MoveClaimsAnnotation, terms.FormatMoves(namespace, suggested...))
	if p.Previews {
		whole += ", in a commit of its own before this one"
	}
	for i, l := range left {
		if l.Heir != "" && !slices.Contains(p.Offered.Moves, terms.Move{Namespace: l.Namespace, From: l.Name, To: l.Heir}) {
			left[i].Advice = fmt.Sprintf("To move its data to claim %s, %s. %s", l.Heir, whole, l.Advice)
			whole = "use the same annotation " + v1alpha1.MoveClaimsAnnotation
		}
	}
	return left, nil
}

// armMoves plans the moves that a deployed release asks for. It returns nil if each of them is armed or over.
func (p *planner) armMoves(ctx context.Context) (*Plan, error) {
	summary := &p.plan.Summary
	var unknown []string
	for _, move := range p.Offered.Moves {
		b, err := claim.FindArming(ctx, &p.Draft, move)
		if b != nil && err == nil {
			err = p.planBlocker(ctx, b)
		} else if err == nil {
			var fault string
			if fault, err = p.misnamed(ctx, move); fault != "" {
				unknown = append(unknown, fault)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	switch {
	case len(summary.Blockers) > 0:
		summary.Warnings = unknown
	case len(unknown) > 0:
		summary.Problems = unknown
	default:
		return nil, nil
	}
	p.plan.Revision, summary.MovesClaims, p.identities = p.Target.Latest, true, append(p.identities, "moves")
	p.checkUninstallInMove()
	if err := p.checkPermissions(ctx); err != nil {
		return nil, err
	}
	return p.identify(), p.freeze()
}

func (p *planner) checkUninstallInMove() {
	if cure := p.request.Uninstall.AfterUpgrade; cure != "" {
		p.problem("If the upgrade failed, Flux would uninstall the release, and the application would start empty: %s", cure)
	}
}

// misnamed says what is wrong with a move whose old claim does not exist. It returns "" if that claim exists, or if the move is over.
func (p *planner) misnamed(ctx context.Context, move terms.Move) (string, error) {
	if old, err := move.Old().Get(ctx, p.Client); old != nil || err != nil {
		return "", err
	}
	fault := fmt.Sprintf("The annotation %s names %s, which does not exist.", v1alpha1.MoveClaimsAnnotation, move.Old())
	switch heir, err := move.New().Get(ctx, p.Client); {
	case heir == nil:
		return fault, err
	case heir.GetAnnotations()[v1alpha1.PlanAnnotation] != "":
		return "", nil
	}
	return fmt.Sprintf("%s If the names are swapped, write %s=%s: the old name comes first. Otherwise take the entry out.", fault, move.To, move.From), nil
}

// ForeseeMoves returns a plan that only says which moves are armed. It is for a change that leads to no upgrade.
func ForeseeMoves(ctx context.Context, request Request) (*Plan, error) {
	p := newPlanner(request)
	p.Target = &release.Target{}
	return p.plan, p.noteMoves(ctx)
}

// noteMoves tells in a preview whether each move is armed.
func (p *planner) noteMoves(ctx context.Context) error {
	for _, move := range p.Offered.Moves {
		old, err := move.Old().Get(ctx, p.Client)
		linked, fault := false, ""
		if old != nil {
			linked, err = claim.IsLinked(ctx, &p.Draft, move)
		} else if err == nil {
			fault, err = p.misnamed(ctx, move)
		}
		switch made, _ := loss.Definition(p.Target.Wanted(), move.New()); {
		case apierrors.IsForbidden(err):
			p.uncheck("It is not checked whether the move of %s is armed: %v", move.Old(), err)
		case err != nil:
			return err
		case fault != "":
			p.note("%s", fault)
		case old == nil:
			p.note("The move of %s to claim %s is over. Take it out of the annotation %s.", move.Old(), move.To, v1alpha1.MoveClaimsAnnotation)
		case !linked:
			p.note("The move of %s to claim %s is not armed yet. The controller arms it once the annotation is on the cluster, and %s has your consent.",
				move.Old(), move.To, v1alpha1.MoveClaim)
		case made != nil && (p.Holds(move.Old()) || loss.Uses(p.Target.Wanted(), move.Old())):
			p.problem("The chart has both %s and claim %s, and only one of them can have the volume. Take the old claim out of the chart, or disarm the move first.",
				move.Old(), move.To)
		default:
			p.note("The move of %s to claim %s is armed.", move.Old(), move.To)
			if made != nil {
				p.checkUninstallInMove()
			}
		}
	}
	return nil
}

func (p *planner) adviceToArm(move terms.Move) string {
	if p.Previews {
		return fmt.Sprintf("Its move to claim %s is not armed. An annotation in the same commit as the upgrade may come too late. "+
			"Merge it first, give the plan that arms the move your consent, and check again.", move.To)
	}
	return fmt.Sprintf("Its data has not been moved to claim %s.", move.To)
}
