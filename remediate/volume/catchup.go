package volume

import (
	"context"
	"time"

	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// staleAfter is the age at which a warm copy is worth another pass before the stop.
const staleAfter = 30 * time.Second

// The states of a catch-up.
const (
	catchingUp = iota + 1
	caughtUp
)

// ifStale runs one more warm mover, from start to removal, if the last one ended a while ago.
func (c copying) ifStale(ctx context.Context, env *step.Env) (step.Result, error) {
	if c.noted(env, "catch-up") == 0 {
		if c.Exclusive || time.Since(time.Unix(c.noted(env, "copied"), 0)) < staleAfter {
			return step.Skip()
		}
		c.note(env, "catch-up", catchingUp)
		if err := env.Save(ctx); err != nil {
			return step.Result{}, err
		}
	}
	if c.noted(env, "catch-up") == catchingUp {
		if _, err := c.start(ctx, env); err != nil {
			return step.Result{}, err
		}
		if result, err := c.finish(ctx, env); !result.Done {
			return result, err
		}
		c.note(env, "catch-up", caughtUp)
		if err := env.Save(ctx); err != nil {
			return step.Result{}, err
		}
	}
	if result, err := c.remove(ctx, env); !result.Done {
		return result, err
	}
	return step.Done("Copied and verified what had changed in %s since its warm copy, with Job %s", c.Name, c.jobName(env))
}

func (c copying) removeIfStarted(ctx context.Context, env *step.Env) (step.Result, error) {
	if c.noted(env, "catch-up") == 0 {
		return step.Skip()
	}
	return c.remove(ctx, env)
}
