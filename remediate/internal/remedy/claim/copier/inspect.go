package copier

import (
	"context"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// NewInspector returns the mover that proves that the claim under a move's new name is empty.
func NewInspector(move volume.Move, placement Placement, setup remedy.Setup) Copy {
	state := step.Note[moverState](setup.Notes, "inspector/"+move.ID())
	return Copy{Move: move, Placement: placement, Settings: setup.Mover, Role: "inspect", Pass: mover.Inspect, state: state}
}

// trialRole is the role of an inspector that looks into an empty directory.
const trialRole = "trial"

// Trial returns an inspector that needs no claim. It shows whether the real one can run, while the application still has the claim.
func (c Copy) Trial() Copy { return c.As(trialRole, mover.Inspect) }

// ProveEmpty runs the inspector.
func (c Copy) ProveEmpty(ctx context.Context, env *step.Env) (step.Result, error) {
	return c.run(ctx, env)
}

func (c Copy) notProvenEmpty(report mover.Report) error {
	return step.Failf("claim %s is not replaced, because it is not proven empty: %s. If you do not need its data, list %s in the annotation %s",
		c.Heir.Name, report.Error, c.Heir.Name, v1alpha1.AcceptDeletionAnnotation)
}
