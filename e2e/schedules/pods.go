package schedules

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// podHistory records which pods have had each claim. A pod has it from being given a node until it has ended.
type podHistory struct {
	present map[string]sets.Set[string]
	moments []moment
	// ran holds the pods that were ever seen running. The others have written nothing.
	ran sets.Set[string]
}

type moment struct {
	claim string
	pods  []string
}

func newPodHistory() *podHistory {
	return &podHistory{present: map[string]sets.Set[string]{}, ran: sets.New[string]()}
}

func (h *podHistory) note(pod *corev1.Pod, gone bool) {
	if pod.Labels[v1alpha1.RoleLabel] == v1alpha1.RoleMover {
		return
	}
	// A StatefulSet's pods share their names with their successors.
	name := pod.Name + "@" + string(pod.UID)
	if pod.Status.Phase == corev1.PodRunning {
		h.ran.Insert(name)
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		claim := volume.PersistentVolumeClaim.ClaimName
		if gone || pod.Spec.NodeName == "" || hasEnded(pod) {
			h.present[claim].Delete(name)
		} else if !h.present[claim].Has(name) {
			h.present[claim] = h.present[claim].Clone().Insert(name)
			h.moments = append(h.moments, moment{claim, sets.List(h.present[claim])})
		}
	}
}

func hasEnded(pod *corev1.Pod) bool {
	return slices.Contains([]corev1.PodPhase{corev1.PodSucceeded, corev1.PodFailed}, pod.Status.Phase)
}

// watchPods misses no change to the release's pods. stop returns their history.
func watchPods(ctx context.Context, r *harness.Release) (stop func() *podHistory) {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			list := &corev1.PodList{}
			return list, r.Client.List(ctx, list, &client.ListOptions{Namespace: r.Target, Raw: &o})
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			return r.Client.Watch(ctx, &corev1.PodList{}, &client.ListOptions{Namespace: r.Target, Raw: &o})
		},
	}
	history := newPodHistory()
	note := func(o any, gone bool) {
		if unknown, ok := o.(cache.DeletedFinalStateUnknown); ok {
			o = unknown.Obj
		}
		history.note(o.(*corev1.Pod), gone)
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: source, ObjectType: &corev1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(o any) { note(o, false) }, UpdateFunc: func(_, o any) { note(o, false) }, DeleteFunc: func(o any) { note(o, true) },
		},
	})
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() { informer.RunWithContext(ctx) })
	return func() *podHistory {
		cancel()
		watching.Wait()
		return history
	}
}
