package merges

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A state is what one case has in the cluster.
type state []client.Object

func read(ctx context.Context, from client.Reader, namespaces []string) (s state, _ error) {
	for _, name := range namespaces {
		namespace := &corev1.Namespace{}
		if err := from.Get(ctx, client.ObjectKey{Name: name}, namespace); client.IgnoreNotFound(err) != nil {
			return nil, err
		} else if err != nil {
			continue
		}
		s = append(s, namespace)
		for _, list := range []client.ObjectList{
			&sourcev1.GitRepositoryList{}, &sourcev1.HelmRepositoryList{}, &sourcev1.HelmChartList{}, &kustomizev1.KustomizationList{}, &helmv2.HelmReleaseList{},
			&corev1.PersistentVolumeClaimList{}, &corev1.ServiceList{}, &corev1.PodList{}, &appsv1.DeploymentList{}, &appsv1.StatefulSetList{},
		} {
			if err := from.List(ctx, list, client.InNamespace(name), client.UnsafeDisableDeepCopy); err != nil {
				return nil, err
			}
			_ = apimeta.EachListItem(list, func(obj runtime.Object) error {
				s = append(s, obj.(client.Object))
				return nil
			})
		}
	}
	return s, nil
}

// String lists what Flux's objects report.
func (s state) String() (text string) {
	for _, obj := range all[conditions.Getter](s) {
		text += fmt.Sprintf("%s: %.400s\n", nameOf(obj), conditions.GetMessage(obj, meta.ReadyCondition))
	}
	return text
}

func all[T client.Object](s state) (found []T) {
	for _, obj := range s {
		if typed, ok := obj.(T); ok {
			found = append(found, typed)
		}
	}
	return found
}

// find returns nil if there is no such object.
func find[T client.Object](s state, namespace, name string) (found T) {
	for _, obj := range all[T](s) {
		if obj.GetNamespace() == namespace && obj.GetName() == name {
			return obj
		}
	}
	return found
}

func keyOf(obj client.Object) string { return obj.GetNamespace() + "/" + obj.GetName() }

func nameOf(obj client.Object) string {
	_, kind, _ := strings.Cut(fmt.Sprintf("%T", obj), ".")
	return kind + " " + keyOf(obj)
}

// progress is what all of Flux's kinds report.
type progress struct {
	suspended bool
	observed  int64
	handled   string
	// result changes whenever a controller has done something new with the object.
	result string
}

func progressOf(obj conditions.Getter) progress {
	revisionOf := func(artifact *meta.Artifact) string { return cmp.Or(artifact, &meta.Artifact{}).Revision }
	switch o := obj.(type) {
	case *sourcev1.GitRepository:
		return progress{o.Spec.Suspend, o.Status.ObservedGeneration, o.Status.LastHandledReconcileAt, revisionOf(o.Status.Artifact)}
	case *sourcev1.HelmRepository:
		return progress{o.Spec.Suspend, o.Status.ObservedGeneration, o.Status.LastHandledReconcileAt, revisionOf(o.Status.Artifact)}
	case *sourcev1.HelmChart:
		return progress{o.Spec.Suspend, o.Status.ObservedGeneration, o.Status.LastHandledReconcileAt, revisionOf(o.Status.Artifact)}
	case *kustomizev1.Kustomization:
		return progress{o.Spec.Suspend, o.Status.ObservedGeneration, o.Status.LastHandledReconcileAt, o.Status.LastAttemptedRevision + " " + builtOf(o)}
	}
	hr := obj.(*helmv2.HelmRelease)
	return progress{hr.Spec.Suspend, hr.Status.ObservedGeneration, hr.Status.LastHandledReconcileAt, releasedOf(hr)}
}

// builtOf is the digest of the last build.
func builtOf(k *kustomizev1.Kustomization) string {
	if len(k.Status.History) == 0 {
		return ""
	}
	return k.Status.History[0].Digest
}

// releasedOf identifies the last revision in Helm's storage.
func releasedOf(hr *helmv2.HelmRelease) string {
	// Latest sorts the history, which may belong to the cache.
	latest := cmp.Or(slices.Clone(hr.Status.History).Latest(), &helmv2.Snapshot{})
	return fmt.Sprint(latest.FullReleaseName(), " ", latest.ChartVersion, " ", latest.ConfigDigest)
}

func hasFailed(obj conditions.Getter) bool {
	return conditions.IsFalse(obj, meta.ReadyCondition) && !progressOf(obj).suspended
}

// fingerprint is the same for two states between which nothing has happened.
func (s state) fingerprint() string {
	var lines []string
	for _, obj := range s {
		line := fmt.Sprint(nameOf(obj), " ", obj.GetUID(), " ", obj.GetGeneration(), " ", obj.GetDeletionTimestamp() != nil)
		if flux, ok := obj.(conditions.Getter); ok {
			line += fmt.Sprint(" ", hasFailed(flux), " ", progressOf(flux).result)
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// unrest names an object that some controller has yet to deal with, and is empty if there is none.
func (s state) unrest() string {
	for _, obj := range s {
		if why := s.unrestOf(obj); why != "" {
			return nameOf(obj) + " " + why
		}
	}
	return ""
}

func (s state) unrestOf(obj client.Object) string {
	if claim, ok := obj.(*corev1.PersistentVolumeClaim); ok && claim.DeletionTimestamp != nil && len(s.podsOn(claim)) > 0 {
		return ""
	}
	if obj.GetDeletionTimestamp() != nil {
		return "is being deleted"
	}
	switch o := obj.(type) {
	case conditions.Getter:
		return s.unrestOfFlux(o)
	case *corev1.PersistentVolumeClaim:
		if owners := o.OwnerReferences; len(owners) > 0 && !slices.ContainsFunc(owners, s.has) {
			return "is garbage"
		} else if o.Status.Phase != corev1.ClaimBound {
			return "is not bound"
		}
	case *corev1.Pod:
		workload := o.Labels["release"]
		if owner := metav1.GetControllerOf(o); owner == nil || owner.Kind == "StatefulSet" && !s.has(*owner) ||
			owner.Kind == "ReplicaSet" && find[*appsv1.Deployment](s, o.Namespace, workload) == nil {
			return "is garbage"
		}
	case *appsv1.Deployment:
		return s.unrestOfWorkload(o, *o.Spec.Replicas, o.Status.ObservedGeneration, o.Status.UpdatedReplicas, o.Status.ReadyReplicas)
	case *appsv1.StatefulSet:
		return s.unrestOfWorkload(o, *o.Spec.Replicas, o.Status.ObservedGeneration, o.Status.UpdatedReplicas, o.Status.ReadyReplicas)
	}
	return ""
}

func (s state) has(owner metav1.OwnerReference) bool {
	return slices.ContainsFunc(s, func(obj client.Object) bool { return obj.GetUID() == owner.UID })
}

func (s state) unrestOfWorkload(workload client.Object, wanted int32, observed int64, updated, ready int32) string {
	pods := slices.DeleteFunc(all[*corev1.Pod](s), func(pod *corev1.Pod) bool {
		_, ofSet := workload.(*appsv1.StatefulSet)
		return pod.Namespace != workload.GetNamespace() || pod.Labels["release"] != workload.GetName() || ofSet != (pod.Labels[appsv1.StatefulSetPodNameLabel] != "")
	})
	if observed == workload.GetGeneration() && (updated == wanted && ready == wanted && len(pods) == int(wanted) || slices.ContainsFunc(pods, s.cannotStart)) {
		return ""
	}
	return "is rolling out"
}

func (s state) unrestOfFlux(obj conditions.Getter) string {
	p, ready := progressOf(obj), conditions.Get(obj, meta.ReadyCondition)
	switch {
	case p.suspended:
		return ""
	case ready == nil || ready.Status == metav1.ConditionUnknown || max(p.observed, ready.ObservedGeneration) != obj.GetGeneration(),
		ready.Status == metav1.ConditionTrue && conditions.IsReconciling(obj):
		return "is being reconciled"
	case p.handled != obj.GetAnnotations()[meta.ReconcileRequestAnnotation]:
		return "has not handled the request"
	}
	switch o := obj.(type) {
	case *kustomizev1.Kustomization:
		source := find[*sourcev1.GitRepository](s, o.Namespace, o.Spec.SourceRef.Name)
		if ready.Reason == meta.DependencyNotReadyReason && !slices.ContainsFunc(o.Spec.DependsOn, func(ref meta.DependencyReference) bool {
			other := find[*kustomizev1.Kustomization](s, o.Namespace, ref.Name)
			return other == nil || hasFailed(other) || other.Spec.Suspend
		}) {
			return "has not noticed that its dependency is ready"
		} else if !hasFailed(o) && source != nil && !source.GetArtifact().HasRevision(o.Status.LastAppliedRevision) {
			return "has not applied the last revision"
		}
	case *helmv2.HelmRelease:
		namespace, name := o.Status.GetHelmChart()
		chart := find[*sourcev1.HelmChart](s, namespace, name)
		if chart != nil && !hasFailed(chart) && (ready.Reason == "SourceNotReady" || ready.Reason == helmv2.ArtifactFailedReason ||
			!hasFailed(o) && !chart.GetArtifact().HasRevision(o.Status.LastAttemptedRevision)) {
			return "has not noticed its chart"
		} else if hasFailed(o) && o.Status.UpgradeFailures > 0 && ready.Reason != "SourceNotReady" && !conditions.IsStalled(o) && o.Status.Failures < 6 {
			return "has retries left"
		}
	}
	return ""
}

func claimsOf(pod *corev1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return names
}

// podsOn returns the pods that have a claim mounted.
func (s state) podsOn(claim *corev1.PersistentVolumeClaim) []*corev1.Pod {
	return slices.DeleteFunc(all[*corev1.Pod](s), func(pod *corev1.Pod) bool {
		return pod.Namespace != claim.Namespace || pod.Spec.NodeName == "" || !slices.Contains(claimsOf(pod), claim.Name)
	})
}

func (s state) cannotStart(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodPending && slices.ContainsFunc(claimsOf(pod), func(name string) bool {
		claim := find[*corev1.PersistentVolumeClaim](s, pod.Namespace, name)
		return claim == nil || claim.DeletionTimestamp != nil
	})
}
