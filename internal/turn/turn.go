// Package turn makes plans that share a claim or a workload take turns.
// Each lock is a Lease in the cluster and namespace of the object that it locks, so that every shard sees it.
package turn

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// objectAnnotation says on a Lease what it locks.
const objectAnnotation = "helm-remediator.dev/locks"

// LockStep is the ID of the step in which a plan waits for its turn.
const LockStep = "lock"

// Steps returns the steps that lock the objects before anything is changed, and unlock them at the end.
func Steps(shared []kube.Ref) []step.Step {
	if len(shared) == 0 {
		return nil
	}
	// Every plan takes its locks in the same order, so two plans cannot end up waiting for each other.
	l := locks(slices.Compact(slices.SortedFunc(slices.Values(shared), func(a, b kube.Ref) int { return strings.Compare(a.ID(), b.ID()) })))
	return []step.Step{
		{ID: LockStep, Title: "Take turns with other plans", Report: step.Report{Visibility: step.Routine}, Stage: step.Await, Limit: step.NoLimit, Do: l.take, Undo: l.release},
		{ID: "unlock", Title: "Let other plans have their turn", Report: step.Report{Visibility: step.Routine}, Stage: step.Settle, Do: l.release},
	}
}

type locks []kube.Ref

func leaseFor(ctx context.Context, env *step.Env, ref kube.Ref) (*coordinationv1.Lease, bool, error) {
	name := fmt.Sprintf("%s-%.8x", v1alpha1.Component, sha256.Sum256([]byte(ref.ID())))
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: name}}
	found, err := kube.Find(ctx, env.Client, ref.Namespace, name, lease)
	return lease, found, err
}

func (l locks) take(ctx context.Context, env *step.Env) (step.Result, error) {
	for _, ref := range l {
		holder, err := lock(ctx, env, ref)
		if apierrors.IsForbidden(err) {
			// An account that may not write Leases runs without locks. Its plan still waits for a consumer that another plan has stopped.
			continue
		}
		if err != nil {
			return step.Result{}, err
		}
		if holder != env.Remediation {
			result := step.Waiting("Remediation %s, which is working on %s", holder, ref)
			env.Emit(ctx, event.Normal(v1alpha1.ReasonPlanWaiting, "Plan %s is %s", env.Status.PlanID, result.Message).For(result.Message))
			result.Again = time.Second
			return result, nil
		}
	}
	return step.Skip()
}

// lock tries to take an object's lock, and returns who then holds it. A lock never expires, and lasts for as long as its holder runs.
func lock(ctx context.Context, env *step.Env, ref kube.Ref) (string, error) {
	lease, found, err := leaseFor(ctx, env, ref)
	holder := ptr.Deref(lease.Spec.HolderIdentity, "")
	if err != nil || holder == env.Remediation {
		return holder, err
	}
	if holder != "" {
		if running, err := env.IsRunning(ctx, holder); running || err != nil {
			return holder, err
		}
	}
	lease.Labels = map[string]string{v1alpha1.PlanLabel: env.Status.PlanID, v1alpha1.RoleLabel: v1alpha1.RoleLock}
	lease.Annotations = map[string]string{objectAnnotation: ref.String()}
	lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &env.Remediation, AcquireTime: new(metav1.NewMicroTime(env.Now()))}
	if found {
		return env.Remediation, env.Client.Update(ctx, lease)
	}
	return env.Remediation, env.Client.Create(ctx, lease)
}

func (l locks) release(ctx context.Context, env *step.Env) (step.Result, error) {
	for _, ref := range l {
		lease, _, err := leaseFor(ctx, env, ref)
		if err == nil && ptr.Deref(lease.Spec.HolderIdentity, "") == env.Remediation {
			err = kube.Delete(ctx, env.Client, lease, kube.AsRead(lease))
		}
		// A lock that we may not remove is void once the plan ends, so it is no reason to keep the release suspended.
		if err != nil && !step.IsFinal(err) {
			return step.Result{}, err
		}
	}
	return step.Skip()
}
