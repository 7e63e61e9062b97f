package cause

import (
	"cmp"
	"context"
	"slices"

	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/kustomize"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate"
)

var (
	kustomizations = kube.Ref{APIVersion: kustomizev1.GroupVersion.String(), Kind: kustomizev1.KustomizationKind}
	// workloads are the kinds that have pods, or are one.
	workloads = []kube.Ref{kube.Deployments, kube.StatefulSets, kube.DaemonSets, kube.ReplicaSets, kube.Jobs, kube.Pods}
	// knownKinds are those that can be found by their name alone, which is all that an error gives.
	knownKinds = append([]kube.Ref{kube.Claims, kube.Services, helmReleases, kustomizations, secrets, configMaps, serviceAccounts}, workloads...)
)

func isWorkload(ref kube.Ref) bool { return slices.ContainsFunc(workloads, ref.Is) }

// refOf returns the Ref of an object that an error names. It has no APIVersion if the kind is not known.
func (f *facts) refOf(o message.Object) kube.Ref {
	ref := kube.Ref{Kind: o.Kind, Namespace: o.Namespace, Name: o.Name}
	if i := slices.IndexFunc(knownKinds, func(kind kube.Ref) bool { return kind.Kind == o.Kind }); i >= 0 {
		ref.APIVersion, ref.Namespace = knownKinds[i].APIVersion, cmp.Or(o.Namespace, f.hr.GetReleaseNamespace())
	}
	return ref
}

// lookAtHooks suspects the hooks that have failed or still run, and old ones that Helm waits to be rid of.
func (l *looker) lookAtHooks(ctx context.Context) {
	if l.attempt == nil {
		return
	}
	for _, hook := range l.attempt.Hooks {
		unfinished := hook.Failed() || hook.LastRun.Phase == "Running"
		want := l.attempt.HookObject(hook)
		// A failed test stays in the record, also where its failure is ignored.
		isTest := slices.Contains(hook.Events, release.TestEvent)
		if want == nil || isTest != l.isTestFailure() || !unfinished && !isTest && l.stall(message.HookFailed, message.HookExists) == nil {
			continue
		}
		s := l.suspect(aboutObject, kube.RefTo(want))
		s.hook, s.object, s.awaited = &hook, release.Object{Want: want, Base: want, New: true}, true
		var err error
		switch s.live, err = s.ref.Get(ctx, l.Cluster); {
		case err != nil && unfinished:
			l.miss(s.ref, err)
			l.unsure = true
		case s.live == nil && unfinished && l.stall(message.HookExists) != nil:
			l.cleared = "The old " + s.ref.String() + " is gone."
		case unfinished, s.live != nil && s.live.GetDeletionTimestamp() != nil:
			l.add(ctx, s)
		}
	}
}

// lookAtObjects suspects the objects that are not ready, and the workloads that may only seem so.
func (l *looker) lookAtObjects(ctx context.Context) {
	if l.attempt == nil {
		l.lookWithoutManifest(ctx)
		return
	}
	read := remediate.LiveReader(ctx, l.Cluster, l.attempt.Objects)
	for _, obj := range l.attempt.Objects {
		live, err := read(obj)
		s := l.suspect(aboutObject, kube.RefTo(obj.Want))
		s.live, s.object = live, obj
		if err == nil {
			l.weigh(ctx, s)
		} else if s.awaited || len(l.named) == 0 && canBeUnready(s.ref) {
			l.miss(s.ref, err)
			l.unsure = true
		}
	}
	if l.endedInWait() && !l.undone && !slices.ContainsFunc(l.suspects, func(s *suspect) bool { return s.state != "" || s.live == nil }) {
		l.cleared = "Every object that Flux waits for is ready now."
	}
}

// lookWithoutManifest goes by the names in the error, or else by the release's labels.
func (l *looker) lookWithoutManifest(ctx context.Context) {
	for _, named := range l.named {
		s := l.suspect(aboutObject, l.refOf(named))
		if s.ref.APIVersion == "" {
			l.unsure = true
			continue
		}
		var err error
		if s.live, err = s.ref.Get(ctx, l.Cluster); err != nil {
			l.miss(s.ref, err)
			l.unsure = true
			continue
		}
		if l.isTestFailure() || l.stall(message.HookFailed) != nil {
			s.hook = &release.Hook{}
			l.add(ctx, s)
		} else {
			l.weigh(ctx, s)
		}
	}
	if len(l.named) > 0 || l.stall(message.NotReady) == nil {
		return
	}
	for _, kind := range []kube.Ref{kube.Deployments, kube.StatefulSets, kube.DaemonSets, kube.Claims, kube.Services} {
		all, err := kind.In(l.hr.GetReleaseNamespace()).List(ctx, l.Cluster, client.MatchingLabels(flux.Owner(l.hr).Labels()))
		if err != nil {
			l.miss("The release's objects", err)
		}
		for _, live := range all {
			s := l.suspect(aboutObject, kube.RefTo(live))
			s.live = live
			l.weigh(ctx, s)
		}
	}
}

// canBeUnready reports whether a kind has a status that Flux could wait for.
func canBeUnready(ref kube.Ref) bool {
	return isWorkload(ref) || ref.Is(kube.Claims) || ref.Is(kube.Services) || !kube.IsBuiltIn(ref.GroupKind().Group)
}

// weigh adds an object of the manifest to the suspects, if it gives cause for that.
func (l *looker) weigh(ctx context.Context, s *suspect) {
	if s.live != nil {
		s.state = l.stateOf(s)
	}
	// What the attempt had changed is as it was before, so only the events of its pods still tell of it.
	reverted := (l.undone || s.live == nil) && (s.awaited || len(l.named) == 0 && s.object.Want != nil && s.object.Changes())
	switch {
	case l.hr.DeletionTimestamp != nil:
		if s.live != nil && s.live.GetDeletionTimestamp() != nil {
			l.add(ctx, s)
		}
	case s.live != nil && s.live.GetDeletionTimestamp() == nil && (s.ref.Is(helmReleases) || s.ref.Is(kustomizations)):
		if s.state != "" {
			l.follow(ctx, l.Cluster, unit{UnitRef: flux.UnitRef{Kind: s.ref.Kind, Namespace: s.ref.Namespace, Name: s.ref.Name}}, s.remote)
		}
	case s.live == nil && s.object.Want != nil && kube.Expires(s.object.Want) && !s.awaited:
	case s.state != "", reverted && isWorkload(s.ref), s.live == nil && !l.undone && l.endedInWait():
		l.add(ctx, s)
	case s.live != nil && isWorkload(s.ref) && !s.ref.Is(kube.Jobs) && (s.awaited || len(l.named) == 0):
		// A container without a probe is Ready for a moment between two crashes.
		if slices.ContainsFunc(l.namespace(ctx, s.ref.Namespace).podsOf(s), l.flaps) {
			l.add(ctx, s)
		}
	}
}

// stateOf says why Flux would not call an object ready, or returns "".
func (l *looker) stateOf(s *suspect) string {
	live := s.live
	switch {
	case live.GetDeletionTimestamp() != nil:
		return "It is being deleted"
	case s.ref.Is(kube.Deployments) && kube.Value(live, "spec.paused") == true, l.waiter() == legacy && !kube.IsBuiltIn(s.ref.GroupKind().Group):
		return ""
	case s.ref.Is(kube.Jobs):
		// kstatus calls a Job ready once it has started, but Flux waits until it is complete.
		if job := kube.As[batchv1.Job](live); l.waitsForJobs() && !kube.JobHas(job, batchv1.JobComplete, batchv1.JobSuspended) {
			return "It is not complete"
		}
		return ""
	case s.ref.Is(kube.Services):
		service := kube.As[corev1.Service](live)
		asks := l.waiter() == legacy || l.waiter() == eitherWaiter && l.stall(message.NotReady) != nil
		if asks && service.Spec.Type == corev1.ServiceTypeLoadBalancer && len(service.Spec.ExternalIPs)+len(service.Status.LoadBalancer.Ingress) == 0 {
			return "It has no address"
		}
	case slices.ContainsFunc(l.hr.Spec.HealthCheckExprs, func(check kustomize.CustomHealthCheck) bool {
		kind := schema.FromAPIVersionAndKind(check.APIVersion, check.Kind)
		return kind.Group == s.ref.GroupKind().Group && (kind.Kind == "" || kind.Kind == s.ref.Kind)
	}):
		if s.awaited {
			return byExpressions
		}
		l.unsure = l.unsure || len(l.named) == 0
		return ""
	}
	switch result, err := status.Compute(live); {
	case err != nil:
		return "Its status cannot be read"
	case result.Status != status.CurrentStatus:
		return cmp.Or(result.Message, string(result.Status))
	}
	return ""
}

const byExpressions = "Flux judges it by spec.healthCheckExprs, which we do not evaluate"

func (f *facts) waitsForJobs() bool {
	if f.action() == helmv2.ReleaseActionInstall {
		return !f.hr.GetInstall().DisableWaitForJobs
	}
	return !f.hr.GetUpgrade().DisableWaitForJobs
}

// add makes an object a suspect, and reads what its rules need.
func (l *looker) add(ctx context.Context, s *suspect) {
	l.suspects = append(l.suspects, s)
	if !isWorkload(s.ref) && !s.ref.Is(kube.Claims) && !s.ref.Is(kube.Services) {
		return
	}
	ns := l.namespaceWithEvents(ctx, s.ref.Namespace)
	s.events = ns.eventsOf(s.ref, s.live, l.started())
	if s.ref.Is(kube.Claims) && s.live != nil {
		l.findClass(ctx, kube.As[corev1.PersistentVolumeClaim](s.live))
	}
	if !isWorkload(s.ref) {
		return
	}
	if text := ns.failedCreate(s, l.started()); text != "" {
		part := l.suspect(aboutRefusal, s.ref)
		part.parent, part.refusal = s, refusalIn(text)
		part.refusal.ofPods = true
		s.parts = append(s.parts, part)
		l.find(ctx, l.Cluster, referenceIn(text, s.ref.Namespace))
		l.find(ctx, l.Cluster, quotaIn(text, s.ref.Namespace))
	}
	for _, pod := range ns.podsOf(s) {
		// An old pod that has failed says nothing about a workload that has replaced it.
		stale := kube.PodEnded(pod) && !s.runsOnce() && pod.CreationTimestamp.Time.Before(l.started())
		if !stale && pod.Status.Phase != corev1.PodSucceeded && (!kube.PodReady(pod) || l.flaps(pod) || s.runsOnce()) {
			l.addPod(ctx, s, pod, ns.events[pod.UID], false)
		}
	}
	if l.undone || s.live == nil || s.runsOnce() && len(s.parts) == 0 {
		for _, events := range ns.gonePodsOf(s.ref, l.started()) {
			l.addPod(ctx, s, recall(events, s.template()), events, true)
		}
		l.findConfig(ctx, s.ref.Namespace, s.template())
	}
}

// maxPods bounds the pods of one workload that are looked at. They mostly share their cause.
const maxPods = 20

func (l *looker) addPod(ctx context.Context, owner *suspect, pod *corev1.Pod, events []corev1.Event, recalled bool) {
	if len(owner.parts) >= maxPods {
		return
	}
	s := l.suspect(aboutPod, kube.Pods.In(owner.ref.Namespace).Named(pod.Name))
	s.parent, s.pod, s.events, s.recalled = owner, pod, events, recalled
	owner.parts = append(owner.parts, s)
	if !awaitsSetup(pod) {
		return
	}
	l.findConfig(ctx, pod.Namespace, &pod.Spec)
	for name := range pvc.Of(&pod.Spec) {
		if claim := s.claim(name); claim != nil {
			l.findClass(ctx, claim)
		}
	}
}

func (l *looker) findConfig(ctx context.Context, namespace string, spec *corev1.PodSpec) {
	for _, need := range needsOf(namespace, spec) {
		l.find(ctx, l.Cluster, need.Ref)
	}
}

func (l *looker) findClass(ctx context.Context, claim *corev1.PersistentVolumeClaim) {
	if claim.Status.Phase != corev1.ClaimBound {
		l.find(ctx, l.Cluster, classOf(claim))
	}
}

// runsOnce reports whether the object is meant to end.
func (s *suspect) runsOnce() bool { return s.ref.Is(kube.Jobs) || s.hook != nil }

// template returns the pod spec that the attempt has asked for, which is empty if that is not known.
func (s *suspect) template() *corev1.PodSpec {
	from := s.object.Want
	if from == nil && !s.undone {
		from = s.live
	}
	switch {
	case from == nil:
		return &corev1.PodSpec{}
	case s.ref.Is(kube.Pods):
		return kube.Decode[corev1.PodSpec](kube.Value(from, "spec"))
	}
	return kube.Decode[corev1.PodSpec](kube.Value(from, "spec.template.spec"))
}

// statefulSet returns the pod's StatefulSet, or nil.
func (s *suspect) statefulSet() *appsv1.StatefulSet {
	if top := s.top(); top.ref.Is(kube.StatefulSets) && top.live != nil && !s.recalled {
		return kube.As[appsv1.StatefulSet](top.live)
	}
	return nil
}
