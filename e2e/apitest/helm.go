package apitest

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

type object = unstructured.Unstructured

// parse puts the objects that need a namespace, and name none, in this one.
func (n *Namespace) parse(manifest string) (objects []*object) {
	n.t.Helper()
	for decoder := utilyaml.NewYAMLToJSONDecoder(strings.NewReader(manifest)); ; {
		var obj *object
		err := decoder.Decode(&obj)
		if errors.Is(err, io.EOF) {
			return objects
		}
		if must(n.t, err); obj == nil {
			continue
		}
		namespaced, err := n.Client.IsObjectNamespaced(obj)
		if must(n.t, err); namespaced && obj.GetNamespace() == "" {
			obj.SetNamespace(n.Name)
		}
		objects = append(objects, obj)
	}
}

// render adds helm-controller's labels, which are part of the stored manifest.
func (r *Release) render(manifest string) string {
	r.t.Helper()
	var rendered strings.Builder
	for _, obj := range r.ns.parse(manifest) {
		obj.SetLabels(labels.Merge(obj.GetLabels(), labels.Set{
			"helm.toolkit.fluxcd.io/name": r.Key.Name, "helm.toolkit.fluxcd.io/namespace": r.Key.Namespace,
		}))
		text, err := yaml.Marshal(obj)
		must(r.t, err)
		rendered.WriteString("---\n" + string(text))
	}
	return rendered.String()
}

// apply takes the objects from one manifest to another. Like Helm, it goes on past a refused update, and removes what
// the chart has dropped only if there was none. An upgrade adopts an object that is new to the release, but a rollback
// takes the live object as the base of its patch.
func (r *Release) apply(from, to string, serverSide, adopts bool) (refusals []string) {
	r.t.Helper()
	dropped := r.ns.parse(from)
	for _, want := range r.ns.parse(to) {
		base := want.DeepCopy()
		if i := slices.IndexFunc(dropped, func(old *object) bool {
			return old.GetKind() == want.GetKind() && client.ObjectKeyFromObject(old) == client.ObjectKeyFromObject(want)
		}); i >= 0 {
			base = dropped[i]
			dropped = slices.Delete(dropped, i, i+1)
		} else if !adopts {
			must(r.t, client.IgnoreNotFound(r.flux.Get(r.t.Context(), client.ObjectKeyFromObject(want), base)))
		}
		want.SetLabels(labels.Merge(want.GetLabels(), labels.Set{"app.kubernetes.io/managed-by": "Helm"}))
		want.SetAnnotations(labels.Merge(want.GetAnnotations(), labels.Set{
			"meta.helm.sh/release-name": r.Key.Name, "meta.helm.sh/release-namespace": r.Key.Namespace,
		}))
		if err := r.send(base, want, serverSide); err != nil {
			refusals = append(refusals, err.Error())
		}
	}
	if len(refusals) == 0 {
		for _, obj := range dropped {
			live := obj.DeepCopy()
			must(r.t, client.IgnoreNotFound(r.flux.Get(r.t.Context(), client.ObjectKeyFromObject(obj), live)))
			if live.GetAnnotations()["helm.sh/resource-policy"] == "keep" {
				continue
			}
			must(r.t, client.IgnoreNotFound(r.flux.Delete(r.t.Context(), obj, client.PropagationPolicy(metav1.DeletePropagationBackground))))
		}
	}
	return refusals
}

// send returns the server's refusal in Helm's words.
func (r *Release) send(base, want *object, serverSide bool) error {
	r.t.Helper()
	ctx, key, live := r.t.Context(), client.ObjectKeyFromObject(want), want.DeepCopy()
	if serverSide {
		if err := r.flux.Apply(ctx, client.ApplyConfigurationFromUnstructured(live), client.ForceOwnership); err != nil {
			return fmt.Errorf("server-side apply failed for object %s %s: %w", key, want.GroupVersionKind(), err)
		}
		return nil
	}
	err := r.flux.Get(ctx, key, live)
	if apierrors.IsNotFound(err) {
		if err := r.flux.Create(ctx, want); err != nil {
			return fmt.Errorf("failed to create resource: %w", err)
		}
		return nil
	}
	must(r.t, err)
	patch, err := threeWayPatch(base, want, live)
	must(r.t, err)
	if err := r.flux.Patch(ctx, live, patch); err != nil {
		return fmt.Errorf("cannot patch %q with kind %s: %w", key.Name, want.GetKind(), err)
	}
	return nil
}

func threeWayPatch(base, want, live *object) (client.Patch, error) {
	var texts [3][]byte
	for i, obj := range []*object{base, want, live} {
		var err error
		if texts[i], err = obj.MarshalJSON(); err != nil {
			return nil, err
		}
	}
	typed, err := clientgoscheme.Scheme.New(want.GroupVersionKind())
	if err != nil {
		data, err := jsonmergepatch.CreateThreeWayJSONMergePatch(texts[0], texts[1], texts[2])
		return client.RawPatch(types.MergePatchType, data), err
	}
	schema, err := strategicpatch.NewPatchMetaFromStruct(typed)
	if err != nil {
		return nil, err
	}
	data, err := strategicpatch.CreateThreeWayMergePatch(texts[0], texts[1], texts[2], schema, true)
	return client.RawPatch(types.StrategicMergePatchType, data), err
}
