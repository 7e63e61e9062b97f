package remediate

import (
	"context"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// remedy is how one v1alpha1.Remedy is planned and carried out.
type remedy struct {
	// plan adds the blocker's repair to the plan, and returns its impact.
	// An error from step.Failf says why the remedy would not work, and what to change.
	plan func(context.Context, *planner, *blocker) (string, error)
	// steps adds the steps of a repair.
	steps func(*replace.Change, *stages)
}

// stages are the places in a plan where a remedy can put steps.
type stages struct {
	// waits come before anything is changed, replacements after the warm copies, and deletions last.
	waits, replacements, deletions []step.Step
}

// remedyOf is a function because planning a StatefulSet plans its claims, which a variable could not refer to.
func remedyOf(name v1alpha1.Remedy) remedy {
	return map[v1alpha1.Remedy]remedy{
		v1alpha1.RecreateService:   {planService, recreate},
		v1alpha1.OrphanStatefulSet: {planStatefulSet, statefulSetSteps},
		v1alpha1.MigratePVC:        {planClaim, recreate},
		v1alpha1.OrphanWorkload:    {planWorkload, recreate},
		v1alpha1.SwitchStrategy:    {planStrategy, strategySteps},
		v1alpha1.RerunJob:          {planJob, jobSteps},
		v1alpha1.RecreateObject:    {planObject, recreate},
	}[name]
}

func recreate(change *replace.Change, into *stages) {
	into.replacements = append(into.replacements, change.Recreate())
}
