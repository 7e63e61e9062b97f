package input

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Merged is the cluster as it will be after the merge, for reading what Flux reads.
type Merged struct {
	*Cluster
	// OnRead is told of each read whose answer a later Put could change.
	OnRead func(ID)
	// Encrypted names the input's objects that were encrypted, so that the cluster's were read instead.
	Encrypted []string

	// Files are all objects of the input, if it was files.
	Files []Object

	changes map[schema.GroupKind]map[client.ObjectKey]Object
	// all caches the answers of All.
	all map[schema.GroupKind][]*kube.Object
}

// Unchanged returns the view of a merge that changes nothing yet.
func (c *Cluster) Unchanged() *Merged {
	return &Merged{Cluster: c, OnRead: func(ID) {}, changes: map[schema.GroupKind]map[client.ObjectKey]Object{}, all: map[schema.GroupKind][]*kube.Object{}}
}

// Merge lays files over the cluster. It fails if they have two versions of one object, as a base and its overlay would.
func Merge(cluster client.Client, objects []Object) (*Merged, error) {
	m := NewCluster(cluster).Unchanged()
	m.Files = objects
	for _, obj := range objects {
		id := IDOf(obj.Object)
		if id.Kind.Group == Releases.Group && id.Kind != Releases {
			return nil, fmt.Errorf("%s has an object of the kind %q, which Flux does not know: write %s", obj.Origin, id.Kind.Kind, Releases.Kind)
		}
		if !IsRead(id.Kind) {
			continue
		}
		if first, twice := m.Change(id); twice && id.Kind != Kustomizations && !kube.Same(first.Object, obj.Object, "metadata", "spec", "data", "stringData") {
			return nil, fmt.Errorf("%s is in %s, and differently in %s: pass only what one cluster gets", id, first.Origin, obj.Origin)
		}
		m.Put(id, &obj)
	}
	return m, nil
}

// Put says what the merge makes of an object, and reports whether that is news. An Object without content removes it,
// and nil leaves it as the cluster has it.
func (m *Merged) Put(id ID, next *Object) bool {
	before, had := m.changes[id.Kind][id.ObjectKey]
	delete(m.all, id.Kind)
	if next == nil {
		delete(m.changes[id.Kind], id.ObjectKey)
		return had
	}
	if m.changes[id.Kind] == nil {
		m.changes[id.Kind] = map[client.ObjectKey]Object{}
	}
	m.changes[id.Kind][id.ObjectKey] = *next
	return !had || before.Sealed != next.Sealed || !reflect.DeepEqual(before.Object, next.Object)
}

// Change returns what the merge makes of an object, if it writes or removes it.
func (m *Merged) Change(id ID) (Object, bool) {
	m.OnRead(id)
	next, changes := m.changes[id.Kind][id.ObjectKey]
	return next, changes
}

// Changes reports whether the merge writes or removes an object.
func (m *Merged) Changes(id ID) bool {
	_, changes := m.Change(id)
	return changes
}

// All returns the objects of a kind in all namespaces, as they will be after the merge. The caller must not change them.
func (m *Merged) All(ctx context.Context, kind schema.GroupKind) ([]*kube.Object, error) {
	m.OnRead(ID{Kind: kind})
	if all, known := m.all[kind]; known {
		return all, nil
	}
	live, err := m.AllLive(ctx, kind)
	if err != nil {
		return nil, err
	}
	all := slices.DeleteFunc(slices.Clone(live), func(obj *kube.Object) bool {
		_, changes := m.changes[kind][client.ObjectKeyFromObject(obj)]
		return changes
	})
	for _, next := range m.changes[kind] {
		if next.Object != nil {
			all = append(all, next.Object)
		}
	}
	slices.SortFunc(all, func(a, b *kube.Object) int { return strings.Compare(IDOf(a).String(), IDOf(b).String()) })
	m.all[kind] = all
	return all, nil
}

// Get returns an object as it will be after the merge.
func (m *Merged) Get(ctx context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	kind, err := m.GroupVersionKindFor(into)
	if err != nil {
		return err
	}
	id := ID{kind.GroupKind(), key}
	switch next, changes := m.Change(id); {
	case !changes:
		err = m.Live(ctx, key, into)
	case next.Object == nil:
		err = notFound(id)
	case next.Sealed:
		err = fmt.Errorf("%s is encrypted, and the commit may change it. To have it checked, decrypt its file before you run check", id)
	case next.IsFile && IsEncrypted(next.Object):
		m.Encrypted = append(m.Encrypted, id.String())
		err = m.Live(ctx, key, into)
	case Decode(next.Object, into) != nil:
		// The decoder's error may quote a Secret.
		err = fmt.Errorf("%s in %s is malformed", id, next.Origin)
	}
	if next, _ := m.Change(id); next.IsFile && id.Kind.Kind == "ConfigMap" && err == nil {
		var live corev1.ConfigMap
		if err = client.IgnoreNotFound(m.Live(ctx, key, &live)); err == nil {
			err = next.CheckVariables(live.Data)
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

// Decode converts an object that no server has validated.
func Decode(obj *kube.Object, into any) error {
	text, err := obj.MarshalJSON()
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}
