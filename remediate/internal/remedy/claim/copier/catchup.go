package copier

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

const (
	// staleAfter is the age at which a warm copy is worth another pass before the stop.
	staleAfter = 30 * time.Second
	// recheckAfter is the age at which a mover no longer shows that the next can run. A pull secret or a policy may have changed since.
	recheckAfter = 10 * time.Minute
)

// catchUp says how far the mover that catches up has got.
type catchUp string

const (
	catchingUp catchUp = "copying"
	caughtUp   catchUp = "copied"
	// A mover that is stranded gives way to one that only checks the new volume, on the node where the last pass will run.
	stranded catchUp = "stranded"
	checking catchUp = "checking"
	checked  catchUp = "checked"
)

// CatchUp runs one more mover before the stop, from its start to its removal, if that is needed.
func (c Copy) CatchUp(ctx context.Context, env *step.Env) (step.Result, error) {
	if c.state.Cold || c.state.CatchUp == checking {
		c.Pass = mover.Prepare
	}
	next := catchingUp
	switch c.state.CatchUp {
	case "":
		if !c.needsCatchUp(env) {
			return step.Skip()
		}
	case catchingUp:
		switch result, err := c.run(ctx, env); {
		case result.Done:
			next = caughtUp
		case err == nil && c.isStranded(ctx, env):
			next = stranded
			if c.Pass == mover.Warm {
				c.beginEpoch(ctx, env, "has moved to a node on which no mover can run")
			}
		default:
			return result, err
		}
	case stranded:
		if result, err := c.Remove(ctx, env); !result.Done {
			return result, err
		}
		next = checking
	case checking:
		if result, err := c.run(ctx, env); !result.Done {
			return result, err
		}
		next = checked
	default:
		return c.endCatchUp(ctx, env)
	}
	c.state.CatchUp = next
	if err := env.Save(ctx); err != nil {
		return step.Result{}, err
	}
	return c.CatchUp(ctx, env)
}

// CheckBeforeFlush is CatchUp before the stop for a snapshot. The last stop then has a CatchUp of its own.
func (c Copy) CheckBeforeFlush(ctx context.Context, env *step.Env) (step.Result, error) {
	if !c.Flushes() {
		return step.Skip()
	}
	result, err := c.CatchUp(ctx, env)
	if result.Done {
		c.state.CatchUp = ""
	}
	return result, err
}

func (c Copy) endCatchUp(ctx context.Context, env *step.Env) (step.Result, error) {
	switch result, err := c.Remove(ctx, env); {
	case !result.Done:
		return result, err
	case c.state.CatchUp == checked:
		return step.Done("Left the changes to %s to the last pass, because the application has moved to a node on which no mover can run", c.Name)
	case c.Pass == mover.Prepare:
		return step.Done("Checked the new volume for %s again, with Job %s and image %s", c.Name, c.jobName(env), c.Settings.Image)
	}
	return step.Done("Copied and verified what had changed in %s since its warm copy, with Job %s", c.Name, c.jobName(env))
}

// strandedAfter outlasts a node that is full for a moment.
const strandedAfter = 30 * time.Second

// isStranded reports whether the mover cannot follow the application to another node, as when the new volume is local to the first.
// The last pass may still be made there, once the application has let go of the old volume.
func (c Copy) isStranded(ctx context.Context, env *step.Env) bool {
	_, pods, _ := c.find(ctx, env)
	return !c.isLost() && c.state.Node != "" && slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
		node := requiredNode(&pod)
		return isUnschedulable(&pod) && node != "" && node != c.state.Node && !env.Within("stranded/"+string(pod.UID), strandedAfter)
	})
}

// needsCatchUp reports whether the last mover has ended long ago, or the movers' image has changed since.
// A mover that cannot run must fail while the application still runs, and not in the stop.
func (c Copy) needsCatchUp(env *step.Env) bool {
	if c.Standby().isUsed() {
		return false
	}
	age := env.Since(c.state.EndedAt)
	return c.state.Image != c.Settings.Image || age >= recheckAfter || c.Pass == mover.Warm && age >= staleAfter
}

// UndoCatchUp removes the mover that CatchUp has started, if there was one.
func (c Copy) UndoCatchUp(ctx context.Context, env *step.Env) (step.Result, error) {
	if c.state.CatchUp == "" {
		return step.Skip()
	}
	result, err := c.Remove(ctx, env)
	if result.Done {
		c.state.CatchUp = ""
	}
	return result, err
}
