package replace

import (
	"context"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// State is how an undo finds an object. It decides whether the undo waits for an attempt of Flux's to end.
type State int

const (
	// Changed is for an object that is there, with our change. The undo waits, and leaves the object at the time limit.
	Changed State = iota
	// Withdrawn is for an object that has made way for a successor. The undo waits, and goes ahead at the time limit.
	Withdrawn
	// Missing is for an object that is absent in the middle of its replacement. The undo goes ahead at once.
	Missing
)

// UnlessUpgraded keeps an undo from reverting a newer revision. It returns Skip if the undo may go ahead.
//
// An upgrade that has failed may still have new pods running on a Changed object, which is then left too.
// A caller can narrow that with reliesOnChange, which gets the object as that upgrade sent it, or nil if it sent none.
func UnlessUpgraded(ctx context.Context, env *step.Env, of kube.Ref, state State, reliesOnChange func(sent *kube.Object) bool) (step.Result, error) {
	helm, err := env.Helm(ctx)
	switch {
	case err != nil:
		return step.Result{}, err
	case helm.Upgraded > 0:
		return step.Leave("Left %s as it is: Helm has deployed revision %d since", of, helm.Upgraded)
	case helm.Busy && !env.Late && state != Missing:
		return step.Wait("Flux to end its attempt, which may be using %s", of)
	case state != Changed:
		return step.Skip()
	case helm.Busy:
		return step.Leave("Left %s as it is: Flux is at work on the release", of)
	}
	if sent, _ := helm.Sent(of); helm.Tried > 0 && (reliesOnChange == nil || reliesOnChange(sent)) {
		return step.Leave("Left %s as it is: Helm has applied revision %d since, which failed and was not rolled back", of, helm.Tried)
	}
	return step.Skip()
}
