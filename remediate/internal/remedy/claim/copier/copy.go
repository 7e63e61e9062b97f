// Package copier runs movers: the pods that copy a claim's data and verify the copy.
package copier

import (
	"cmp"
	"context"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// Copy is one run of a mover for one claim. Its methods are the steps that start, await and remove that mover.
type Copy struct {
	volume.Move
	Placement Placement
	Settings  moverpod.Settings
	// Role tells the claim's movers apart.
	Role  string
	Pass  mover.Pass
	state *moverState
}

// moverState is shared by all movers of a claim, and stored with the plan.
type moverState struct {
	Node    string    `json:"node,omitempty"`
	EndedAt time.Time `json:"endedAt,omitzero"`
	// Image is the image of the claim's last Job. It is empty if that Job ran the mover as a subcommand of the controller.
	Image string `json:"image,omitempty"`
	// Work is the mover's count of work when it last showed progress.
	Work    int64   `json:"work,omitempty"`
	CatchUp catchUp `json:"catchUp,omitempty"`
	// Cold is set once the warm copy or the snapshot has been given up.
	Cold    bool        `json:"cold,omitempty"`
	Standby standbyNote `json:"standby,omitzero"`
	// Replaced counts the movers that the cluster has interrupted.
	Replaced int       `json:"replaced,omitempty"`
	Lost     lostMover `json:"lost,omitzero"`
	// Forecast is how long the last pass should take, going by the movers before it.
	Forecast time.Duration `json:"forecast,omitempty"`
	// Clones counts the snapshots that have been copied since a last pass was tried.
	Clones int       `json:"clones,omitempty"`
	Flush  flushNote `json:"flush,omitzero"`
	// Watched is the application's pod, and Epoch counts the breaks in which a node may have crashed.
	Watched watchedPod `json:"watched,omitzero"`
	Epoch   int        `json:"epoch,omitempty"`
	Labels  labelNote  `json:"labels,omitzero"`
	// NoRoot is set once the Job controller has been refused a mover that runs as root.
	NoRoot bool `json:"noRoot,omitempty"`
}

// New returns the base from which As makes each of a claim's movers.
func New(move volume.Move, placement Placement, setup remedy.Setup) Copy {
	return Copy{Move: move, Placement: placement, Settings: setup.Mover, state: step.Note[moverState](setup.Notes, "movers/"+move.ID())}
}

// As returns one of the claim's movers.
func (c Copy) As(role string, pass mover.Pass) Copy {
	c.Role, c.Pass = role, pass
	return c
}

// isInStop reports whether the mover runs after the fence. A restore's last pass comes before the stop.
func (c Copy) isInStop() bool { return c.Pass == mover.Final && c.Source == nil }

func (c Copy) jobName(env *step.Env) string { return c.Derived(c.Role, env.Status.PlanID) }

// find returns the mover's Job and pods, as far as they exist.
func (c Copy) find(ctx context.Context, env *step.Env) (*batchv1.Job, []corev1.Pod, error) {
	var pods corev1.PodList
	if err := env.Client.List(ctx, &pods, client.InNamespace(c.Namespace),
		client.MatchingLabels{batchv1.JobNameLabel: c.jobName(env), v1alpha1.PlanLabel: env.Status.PlanID}); err != nil {
		return nil, nil, err
	}
	job := &batchv1.Job{}
	if found, err := kube.Find(ctx, env.Client, c.Namespace, c.jobName(env), job); !found || job.Labels[v1alpha1.PlanLabel] != env.Status.PlanID {
		return nil, pods.Items, err
	}
	return job, pods.Items, nil
}

// Start creates the mover's Job.
func (c Copy) Start(ctx context.Context, env *step.Env) (step.Result, error) {
	if err := c.CheckOwnership(ctx, env); err != nil {
		return step.Result{}, err
	}
	job, _, err := c.find(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if job == nil {
		if job, err = c.newJob(ctx, env); err != nil {
			return step.Result{}, err
		}
		if err := env.Client.Create(ctx, job); err != nil {
			return step.Result{}, err
		}
	}
	if slices.ContainsFunc(job.Spec.Template.Spec.Containers, runsMoverProgram) {
		// The Job's own image will not do, because an admission webhook may have pointed it at a mirror.
		c.state.Image = c.Settings.Image
	}
	if c.Source != nil {
		return step.Done("Started Job %s/%s for the data of %s", c.Namespace, job.Name, c.Source.Name)
	}
	if c.readsClone() {
		return step.Done("Started Job %s/%s to copy the snapshot of %s while the application runs", c.Namespace, job.Name, c.Name)
	}
	return step.Done("Started Job %s/%s to %s", c.Namespace, job.Name, map[mover.Pass]string{
		mover.Prepare: "check the new volume. " + c.Name + " cannot be read while the application runs",
		mover.Flush:   "write " + c.Name + " through to its disk",
		mover.Warm:    "copy " + c.Name + " while the application runs",
		mover.Final:   "copy and verify what has changed in " + c.Name,
	}[c.Pass])
}

// newJob returns the Job for this mover, without creating it.
func (c Copy) newJob(ctx context.Context, env *step.Env) (*batchv1.Job, error) {
	var err error
	if c.Placement, err = c.fitted(ctx, env); err != nil {
		return nil, err
	}
	// The plan may have been frozen before root was forbidden.
	if c.Placement.Root && c.Settings.NoRoot {
		return nil, step.Failf("the plan's mover would run as root, and %w", errNoRoot)
	}
	node, err := c.node(ctx, env)
	if err != nil {
		return nil, err
	}
	c.Placement.NoReadOnly = c.Placement.NoReadOnly || c.state.Cold
	t := task{PlanID: env.Status.PlanID, Role: c.Role, Pass: c.Pass, Node: node, Epoch: c.state.Epoch, Reclaim: c.Note.Copied && c.Note.Unmarked}
	// The last mover does not insist on its node either.
	t.Prefer = c.standsInForLast()
	if c.readsClone() {
		t.Clone = c.CloneName(t.PlanID)
		if t.Witness, err = c.witness(ctx, env); err != nil {
			return nil, err
		}
	}
	return c.Placement.job(c.Claim, c.Settings, t), nil
}

// standsInForLast reports whether the mover only shows that the last one can run. A snapshot's proofs hold only on the node that has them.
func (c Copy) standsInForLast() bool {
	return c.state.CatchUp == checking || c.Pass == mover.Prepare && c.state.Clones > 0
}

func runsMoverProgram(c corev1.Container) bool { return slices.Contains(c.Command, mover.Program) }

// node returns the node for the mover. That is the consumer's node, or for a clone and the last pass the node of the mover before it.
func (c Copy) node(ctx context.Context, env *step.Env) (string, error) {
	// The new volume was made for the first mover's node, and the application may have started elsewhere since.
	if c.Pass == mover.Final || c.readsClone() || c.standsInForLast() {
		return c.state.Node, nil
	}
	if c.Pass == mover.Flush {
		return c.state.Flush.Node, nil
	}
	if c.Vacant || c.Pass == mover.Inspect {
		// The consumer's node may have gone with the volume, or have nothing to do with it.
		return "", nil
	}
	return consumer.NodeOf(ctx, env.Client, c.Namespace, c.Name)
}

// run is Start and Finish in one step.
func (c Copy) run(ctx context.Context, env *step.Env) (step.Result, error) {
	if !c.isLost() {
		if _, err := c.Start(ctx, env); err != nil {
			return step.Result{}, err
		}
	}
	return c.Finish(ctx, env)
}

// Finish waits for the mover's result. It reads the container's state, because the Job reports the end much later.
func (c Copy) Finish(ctx context.Context, env *step.Env) (step.Result, error) {
	job, pods, err := c.find(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	switch {
	case c.isLost() && (job == nil || job.UID == c.state.Lost.Job):
		return c.replace(ctx, env)
	case job == nil:
		return step.Result{}, step.Failf("somebody else has deleted the mover %s", c.jobName(env))
	}
	c.state.Lost = lostMover{}
	var pod *corev1.Pod
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return metav1.IsControlledBy(&pod, job) }); i >= 0 {
		pod = &pods[i]
	} else if job.Status.Failed == 0 && job.Status.Succeeded == 0 {
		return c.awaitPod(ctx, env, job)
	} else if job.Status.Succeeded > 0 && c.Pass == mover.Final {
		// The mover has taken its mark off the new volume, so another one would take the copy for somebody else's data.
		return step.Result{}, step.Failf("the pod of the mover %s was deleted before its report was read", job.Name)
	}
	why := c.interruption(env, pod)
	if why == "" {
		if why, err = c.misplacement(ctx, env, pod); err != nil {
			return step.Result{}, err
		}
	}
	if why != "" {
		if err := c.markLost(env, job.UID, pod, why); err != nil {
			return step.Result{}, err
		}
		if err := env.Save(ctx); err != nil {
			return step.Result{}, err
		}
		return c.replace(ctx, env)
	}
	state := stateOf(pod)
	switch {
	case state.Terminated != nil:
		if c.Pass != mover.Flush {
			c.state.Node = pod.Spec.NodeName
		}
		return c.handleExit(env, state.Terminated)
	case state.Running != nil:
		return c.progress(ctx, env, pod)
	}
	return c.explainPending(ctx, env, pod, state.Waiting)
}

func stateOf(pod *corev1.Pod) corev1.ContainerState {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == moverContainer {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

// Discard deletes the mover without waiting for its pod, so that a stopped application can start sooner.
// A refusal does not keep the application down either. AwaitDiscarded must try again once the application has been started.
func (c Copy) Discard(ctx context.Context, env *step.Env) (step.Result, error) {
	if gone, err := c.hasten(ctx, env); !gone && c.mayRelabel() && !env.Late {
		return c.waitingToGo(env), err
	}
	return step.Skip()
}

// hasten deletes the mover, and gives its pod the shortest grace period, since the application may need the volume that it holds.
func (c Copy) hasten(ctx context.Context, env *step.Env) (gone bool, err error) {
	pods, gone, err := c.delete(ctx, env)
	if err != nil {
		return false, err
	}
	for _, pod := range pods {
		err = cmp.Or(err, kube.Hasten(ctx, env.Client, &pod, 1))
	}
	return gone, err
}

// AwaitDiscarded keeps the next mover from working beside one that has been discarded.
func (c Copy) AwaitDiscarded(ctx context.Context, env *step.Env) (step.Result, error) {
	if result, err := c.Remove(ctx, env); !result.Done {
		return result, err
	}
	if c.isLost() {
		c.state.Lost = lostMover{}
	}
	return step.Skip()
}

// Remove deletes the mover and waits for its pod to go, because even a finished pod holds the claims that it mounts.
func (c Copy) Remove(ctx context.Context, env *step.Env) (step.Result, error) {
	_, gone, err := c.delete(ctx, env)
	switch {
	case err != nil:
		return step.Result{}, err
	case gone:
		return step.Done("Job %s/%s is gone", c.Namespace, c.jobName(env))
	}
	return c.waitingToGo(env), nil
}

func (c Copy) waitingToGo(env *step.Env) step.Result {
	result := step.Waiting("the mover %s to go", c.jobName(env))
	result.Stuck = v1alpha1.StuckPodNotStopping
	return result
}

// delete deletes the mover, and returns the pods that it had.
func (c Copy) delete(ctx context.Context, env *step.Env) (pods []corev1.Pod, gone bool, err error) {
	job, pods, err := c.find(ctx, env)
	if err != nil || job == nil && len(pods) == 0 {
		return nil, err == nil, err
	}
	if err := c.CheckOwnership(ctx, env); err != nil {
		return nil, false, err
	}
	if job != nil {
		err = kube.Delete(ctx, env.Client, job)
	} else if metav1.GetControllerOf(&pods[0]) == nil {
		// Somebody has deleted the Job without its pod.
		err = kube.Delete(ctx, env.Client, &pods[0])
	}
	return pods, false, err
}
