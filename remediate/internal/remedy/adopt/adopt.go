// Package adopt implements the remedy adopt-object.
package adopt

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Remedy marks an object that nothing owns as the release's, where Flux has been told not to take ownership by itself.
var Remedy = &remedy.Remedy{Name: v1alpha1.AdoptObject, Detect: detect, Suspects: suspects, Explain: explain, Plan: plan, Steps: steps}

func explain(message.Refusal) remedy.Explanation {
	return remedy.Explanation{
		Does: "The object exists, and is not marked as this release's. If nothing else owns it any more, it can be given Helm's marks. " +
			"Do not delete it for this.",
		Cause: "If its owner is still there, remove the object from either that owner or this chart, or give it another name.",
	}
}

func isUnowned(s message.Stall) bool { return s.Sort == message.Unowned && s.Name != "" }

func suspects(failure string) bool {
	return slices.ContainsFunc(message.Stalls(failure), isUnowned)
}

// detect has only the error to go by, since Helm stores nothing of such an attempt. The error names one object, without its API group.
func detect(ctx context.Context, d *remedy.Draft) (findings remedy.Findings, _ error) {
	i := slices.IndexFunc(d.Stalls, isUnowned)
	if i < 0 || !d.Target.Unknown {
		return findings, nil
	}
	named := d.Stalls[i]
	kinds, err := d.Kinds()
	var found []*kube.Object
	for _, kind := range kinds {
		if kind.Kind != named.Kind || kind.Namespaced && named.Namespace == "" {
			continue
		}
		ref := kube.KindOf(kind).In(named.Namespace).Named(named.Name)
		live, err := ref.Get(ctx, d.Client)
		if apierrors.IsForbidden(err) {
			findings.Problemf("Helm does not take over %s, which we may not look at. %s", ref, remedy.AllKindsOptIn)
			return findings, nil
		} else if err != nil {
			return findings, err
		}
		if live != nil && !release.Owns(live, d.Release.Namespace, d.Release.Name) {
			found = append(found, live)
		}
	}
	if len(found) > 1 {
		findings.Problemf("Helm does not take over %s %s, and several API groups have an object of that kind and name. "+
			"Add Helm's label and annotations to the one that is in the chart yourself.", named.Kind, named.Name)
	}
	if len(found) != 1 {
		return findings, err
	}
	b := d.Table.NewBlocker(found[0])
	b.Unlabelled, b.Costs, b.Cause = true, []string{string(b.UID)}, "It exists, and has no marks of any Helm release."
	if marked := markedAs(b.Live); marked.Name != "" {
		b.Cause = fmt.Sprintf("It exists, and is marked as Helm release %s's.", marked)
	}
	return remedy.Findings{Blockers: []*remedy.Blocker{b}}, nil
}

func markedAs(obj metav1.Object) client.ObjectKey {
	return client.ObjectKey{Namespace: obj.GetAnnotations()[release.NamespaceAnnotation], Name: obj.GetAnnotations()[release.NameAnnotation]}
}

// ownerOf names what still owns an object, or returns "".
func ownerOf(ctx context.Context, cluster kube.Cluster, obj *kube.Object, self client.ObjectKey, owner kube.Owner) (string, error) {
	labels, notes := obj.GetLabels(), obj.GetAnnotations()
	applier := slices.IndexFunc(obj.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == "kustomize-controller" || entry.Manager == "argocd-controller"
	})
	switch owners := obj.GetOwnerReferences(); {
	case len(owners) > 0:
		return owners[0].Kind + " " + owners[0].Name, nil
	case labels[kube.KustomizationNameLabel] != "":
		return "Kustomization " + labels[kube.KustomizationNamespaceLabel] + "/" + labels[kube.KustomizationNameLabel], nil
	case notes["argocd.argoproj.io/tracking-id"] != "" || labels["argocd.argoproj.io/instance"] != "":
		return "Argo CD", nil
	case applier >= 0:
		return obj.GetManagedFields()[applier].Manager, nil
	case notes[release.HookAnnotation] != "":
		return "A Helm hook", nil
	case markedAs(obj).Name == "" || markedAs(obj) == self:
		if labels[kube.NameLabel] != "" && !owner.Owns(obj) {
			return "HelmRelease " + labels[kube.NamespaceLabel] + "/" + labels[kube.NameLabel], nil
		}
		if manager := labels[release.ManagedByLabel]; manager != "" && manager != "Helm" {
			return manager + ", by its label " + release.ManagedByLabel + ",", nil
		}
		return "", nil
	}
	// Flux may keep a release's records in any namespace.
	for _, place := range []struct {
		client          client.Client
		kind, namespace string
	}{{cluster.Own, "SecretList", ""}, {cluster.Client, "ConfigMapList", markedAs(obj).Namespace}} {
		records := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: place.kind}}
		if err := place.client.List(ctx, records, client.InNamespace(place.namespace), client.MatchingLabels{"owner": "helm", "name": markedAs(obj).Name}); err != nil {
			return "", err
		}
		for _, record := range records.Items {
			if live, err := release.IsLiveIn(ctx, place.client, &record, markedAs(obj).Namespace); live || err != nil {
				return "Helm release " + markedAs(obj).String(), err
			}
		}
	}
	return "", nil
}

func isAtRisk(obj *kube.Object) bool { return kube.RefTo(obj).HoldsData() && !release.IsKept(obj) }

func plan(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	self := client.ObjectKey{Namespace: d.Release.Namespace, Name: d.Release.Name}
	owner, err := ownerOf(ctx, d.Cluster, b.Live, self, d.Owner)
	if err != nil {
		return "", err
	}
	if owner != "" {
		b.Advice = owner + " owns it, so it is not adopted. Remove it from either that owner or this chart, or give it another name."
		return "", nil
	}
	if isAtRisk(b.Live) {
		b.Advice = "It may hold data, and a rollback or an uninstall would delete it once it is the release's. " +
			"Give it the annotation helm.sh/resource-policy: keep, here and in the chart."
		return "", nil
	}
	remedy.Add(d, b, adoption{Ref: b.Ref, UID: b.UID, Release: self})
	d.Need(b.Needs("get", "patch"))
	return "It gets Helm's marks. Helm then changes it to what the chart has, and deletes it with the release. " +
		"Helm names one such object at a time, so there may be more.", nil
}
