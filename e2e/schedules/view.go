package schedules

import (
	"context"
	"errors"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

const (
	claimKind      = "PersistentVolumeClaim"
	definitionKind = "CustomResourceDefinition"
)

// A ref names an object in the release's target namespace.
type ref struct{ kind, name string }

func (r ref) String() string { return r.kind + "/" + r.name }

type object = unstructured.Unstructured

// A view is the cluster at one moment, as far as it concerns a release. The invariants judge nothing else of it.
type view struct {
	release   helmv2.HelmRelease
	revisions []revision
	objects   map[ref]*object
	claims    map[string]*corev1.PersistentVolumeClaim
	volumes   map[string]*corev1.PersistentVolume
}

var viewedKinds = []schema.GroupVersionKind{
	corev1.SchemeGroupVersion.WithKind("Service"), corev1.SchemeGroupVersion.WithKind("ConfigMap"),
	corev1.SchemeGroupVersion.WithKind(claimKind), batchv1.SchemeGroupVersion.WithKind("Job"),
	appsv1.SchemeGroupVersion.WithKind("Deployment"), appsv1.SchemeGroupVersion.WithKind("StatefulSet"),
}

func look(ctx context.Context, r *harness.Release, more ...schema.GroupVersionKind) (*view, error) {
	v := &view{objects: map[ref]*object{}, claims: map[string]*corev1.PersistentVolumeClaim{}, volumes: map[string]*corev1.PersistentVolume{}}
	var volumes corev1.PersistentVolumeList
	var err error
	v.revisions, err = revisionsOf(ctx, r)
	err = errors.Join(err, r.Client.Get(ctx, r.Key(), &v.release), r.Client.List(ctx, &volumes))
	for _, volume := range volumes.Items {
		if claim := volume.Spec.ClaimRef; claim != nil && claim.Namespace == r.Target {
			v.volumes[volume.Name] = &volume
		}
	}
	for _, kind := range slices.Concat(viewedKinds, more) {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(kind)
		err = errors.Join(err, r.Client.List(ctx, &list, client.InNamespace(r.Target)))
		for _, item := range list.Items {
			// What is being deleted is as good as gone. Other definitions are other tests'.
			if item.GetDeletionTimestamp() != nil || kind.Kind == definitionKind && !strings.Contains(item.GetName(), "."+r.Target+".") {
				continue
			}
			v.objects[ref{kind.Kind, item.GetName()}] = &item
			if kind.Kind == claimKind {
				claim := &corev1.PersistentVolumeClaim{}
				err = errors.Join(err, runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, claim))
				v.claims[claim.Name] = claim
			}
		}
	}
	return v, err
}

// value returns nil if the object or the field is missing.
func (v *view) value(r ref, path string) any {
	if v.objects[r] == nil {
		return nil
	}
	value, _, _ := unstructured.NestedFieldNoCopy(v.objects[r].Object, strings.Split(path, ".")...)
	return value
}

func (v *view) number(r ref, path string) int64 {
	n, _ := v.value(r, path).(int64)
	return n
}

// volumeOf returns the volume that a claim names, provided that the volume names the claim too.
func (v *view) volumeOf(claim string) *corev1.PersistentVolume {
	if v.claims[claim] == nil {
		return nil
	}
	if volume := v.volumes[v.claims[claim].Spec.VolumeName]; volume != nil && volume.Spec.ClaimRef.Name == claim {
		return volume
	}
	return nil
}

// holds reports whether a claim has this volume.
func (v *view) holds(claim, volume string) bool {
	has := v.volumeOf(claim)
	return has != nil && has.Name == volume
}

func (v *view) newest() revision { return v.revisions[len(v.revisions)-1] }
