package controller

import (
	"context"
	"maps"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	ctrlevent "sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// These priorities put a release ahead of the others in the queue.
const (
	// urgent is for a release whose plan is running, since its application may be down.
	urgent = 100
	// asked is for a release whose annotations somebody has changed, since that person may be waiting.
	asked = 50
)

func enqueue(q queue, priority int, requests ...reconcile.Request) {
	if q, ok := q.(priorityqueue.PriorityQueue[reconcile.Request]); ok {
		q.AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, requests...)
		return
	}
	for _, request := range requests {
		q.Add(request)
	}
}

// putAskedFirst keeps an approval from waiting behind a fleet's failures. The cache has only our own annotations.
func putAskedFirst(_ context.Context, e ctrlevent.UpdateEvent, q queue) {
	if !maps.Equal(e.ObjectOld.GetAnnotations(), e.ObjectNew.GetAnnotations()) {
		enqueue(q, asked, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(e.ObjectNew)})
	}
}

// putAbortFirst does the same for an abort.
func putAbortFirst(ctx context.Context, e ctrlevent.UpdateEvent, q queue) {
	if e.ObjectNew.(*v1alpha1.Remediation).Spec.Abort && !e.ObjectOld.(*v1alpha1.Remediation).Spec.Abort {
		enqueue(q, asked, releaseOf(ctx, e.ObjectNew)...)
	}
}

// putRunningFirst resumes running plans first after a restart, since they may have stopped an application.
func putRunningFirst(ctx context.Context, e ctrlevent.CreateEvent, q queue) {
	if e.Object.(*v1alpha1.Remediation).Status.Phase == v1alpha1.PhaseRunning {
		enqueue(q, urgent, releaseOf(ctx, e.Object)...)
	}
}

func releaseOf(_ context.Context, obj client.Object) []reconcile.Request {
	name := obj.GetLabels()[v1alpha1.ReleaseLabel]
	if name == "" {
		return nil
	}
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: obj.GetNamespace(), Name: name}}}
}
