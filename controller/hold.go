package controller

import (
	"context"
	"encoding/json"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// isMarked reports whether a release bears any trace of a hold.
func isMarked(hr *helmv2.HelmRelease) bool {
	return hr.Annotations[v1alpha1.HoldAnnotation] != "" || controllerutil.ContainsFinalizer(hr, v1alpha1.Finalizer)
}

// holds reports whether the release bears this plan's mark. Only those who can give consent can write it.
func (j *journal) holds() bool { return j.release.Annotations[v1alpha1.HoldAnnotation] == j.rem.Name }

// holdLost says how the hold was lost, or "". Any change to the spec moves the generation.
func (j *journal) holdLost() string {
	switch hr := j.release; {
	case hr.DeletionTimestamp != nil || hr.UID != j.rem.Status.ReleaseUID:
		return "the HelmRelease was deleted"
	case !hr.Spec.Suspend:
		return "somebody resumed the release"
	case hr.Generation != j.rem.Status.Run.HoldGeneration || !j.holds():
		return "somebody changed the release"
	}
	return ""
}

// changeRelease patches the HelmRelease as it was read. It does nothing if change leaves it as it is.
func (p *pass) changeRelease(ctx context.Context, change func(*helmv2.HelmRelease)) error {
	hr := p.release.DeepCopy()
	if err := step.Patch(ctx, p.client, hr, func() { change(hr) }); err != nil {
		return err
	}
	p.release = hr
	return nil
}

func (j *journal) suspend(ctx context.Context) error {
	return j.changeRelease(ctx, func(hr *helmv2.HelmRelease) {
		hr.Spec.Suspend = true
		metav1.SetMetaDataAnnotation(&hr.ObjectMeta, v1alpha1.HoldAnnotation, j.rem.Name)
		controllerutil.AddFinalizer(hr, v1alpha1.Finalizer)
	})
}

// lift takes off our marks and our suspension. Somebody else's stays, and so does that of a release that is
// being deleted, which Flux would otherwise uninstall.
func lift(hr *helmv2.HelmRelease) {
	if hr.DeletionTimestamp == nil && slices.Equal(managersOf(hr, "spec", "suspend"), []string{v1alpha1.Component}) {
		hr.Spec.Suspend = false
	}
	unmark(hr)
}

func unmark(hr *helmv2.HelmRelease) {
	delete(hr.Annotations, v1alpha1.HoldAnnotation)
	controllerutil.RemoveFinalizer(hr, v1alpha1.Finalizer)
}

// managersOf returns who has written a field.
func managersOf(hr *helmv2.HelmRelease, path ...string) []string {
	keys := make([]string, len(path))
	for i, name := range path {
		keys[i] = "f:" + name
	}
	var managers []string
	for _, entry := range hr.ManagedFields {
		var fields map[string]any
		if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		if _, found, _ := unstructured.NestedFieldNoCopy(fields, keys...); found {
			managers = append(managers, entry.Manager)
		}
	}
	return managers
}
