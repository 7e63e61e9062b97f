package input

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

// ID names an object, in whichever version. Without a name, it stands for all objects of a kind.
type ID struct {
	Kind schema.GroupKind
	client.ObjectKey
}

// IDOf returns an object's ID.
func IDOf(obj *kube.Object) ID {
	return ID{obj.GroupVersionKind().GroupKind(), client.ObjectKeyFromObject(obj)}
}

// Merged is the cluster as it will be after the merge, for reading what a release refers to.
type Merged struct {
	// Client is the cluster as it is.
	client.Client
	objects map[ID]Object
	live    map[ID]*kube.Object
	// Releases are the input's HelmReleases, in its order.
	Releases []Object
	// Kustomizations name the input's Flux Kustomizations, with their paths.
	Kustomizations []string
	// Encrypted names the input's objects that were encrypted, so that the cluster's were read instead.
	Encrypted []string
}

var releaseKind = helmv2.GroupVersion.WithKind(helmv2.HelmReleaseKind).GroupKind()

// Merge lays the input over the cluster. It fails if the input has two versions of one object, as a base and its overlay would.
func Merge(cluster client.Client, objects []Object) (*Merged, error) {
	m := &Merged{Client: cluster, objects: map[ID]Object{}, live: map[ID]*kube.Object{}}
	for _, obj := range objects {
		at := ID{obj.GroupVersionKind().GroupKind(), client.ObjectKeyFromObject(obj)}
		if at.Kind.String() == "Kustomization.kustomize.toolkit.fluxcd.io" && at.Name != "flux-system" {
			m.Kustomizations = append(m.Kustomizations, fmt.Sprintf("%s (%s)", at.ObjectKey, kube.Text(obj.Object, "spec.path")))
		}
		if at.Kind.Group == releaseKind.Group && at.Kind != releaseKind {
			return nil, fmt.Errorf("%s has an object of the kind %q, which Flux does not know: write %s", obj.Origin, at.Kind.Kind, releaseKind.Kind)
		}
		if at.Kind != releaseKind && at.Kind.Group != sourcev1.GroupVersion.Group && at.Kind.String() != "Secret" && at.Kind.String() != "ConfigMap" {
			continue
		}
		if first, twice := m.objects[at]; twice && !kube.Same(first.Object, obj.Object, "metadata", "spec", "data", "stringData") {
			return nil, fmt.Errorf("%s %s is in %s, and differently in %s: pass only what one cluster gets", at.Kind.Kind, at.ObjectKey, first.Origin, obj.Origin)
		} else if !twice && at.Kind == releaseKind {
			m.Releases = append(m.Releases, obj)
		}
		m.objects[at] = obj
	}
	return m, nil
}

// Get returns the input's object if there is one, and otherwise the cluster's.
func (m *Merged) Get(ctx context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	kind, err := m.GroupVersionKindFor(into)
	if err != nil {
		return err
	}
	at := ID{kind.GroupKind(), key}
	obj, given := m.objects[at]
	if given && isEncrypted(obj.Object) {
		m.Encrypted = append(m.Encrypted, kind.Kind+" "+key.String())
	}
	if !given || isEncrypted(obj.Object) {
		err = m.Live(ctx, key, into)
	} else if Decode(obj.Object, into) != nil {
		// The decoder's error may quote a Secret.
		err = fmt.Errorf("%s %s in %s is malformed", kind.Kind, key, obj.Origin)
	}
	if _, isConfigMap := into.(*corev1.ConfigMap); isConfigMap && given {
		var live corev1.ConfigMap
		if err := m.Live(ctx, key, &live); client.IgnoreNotFound(err) != nil {
			return err
		}
		if err := obj.CheckVariables(live.Data); err != nil {
			return err
		}
	}
	if secret, ok := into.(*corev1.Secret); ok && err == nil {
		data := map[string][]byte{}
		maps.Copy(data, secret.Data)
		for key, value := range secret.StringData {
			data[key] = []byte(value)
		}
		secret.Data = data
	}
	return err
}

// Live reads an object from the cluster only once, in whichever version the cluster serves.
func (m *Merged) Live(ctx context.Context, key client.ObjectKey, into client.Object) error {
	kind, err := m.GroupVersionKindFor(into)
	if err != nil {
		return err
	}
	at := ID{kind.GroupKind(), key}
	if m.live[at] == nil {
		mapping, err := m.RESTMapper().RESTMapping(at.Kind)
		if err != nil {
			return err
		}
		live := &kube.Object{}
		live.SetGroupVersionKind(mapping.GroupVersionKind)
		if err := m.Client.Get(ctx, key, live); err != nil {
			return err
		}
		m.live[at] = live
	}
	return Decode(m.live[at], into)
}

// Changes reports whether the merge writes or removes an object.
func (m *Merged) Changes(id ID) bool {
	_, changes := m.objects[id]
	return changes
}

// All returns the objects of a kind in all namespaces, as they will be after the merge. The caller must not change them.
func (m *Merged) All(ctx context.Context, kind schema.GroupKind) ([]*kube.Object, error) {
	live, err := m.AllLive(ctx, kind)
	all := slices.DeleteFunc(slices.Clone(live), func(obj *kube.Object) bool { return m.Changes(IDOf(obj)) })
	for id, obj := range m.objects {
		if id.Kind == kind {
			all = append(all, obj.Object)
		}
	}
	return all, err
}

// AllLive returns the cluster's objects of a kind in all namespaces, or none if it does not serve the kind.
func (m *Merged) AllLive(ctx context.Context, kind schema.GroupKind) ([]*kube.Object, error) {
	mapping, err := m.RESTMapper().RESTMapping(kind)
	if meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return kube.Ref{APIVersion: mapping.GroupVersionKind.GroupVersion().String(), Kind: kind.Kind}.List(ctx, m.Client)
}

// LiveLike returns the cluster's object of the same kind and name as another.
func (m *Merged) LiveLike(ctx context.Context, obj client.Object) (*kube.Object, error) {
	kind, err := m.GroupVersionKindFor(obj)
	if err != nil {
		return nil, err
	}
	live := &kube.Object{}
	live.SetGroupVersionKind(kind)
	return live, m.Live(ctx, client.ObjectKeyFromObject(obj), live)
}

// LiveSources lists the cluster's sources of a kind, in whichever version it serves.
func (m *Merged) LiveSources(ctx context.Context, kind, namespace string) ([]kube.Object, error) {
	mapping, err := m.RESTMapper().RESTMapping(schema.GroupKind{Group: sourcev1.GroupVersion.Group, Kind: kind})
	if meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(mapping.GroupVersionKind)
	err = m.List(ctx, &list, client.InNamespace(namespace))
	return list.Items, err
}

// isEncrypted recognises a file of SOPS, a Secret that is generated from one, and values that `flux build` or this program has masked.
func isEncrypted(obj *kube.Object) bool {
	for _, field := range []string{"data", "stringData"} {
		values, _ := obj.Object[field].(map[string]any)
		for _, value := range values {
			text := fmt.Sprint(value)
			if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
				text = string(decoded)
			}
			if strings.Contains(text, mask.Hidden) || strings.Contains(text, "**SOPS**") || strings.Contains(text, "ENC[AES256_GCM") {
				return true
			}
		}
	}
	return obj.Object["sops"] != nil
}

// Decode converts an object that no server has validated.
func Decode(obj *kube.Object, into any) error {
	text, err := obj.MarshalJSON()
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}
