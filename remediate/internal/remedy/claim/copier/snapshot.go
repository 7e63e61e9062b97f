package copier

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
)

// Nothing in the API shows that a volume has been unmounted, and its last writes may still be in a node's memory. So a mover
// flushes the volume on that node before the snapshot. Its witness lets the next mover trust what was older than the flush.

type flushNote struct {
	// Node is where the application ran before the stop.
	Node    string `json:"node,omitempty"`
	Witness string `json:"witness,omitempty"`
	// Epoch is the one in which the witness holds.
	Epoch int `json:"epoch,omitempty"`
}

func (c Copy) readsClone() bool { return c.Pass == mover.Warm && c.Snapshot != nil }

// PrepareFlush notes the application's node, and forgets the witness of an earlier snapshot.
func (c Copy) PrepareFlush(ctx context.Context, env *step.Env) (step.Result, error) {
	node, err := consumer.NodeOf(ctx, env.Client, c.Namespace, c.Name)
	c.state.Flush, c.Note.CutInStop = flushNote{Node: node}, false
	return step.SkipUnless(err)
}

// witness returns what the clone's mover may trust, or "". A snapshot that was cut after the stop may hold writes whose ctimes are from
// another node's clock. They could seem older than the flush.
func (c Copy) witness(ctx context.Context, env *step.Env) (string, error) {
	if !c.Note.CutInStop && c.state.Flush.Witness != "" {
		if node, err := consumer.NodeOf(ctx, env.Client, c.Namespace, c.Name); err != nil || node != c.state.Flush.Node {
			return "", err
		}
	}
	return c.state.Flush.Witness, nil
}

// wantsSnapshot reports whether this try begins with a snapshot. A copy that outlasts each maintenance window would never reach
// its stop, so a try that has only been put off does without. A flushed volume gets one more, because that copies only the changes.
func (c Copy) wantsSnapshot() bool {
	return !c.state.Cold && (c.state.Clones == 0 || c.state.Clones == 1 && c.Snapshot.InStop && !c.isRelabelledAtStart())
}

// IfSnapshotting returns a step function that does nothing in a try without a snapshot.
func (c Copy) IfSnapshotting(do step.Func) step.Func {
	return func(ctx context.Context, env *step.Env) (step.Result, error) {
		if !c.wantsSnapshot() {
			return step.Skip()
		}
		return do(ctx, env)
	}
}

// OrCold returns a step function that gives the snapshot up if it fails or takes too long.
func (c Copy) OrCold(do step.Func) step.Func {
	return c.IfSnapshotting(func(ctx context.Context, env *step.Env) (step.Result, error) {
		result, err := do(ctx, env)
		switch {
		case step.IsFinal(err), err != nil && env.Late:
			return c.giveUpSnapshot(ctx, env, err.Error())
		case err == nil && isStalled(env, result):
			return c.giveUpSnapshot(ctx, env, "no progress: "+result.Message)
		}
		return result, err
	})
}

func isStalled(env *step.Env, result step.Result) bool {
	return env.Late && !result.Done && !result.Progressed
}

// giveUpSnapshot turns to a cold copy, provided that the plan allows one. Otherwise the plan fails, since the user has approved only short stops.
func (c Copy) giveUpSnapshot(ctx context.Context, env *step.Env, why string) (step.Result, error) {
	if why = kube.Shorten(why, 500); !c.Placement.Fallback {
		return step.Result{}, step.Failf("%s. To copy in one long stop instead, set %s: %s", why, v1alpha1.ColdCopyAnnotation, v1alpha1.ColdCopyNoSnapshot)
	}
	return step.SkipUnless(c.goCold(ctx, env, why))
}

// CreateClone asks for the clone, on the node where its mover will run.
func (c Copy) CreateClone(ctx context.Context, env *step.Env) (step.Result, error) {
	return c.CreateCloneOn(ctx, env, c.state.Node)
}

// FinishClone is Finish for the mover that reads the clone. Only a mover that cannot start gives the snapshot up,
// because any other failure would recur in a cold copy.
func (c Copy) FinishClone(ctx context.Context, env *step.Env) (step.Result, error) {
	if result, err := c.OrCold(c.CheckClone)(ctx, env); !result.Done || !c.wantsSnapshot() {
		return result, err
	}
	result, err := c.Finish(ctx, env)
	if result.Done {
		c.state.Clones++
	}
	if stillRunning := result.Again > 0; err != nil || stillRunning || !isStalled(env, result) {
		return result, err
	}
	return c.giveUpSnapshot(ctx, env, "no progress: "+result.Message)
}

// explainClone is done unless the mover waits for the clone's volume.
func (c Copy) explainClone(ctx context.Context, env *step.Env, pod *corev1.Pod) (step.Result, error) {
	clone, err := c.LiveClone(ctx, env)
	if err != nil || clone.Status.Phase != corev1.ClaimPending {
		return step.SkipUnless(err)
	}
	return step.Wait("a volume to be made of the snapshot, for claim %s%s%s", clone.Name,
		kube.LastWarning(ctx, env.Client, clone), kube.LastWarning(ctx, env.Client, pod))
}
