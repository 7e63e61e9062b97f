package volume

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// stopping is one consumer's stop for one group.
type stopping struct {
	Consumer
	group *Group
}

// key is per group: a StatefulSet is stopped once for each replica.
func (s stopping) key() string { return s.String() + " for " + s.group.name() }

// get returns the consumer, provided that it is the release's, or uses a claim that is.
func (s stopping) get(ctx context.Context, env *step.Env) (*unstructured.Unstructured, error) {
	live, err := s.Get(ctx, env.Client)
	if live == nil || env.Owner.Owns(live) {
		return live, err
	}
	if ours, err := s.group.isOurs(ctx, env); !ours || s.Namespace != s.group.namespace() {
		return nil, err
	}
	if s.uses(live) {
		return live, nil
	}
	// In a rollout that is stuck, only the old pods may mount the claim.
	pods, err := podsMounting(ctx, env.Client, s.Namespace, s.group.names()...)
	if err != nil || !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return s.made(&pod) }) && !stoppedByUs(live) {
		return nil, err
	}
	return live, nil
}

func (s stopping) uses(live *unstructured.Unstructured) bool {
	if s.Kind == "CronJob" {
		return mountsAny(&replace.As[batchv1.CronJob](live).Spec.JobTemplate.Spec.Template.Spec, s.group.names())
	}
	// The other kinds keep their pod template in the same place.
	set := replace.As[appsv1.StatefulSet](live)
	return mountsAny(&set.Spec.Template.Spec, s.group.names()) || slices.ContainsFunc(s.group.names(), func(claim string) bool {
		_, ok := TemplateOf(set, claim)
		return ok
	})
}

// stoppedByUs goes by the field's manager, which a tenant cannot forge on an object that is not its own.
func stoppedByUs(live *unstructured.Unstructured) bool {
	return replace.Value(live, "spec.replicas") == int64(0) && slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == v1alpha1.Component
	})
}

// made reports whether a pod is named as this workload names its own. Owners cannot tell once it is orphaned.
func (s stopping) made(pod *corev1.Pod) bool {
	prefix := s.Name + "-"
	if s.Kind == "Deployment" {
		prefix += pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] + "-"
	}
	return pod.GenerateName == prefix
}

// remember stores how to restore the consumer, once, before it is changed.
func (s stopping) remember(ctx context.Context, env *step.Env, value string) error {
	if env.Noted(s.key()) != "" {
		return nil
	}
	env.Note(s.key(), value)
	if s.Kind != "CronJob" && env.Noted("stopped/"+s.group.name()) == "" {
		env.Note("stopped/"+s.group.name(), time.Now().Format(time.RFC3339Nano))
	}
	return env.Save(ctx)
}

func (s stopping) stop(ctx context.Context, env *step.Env) (step.Result, error) {
	if err := s.group.mustBeOurs(ctx, env); err != nil {
		return step.Result{}, err
	}
	if s.Orphan {
		return s.withdraw(ctx, env)
	}
	live, err := s.get(ctx, env)
	if live == nil {
		return step.Result{Done: err == nil}, err
	}
	if s.Kind == "CronJob" {
		suspended, _ := replace.Value(live, "spec.suspend").(bool)
		if err := s.remember(ctx, env, strconv.FormatBool(suspended)); err != nil {
			return step.Result{}, err
		}
		if err := suspend(ctx, env, live, true); err != nil {
			return step.Result{}, err
		}
		return step.Done("Suspended %s", s)
	}
	if err := s.remember(ctx, env, fmt.Sprint(replace.Value(live, "spec.replicas"))); err != nil {
		return step.Result{}, err
	}
	if err := scale(ctx, env, live, 0); err != nil {
		return step.Result{}, err
	}
	return step.Done("Scaled %s from %s to 0", s, env.Noted(s.key()))
}

func (s stopping) start(ctx context.Context, env *step.Env) (step.Result, error) {
	before := env.Noted(s.key())
	if before == "" {
		return step.Skip()
	}
	result, err := s.restore(ctx, env, before)
	if stopped, unset := time.Parse(time.RFC3339Nano, env.Noted("stopped/"+s.group.name())); result.Done && unset == nil {
		longest := max(time.Since(stopped).Round(10*time.Millisecond), ptr.Deref(env.Status.Downtime, metav1.Duration{}).Duration)
		env.Status.Downtime = &metav1.Duration{Duration: longest}
	}
	return result, err
}

func (s stopping) restore(ctx context.Context, env *step.Env, before string) (step.Result, error) {
	if s.Orphan {
		return s.reinstate(ctx, env)
	}
	live, err := s.get(ctx, env)
	if live == nil {
		return step.Result{Done: err == nil}, err
	}
	if s.Kind == "CronJob" {
		if err := suspend(ctx, env, live, before == "true"); err != nil {
			return step.Result{}, err
		}
		return step.Done("Set suspend of %s back to %s", s, before)
	}
	replicas, err := strconv.ParseInt(before, 10, 32)
	if err != nil {
		return step.Result{}, step.Failf("the recorded size of %s is not a number", s)
	}
	if err := scale(ctx, env, live, replicas); err != nil {
		return step.Result{}, err
	}
	return step.Done("Scaled %s back to %d", s, replicas)
}

func suspend(ctx context.Context, env *step.Env, cronJob *unstructured.Unstructured, suspended bool) error {
	return step.Patch(ctx, env.Client, cronJob, func() { _ = unstructured.SetNestedField(cronJob.Object, suspended, "spec", "suspend") })
}

// scale goes through the subresource, since policies refuse low replica counts on the workload itself.
func scale(ctx context.Context, env *step.Env, live *unstructured.Unstructured, replicas int64) error {
	if replace.Value(live, "spec.replicas") == replicas {
		return nil
	}
	answer := &unstructured.Unstructured{}
	answer.SetGroupVersionKind(autoscalingv1.SchemeGroupVersion.WithKind("Scale"))
	patch := fmt.Sprintf(`{"metadata":{"uid":%q},"spec":{"replicas":%d}}`, live.GetUID(), replicas)
	return env.Client.SubResource("scale").Patch(ctx, live, client.RawPatch(types.MergePatchType, []byte(patch)),
		client.WithSubResourceBody(answer))
}
