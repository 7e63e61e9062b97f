package volume

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/mover"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// copying is one mover's run.
type copying struct {
	*Claim
	options Options
	// name tells the claim's movers apart.
	name string
	pass mover.Pass
}

func (c *Claim) noted(env *step.Env, what string) int64 {
	number, _ := strconv.ParseInt(env.Noted(what+"/"+c.String()), 10, 64)
	return number
}

func (c *Claim) note(env *step.Env, what string, number int64) {
	env.Note(what+"/"+c.String(), strconv.FormatInt(number, 10))
}

func (c copying) jobName(env *step.Env) string { return c.derived(c.name, env.Status.PlanID) }

// find returns the mover's Job and pods, as far as they exist.
func (c copying) find(ctx context.Context, env *step.Env) (*batchv1.Job, []corev1.Pod, error) {
	var pods corev1.PodList
	if err := env.Client.List(ctx, &pods, client.InNamespace(c.Namespace),
		client.MatchingLabels{batchv1.JobNameLabel: c.jobName(env), v1alpha1.PlanLabel: env.Status.PlanID}); err != nil {
		return nil, nil, err
	}
	job := &batchv1.Job{}
	if found, err := step.Find(ctx, env.Client, c.Namespace, c.jobName(env), job); !found || job.Labels[v1alpha1.PlanLabel] != env.Status.PlanID {
		return nil, pods.Items, err
	}
	return job, pods.Items, nil
}

func (c copying) start(ctx context.Context, env *step.Env) (step.Result, error) {
	if _, err := c.mustBeMarked(ctx, env, c.Volume); err != nil {
		return step.Result{}, err
	}
	job, _, err := c.find(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if job == nil {
		node, err := c.node(ctx, env)
		if err != nil {
			return step.Result{}, err
		}
		job = c.job(c.options, env.Status.PlanID, c.name, c.pass, node)
		if err := env.Client.Create(ctx, job); err != nil {
			return step.Result{}, err
		}
	}
	return step.Done("Started Job %s/%s to %s", c.Namespace, job.Name, map[mover.Pass]string{
		mover.Prepare: "check the new volume. ReadWriteOncePod allows no copy while the application runs",
		mover.Warm:    "copy " + c.Name + " while the application runs",
		mover.Final:   "copy and verify what has changed in " + c.Name,
	}[c.pass])
}

// node returns where the mover should run: beside the consumer, or for the last pass where the one before ran.
func (c copying) node(ctx context.Context, env *step.Env) (string, error) {
	if c.pass == mover.Final {
		return env.Noted("node/" + c.String()), nil
	}
	pods, err := podsMounting(ctx, env.Client, c.Namespace, c.Name)
	return attachedTo(pods), err
}

// attachedTo returns the node on which a ReadWriteOnce volume can be shared. A rollout may have put a second pod
// on another node, where it waits for the volume for ever.
func attachedTo(pods []corev1.Pod) string {
	rank := func(pod corev1.Pod) int {
		mounted := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionTrue
		})
		switch {
		case pod.Status.Phase != corev1.PodRunning && !mounted:
			return 0
		case pod.DeletionTimestamp != nil:
			return 1
		}
		return 2
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !mayWrite(pod) })
	if len(pods) == 0 {
		return ""
	}
	return slices.MaxFunc(pods, func(a, b corev1.Pod) int { return rank(a) - rank(b) }).Spec.NodeName
}

// finish goes on as soon as the container has exited, which is well before the Job says so.
func (c copying) finish(ctx context.Context, env *step.Env) (step.Result, error) {
	job, pods, err := c.find(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	if job == nil {
		return step.Result{}, step.Failf("somebody else has deleted the mover %s", c.jobName(env))
	}
	i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return metav1.IsControlledBy(&pod, job) })
	if i < 0 {
		if job.Status.Failed > 0 || job.Status.Succeeded > 0 {
			return step.Result{}, step.Failf("the pod of mover %s was deleted", job.Name)
		}
		return step.Wait("the mover's pod to be created%s", lastWarning(ctx, env, job))
	}
	pod := &pods[i]
	var state corev1.ContainerState
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == moverContainer {
			state = status.State
		}
	}
	switch {
	case state.Terminated != nil:
		env.Note("node/"+c.String(), pod.Spec.NodeName)
		return c.ended(env, state.Terminated)
	case pod.Status.Phase == corev1.PodFailed || pod.DeletionTimestamp != nil:
		return step.Result{}, step.Failf("the pod of mover %s was deleted or evicted %s", job.Name, pod.Status.Message)
	case state.Running != nil:
		return c.progress(ctx, env, pod)
	}
	return c.pending(ctx, env, pod, state.Waiting)
}

func (c copying) ended(env *step.Env, exit *corev1.ContainerStateTerminated) (step.Result, error) {
	env.Status.Progress = nil
	var report mover.Report
	unreadable := json.Unmarshal([]byte(exit.Message), &report)
	if report.ForeignTarget {
		c.note(env, "foreign", 1)
	}
	switch {
	case report.Error != "":
		return step.Result{}, step.Failf("the mover failed: %s", report.Error)
	case exit.ExitCode != 0:
		return step.Result{}, step.Failf("the mover was killed or crashed: %s, exit code %d %s", exit.Reason, exit.ExitCode, exit.Message)
	case unreadable != nil:
		return step.Result{}, step.Failf("the mover left no report: is %s this program's image?", c.options.Image)
	}
	c.note(env, "bytes", report.Bytes)
	c.note(env, "copied", time.Now().Unix())
	all := fmt.Sprintf("%d files, %s", report.Files, humanize.IBytes(uint64(report.Bytes)))
	switch c.pass {
	case mover.Prepare:
		return step.Done("The new volume for %s is ready", c.Name)
	case mover.Warm:
		return step.Done("Copied and verified %s while the application ran: %s", c.Name, all)
	}
	message := fmt.Sprintf("The new volume matches %s (%s). Copied since the stop: %d files, %s",
		c.Name, all, report.CopiedFiles, humanize.IBytes(uint64(report.CopiedBytes)))
	if report.FullCompare != "" {
		message += ". Compared every file's contents: " + report.FullCompare
	}
	return step.Done("%s", message)
}

// discard deletes the mover without waiting, for where the application is down.
func (c copying) discard(ctx context.Context, env *step.Env) (step.Result, error) {
	if old, err := c.marked(ctx, env, c.Volume); old == nil {
		return c.leave(c.jobName(env), err)
	}
	job, _, err := c.find(ctx, env)
	if job != nil {
		err = step.Delete(ctx, env.Client, job)
	}
	return step.Result{Done: err == nil}, err
}

// remove also waits for the pod, which holds the claims that it mounts even once it has finished.
func (c copying) remove(ctx context.Context, env *step.Env) (step.Result, error) {
	if old, err := c.marked(ctx, env, c.Volume); old == nil {
		return c.leave(c.jobName(env), err)
	}
	job, pods, err := c.find(ctx, env)
	switch {
	case err != nil:
		return step.Result{}, err
	case job == nil && len(pods) == 0:
		return step.Done("Removed Job %s/%s", c.Namespace, c.jobName(env))
	case job != nil:
		if err := step.Delete(ctx, env.Client, job); err != nil {
			return step.Result{}, err
		}
	}
	return step.Wait("the mover %s to go", c.jobName(env))
}
