package apitest

import (
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// Duty is something that the stand-ins do. Duties combine with |.
type Duty int

const (
	// Start makes a scheduled pod Running.
	Start Duty = 1 << iota
	// Ready makes a running pod Ready.
	Ready
	// Exit ends a pod that does not restart, such as a Job's or a mover's.
	Exit
	// Shutdown ends and removes a pod that is being deleted.
	Shutdown
	// Provision makes or expands a claim's volume.
	Provision

	// Kubelet is all that a dead node leaves undone. Pods are still scheduled to it.
	Kubelet = Start | Ready | Exit | Shutdown
)

// A Filter picks pods or claims.
type Filter func(client.Object) bool

// Named picks by name.
func Named(name string) Filter {
	return func(obj client.Object) bool { return obj.GetName() == name }
}

// Labelled picks by label.
func Labelled(key, value string) Filter {
	return func(obj client.Object) bool { return obj.GetLabels()[key] == value }
}

// Movers picks the movers' pods.
var Movers = Labelled(v1alpha1.RoleLabel, v1alpha1.RoleMover)

func passes(obj client.Object, filters []Filter) bool {
	return !slices.ContainsFunc(filters, func(picks Filter) bool { return !picks(obj) })
}

type pause struct {
	namespace string
	duties    Duty
	filters   []Filter
}

// pauses is a set of *pause.
var pauses sync.Map

// Pause leaves duties undone for the namespace's objects that pass all the filters, until resume or the test's end.
func (n *Namespace) Pause(duties Duty, filters ...Filter) (resume func()) {
	p := &pause{n.Name, duties, filters}
	pauses.Store(p, nil)
	resume = func() { pauses.Delete(p) }
	n.t.Cleanup(resume)
	return resume
}

func paused(duty Duty, obj client.Object) bool {
	for key := range pauses.Range {
		if p := key.(*pause); p.namespace == obj.GetNamespace() && p.duties&duty != 0 && passes(obj, p.filters) {
			return true
		}
	}
	return false
}

// later is the result of a stand-in that has to wait.
var later = reconcile.Result{RequeueAfter: 2 * pollInterval}

// unlessPaused does a duty now, or looks again later.
func unlessPaused(duty Duty, obj client.Object, do func() error) (reconcile.Result, error) {
	if paused(duty, obj) {
		return later, nil
	}
	return reconcile.Result{}, client.IgnoreNotFound(do())
}
