package replace

import (
	"context"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// UnlessAttempted keeps an undo away from an object once Helm has applied a newer revision, which may rely on our change.
func UnlessAttempted(ctx context.Context, env *step.Env, of kube.Ref) (step.Result, error) {
	helm, err := env.Helm(ctx)
	switch {
	case err != nil:
		return step.Result{}, err
	case helm.Upgraded > 0:
		return step.Leave("Left %s as it is: Helm has deployed revision %d since", of, helm.Upgraded)
	case helm.Busy && env.Late:
		return step.Leave("Left %s as it is: Flux is at work on the release", of)
	case helm.Busy:
		return step.Wait("Flux to end its attempt, which may concern %s", of)
	case helm.Tried > 0:
		return step.Leave("Left %s as it is: Helm has applied revision %d since, which failed and was not rolled back", of, helm.Tried)
	}
	return step.Skip()
}
