package copier

import (
	"context"
	"time"

	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// staleAfter is the age at which a warm copy is worth another pass before the stop.
const staleAfter = 30 * time.Second

// catchUp is how far such a pass has got.
type catchUp string

const (
	catchingUp catchUp = "copying"
	caughtUp   catchUp = "copied"
)

// CatchUp runs one more warm mover, from start to removal, if the last one ended a while ago.
func (c Copy) CatchUp(ctx context.Context, env *step.Env) (step.Result, error) {
	if c.last.CatchUp == "" {
		if c.Pass != mover.Warm || c.last.Cold || c.Standby().isUsed() || env.Since(c.last.EndedAt) < staleAfter {
			return step.Skip()
		}
		c.last.CatchUp = catchingUp
		if err := env.Save(ctx); err != nil {
			return step.Result{}, err
		}
	}
	if c.last.CatchUp == catchingUp {
		if result, err := c.run(ctx, env); !result.Done {
			return result, err
		}
		c.last.CatchUp = caughtUp
		if err := env.Save(ctx); err != nil {
			return step.Result{}, err
		}
	}
	if result, err := c.Remove(ctx, env); !result.Done {
		return result, err
	}
	return step.Done("Copied and verified what had changed in %s since its warm copy, with Job %s", c.Name, c.jobName(env))
}

// UndoCatchUp removes that mover, if there was one.
func (c Copy) UndoCatchUp(ctx context.Context, env *step.Env) (step.Result, error) {
	if c.last.CatchUp == "" {
		return step.Skip()
	}
	result, err := c.Remove(ctx, env)
	if result.Done {
		c.last.CatchUp = ""
	}
	return result, err
}
