package cause

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/listing"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
)

// namespace is what one list of each kind has found, so that many objects cost no more requests than one.
type namespace struct {
	name string
	// pods are by their own UID, owned by their controller's, and users by the names of the claims that they hold.
	pods  map[types.UID]*corev1.Pod
	owned map[types.UID][]*corev1.Pod
	users map[string][]*corev1.Pod
	// replicaSets are by their Deployment's UID.
	replicaSets map[types.UID][]metav1.ObjectMeta
	// claims is nil if they could not be read, and so is pods.
	claims map[string]*corev1.PersistentVolumeClaim
	// events are by their object's UID, the oldest first. They are nil until a suspect needs them.
	events map[types.UID][]corev1.Event
	// byName has the same events, sorted by their object's name.
	byName [][]corev1.Event

	// begun is a time before the first list, and size counts the objects that the lists have returned.
	begun time.Time
	size  int
	// partial is set if a list has failed. Borrowed is set if another look has made them, and nothing may be changed then.
	partial, borrowed bool
}

const (
	pageSize = 500
	// maxEventPages bounds the time and memory that a noisy namespace takes.
	maxEventPages = 20

	// minShared is the number of objects below which each look makes its own listing. A shared one lasts longer the more it has cost.
	minShared     = 100
	lifePerObject = 20 * time.Millisecond
	maxLife       = time.Minute
)

// namespace returns a namespace's pods, claims and ReplicaSets, as they were at some time after Flux last wrote the release's conditions.
func (l *looker) namespace(ctx context.Context, name string) *namespace {
	if l.namespaces[name] == nil {
		l.namespaces[name] = listing.Find[namespace](l.Share, name, flux.LastChange(l.hr), l.now)
	}
	if l.namespaces[name] == nil {
		l.namespaces[name] = l.readNamespace(ctx, name)
		l.namespaces[name].offer(l.Share)
	}
	return l.namespaces[name]
}

func (l *looker) namespaceWithEvents(ctx context.Context, name string) *namespace {
	ns := l.namespace(ctx, name)
	if ns.events != nil {
		return ns
	}
	if ns.borrowed {
		// A pod that is younger than the listing would seem to be gone.
		ns = l.readNamespace(ctx, name)
		l.namespaces[name] = ns
	}
	l.readEvents(ctx, ns)
	ns.offer(l.Share)
	return ns
}

// offer lets other looks borrow a copy of the listing, if that is large and whole.
func (ns *namespace) offer(share listing.Share) {
	if ns.size >= minShared && !ns.partial {
		lent := *ns
		lent.borrowed = true
		listing.Offer(share, listing.Terms{Namespace: ns.name, Begun: ns.begun, Life: min(time.Duration(ns.size)*lifePerObject, maxLife), Size: ns.size}, lent)
	}
}

func (l *looker) readNamespace(ctx context.Context, name string) *namespace {
	ns := &namespace{
		name: name, begun: l.now,
		owned: map[types.UID][]*corev1.Pod{}, users: map[string][]*corev1.Pod{}, replicaSets: map[types.UID][]metav1.ObjectMeta{},
	}
	var pods corev1.PodList
	if err := l.Cluster.List(ctx, &pods, client.InNamespace(name)); err != nil {
		l.missList(ns, "pods", err)
	} else {
		ns.index(pods.Items)
	}
	var claims corev1.PersistentVolumeClaimList
	if err := l.Cluster.List(ctx, &claims, client.InNamespace(name)); err != nil {
		l.missList(ns, "claims", err)
	} else {
		ns.claims = map[string]*corev1.PersistentVolumeClaim{}
		for i, claim := range claims.Items {
			ns.claims[claim.Name] = &claims.Items[i]
		}
	}
	ns.size = len(pods.Items) + len(claims.Items)
	if err := kube.ReplicaSets.In(name).Each(ctx, l.Cluster, func(set *metav1.PartialObjectMetadata) bool {
		ns.size, set.ManagedFields = ns.size+1, nil
		if owner := metav1.GetControllerOf(set); owner != nil {
			ns.replicaSets[owner.UID] = append(ns.replicaSets[owner.UID], set.ObjectMeta)
		}
		return true
	}); err != nil {
		l.missList(ns, "ReplicaSets", err)
	}
	return ns
}

func (l *looker) missList(ns *namespace, what string, err error) {
	ns.partial = true
	l.miss("The "+what+" in namespace "+ns.name, err)
}

// index sorts the pods with the newest first, since a Job's last try tells the most.
func (ns *namespace) index(pods []corev1.Pod) {
	slices.SortStableFunc(pods, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	ns.pods = map[types.UID]*corev1.Pod{}
	for i := range pods {
		pod := &pods[i]
		ns.pods[pod.UID] = pod
		if owner := metav1.GetControllerOf(pod); owner != nil {
			ns.owned[owner.UID] = append(ns.owned[owner.UID], pod)
		}
		for claim := range pvc.Of(&pod.Spec) {
			ns.users[claim] = append(ns.users[claim], pod)
		}
	}
}

func (l *looker) readEvents(ctx context.Context, ns *namespace) {
	ns.events = map[types.UID][]corev1.Event{}
	var err error
	for page, token := 0, ""; err == nil && (page == 0 || token != ""); page++ {
		var list corev1.EventList
		if page == maxEventPages {
			err = errors.New("there are too many to read them all")
		} else if err = l.Cluster.List(ctx, &list, client.InNamespace(ns.name), client.Limit(pageSize), client.Continue(token)); err == nil {
			token = list.Continue
		}
		ns.size += len(list.Items)
		for _, e := range list.Items {
			about := kube.Ref{APIVersion: e.InvolvedObject.APIVersion, Kind: e.InvolvedObject.Kind}
			if isWorkload(about) || about.Is(kube.Claims) || about.Is(kube.Services) {
				e.ManagedFields = nil
				ns.events[e.InvolvedObject.UID] = append(ns.events[e.InvolvedObject.UID], e)
			}
		}
	}
	if err != nil {
		l.missList(ns, "events", err)
	}
	for _, events := range ns.events {
		slices.SortStableFunc(events, func(a, b corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })
		ns.byName = append(ns.byName, events)
	}
	slices.SortFunc(ns.byName, func(a, b []corev1.Event) int {
		return cmp.Or(cmp.Compare(a[0].InvolvedObject.Name, b[0].InvolvedObject.Name), cmp.Compare(a[0].InvolvedObject.UID, b[0].InvolvedObject.UID))
	})
}

// lastSeen reads the time of an event of either of the two APIs.
func lastSeen(e corev1.Event) time.Time {
	if e.Series != nil {
		return e.Series.LastObservedTime.Time
	}
	return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time)
}

// lastEvent returns the newest event with one of the reasons, or an empty one.
func lastEvent(events []corev1.Event, reasons ...string) corev1.Event {
	for _, e := range slices.Backward(events) {
		if slices.Contains(reasons, e.Reason) {
			return e
		}
	}
	return corev1.Event{}
}

// eventsOf returns an object's events. For one that is gone, those are the events of its name since a time.
func (ns *namespace) eventsOf(ref kube.Ref, live *kube.Object, since time.Time) []corev1.Event {
	if live != nil {
		return ns.events[live.GetUID()]
	}
	if all := ns.histories(ref.Kind, ref.Name, since, func(name string) bool { return name == ref.Name }); len(all) > 0 {
		return all[0]
	}
	return nil
}

// histories returns the events of each object that has had one since a time, the most recent object first.
// It tries only the names that have the prefix.
func (ns *namespace) histories(kind, prefix string, since time.Time, matches func(name string) bool) (all [][]corev1.Event) {
	first, _ := slices.BinarySearchFunc(ns.byName, prefix, func(events []corev1.Event, name string) int { return cmp.Compare(events[0].InvolvedObject.Name, name) })
	for _, events := range ns.byName[first:] {
		if !strings.HasPrefix(events[0].InvolvedObject.Name, prefix) {
			break
		}
		if last := events[len(events)-1]; last.InvolvedObject.Kind == kind && !lastSeen(last).Before(since) && matches(last.InvolvedObject.Name) {
			all = append(all, events)
		}
	}
	slices.SortStableFunc(all, func(a, b []corev1.Event) int { return lastSeen(b[len(b)-1]).Compare(lastSeen(a[len(a)-1])) })
	return all
}

// generated matches one character of a name's random part, which has no vowels.
const generated = "[bcdfghjklmnpqrstvwxz2456789]"

var (
	replicaSetSuffix = regexp.MustCompile(`^-` + generated + `{5,10}$`)
	podSuffixes      = map[string]*regexp.Regexp{
		kube.Deployments.Kind:  regexp.MustCompile(`^-` + generated + `{5,10}-` + generated + `{5}$`),
		kube.StatefulSets.Kind: regexp.MustCompile(`^-\d+$`),
		kube.Pods.Kind:         regexp.MustCompile(`^$`),
	}
	plainSuffix = regexp.MustCompile(`^(-\d+)?-` + generated + `{5}$`)
	cutSuffix   = regexp.MustCompile(`^(-|` + generated + `)*$`)
)

// maxName is the length to which the API server cuts a name that it generates.
const maxName = 63

// gonePodsOf returns the events of each pod that a workload has made since a time, and that is gone. Only the names still tell whose they were.
func (ns *namespace) gonePodsOf(owner kube.Ref, since time.Time) [][]corev1.Event {
	prefix := owner.Name[:min(len(owner.Name), maxName-5)]
	all := ns.histories(kube.Pods.Kind, prefix, since, func(name string) bool {
		if len(name) == maxName {
			return cutSuffix.MatchString(name[len(prefix):])
		}
		rest, ok := strings.CutPrefix(name, owner.Name)
		return ok && cmp.Or(podSuffixes[owner.Kind], plainSuffix).MatchString(rest)
	})
	return slices.DeleteFunc(all, func(events []corev1.Event) bool {
		// A pod that the attempt has only stopped was scheduled before it began.
		born := lastEvent(events, "Scheduled", "FailedScheduling")
		return ns.pods == nil || ns.pods[events[0].InvolvedObject.UID] != nil || lastSeen(born).Before(since)
	})
}

const revisionAnnotation = "deployment.kubernetes.io/revision"

// podsOf returns a workload's pods. Of a Deployment's older ReplicaSets it returns only those that are being deleted.
func (ns *namespace) podsOf(s *suspect) (pods []*corev1.Pod) {
	switch {
	case s.live == nil:
		return nil
	case s.ref.Is(kube.Pods):
		return []*corev1.Pod{kube.As[corev1.Pod](s.live)}
	case !s.ref.Is(kube.Deployments):
		return ns.owned[s.live.GetUID()]
	}
	for _, set := range ns.replicaSets[s.live.GetUID()] {
		for _, pod := range ns.owned[set.UID] {
			if set.Annotations[revisionAnnotation] == s.live.GetAnnotations()[revisionAnnotation] || pod.DeletionTimestamp != nil {
				pods = append(pods, pod)
			}
		}
	}
	return pods
}

// olderPodsOf returns the pods that a Deployment still runs from other ReplicaSets than that of the given pod.
func (ns *namespace) olderPodsOf(deployment *suspect, pod *corev1.Pod) (pods []*corev1.Pod) {
	if deployment.live == nil {
		return nil
	}
	own := metav1.GetControllerOf(pod)
	for _, set := range ns.replicaSets[deployment.live.GetUID()] {
		if own == nil || own.UID != set.UID {
			pods = append(pods, ns.owned[set.UID]...)
		}
	}
	return slices.DeleteFunc(pods, kube.PodEnded)
}

// failedCreate returns the answer with which the API server has last refused a workload's pod, or "".
func (ns *namespace) failedCreate(s *suspect, since time.Time) string {
	histories := [][]corev1.Event{s.events}
	if s.ref.Is(kube.Deployments) {
		if s.live != nil {
			for _, c := range kube.As[appsv1.Deployment](s.live).Status.Conditions {
				if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
					return c.Message
				}
			}
		}
		if s.live != nil && !s.undone {
			return ""
		}
		histories = ns.histories(kube.ReplicaSets.Kind, s.ref.Name, since, func(name string) bool { return replicaSetSuffix.MatchString(name[len(s.ref.Name):]) })
	}
	for _, events := range histories {
		failed := lastEvent(events, "FailedCreate")
		// A rollback creates pods of its own, which do not show that the attempt's would be accepted.
		overcome := !s.undone && lastSeen(lastEvent(events, "SuccessfulCreate")).After(lastSeen(failed))
		if failed.Message != "" && !overcome && (!lastSeen(failed).Before(since) || s.live != nil && !s.undone && len(ns.podsOf(s)) == 0) {
			return failed.Message
		}
	}
	return ""
}
