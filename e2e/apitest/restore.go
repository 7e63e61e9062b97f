package apitest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

// Restore writes objects straight into etcd, with their UIDs, managers and status, in place of all that their
// namespaces held. Kubernetes' controllers and the stand-ins start afresh afterwards, so that none sees only a part:
// restore everything in one call, from a test that is not parallel.
func Restore(t testing.TB, objects []unstructured.Unstructured) {
	t.Helper()
	need(t)
	must(t, plane.stopControllers())
	// Other tests need them even if this one fails.
	defer func() { must(t, plane.startControllers()) }()

	namespaces := sets.New[string]()
	for _, obj := range objects {
		namespaces.Insert(obj.GetNamespace())
	}
	must(t, plane.erase(t.Context(), namespaces.Delete("")))
	for _, obj := range objects {
		must(t, plane.put(t.Context(), obj.DeepCopy()))
	}
}

// entry is a key and value in etcd's JSON gateway.
type entry struct {
	Key      []byte `json:"key"`
	Value    []byte `json:"value,omitempty"`
	RangeEnd []byte `json:"range_end,omitempty"`
	Limit    int    `json:"limit,omitempty"`
}

func (c *controlPlane) put(ctx context.Context, obj *unstructured.Unstructured) error {
	kind := obj.GroupVersionKind()
	// The server does not know a kind whose definition is restored with it.
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	prefix := resource.Resource
	if prefix == "services" {
		prefix += "/specs"
	} else if kind.Group == apiextensionsv1.GroupName || strings.Contains(kind.Group, ".") && !strings.HasSuffix(kind.Group, ".k8s.io") {
		prefix = kind.Group + "/" + prefix
	}
	obj.SetResourceVersion("")
	value, err := obj.MarshalJSON()
	if err != nil {
		return err
	}
	_, err = c.callEtcd(ctx, "put", entry{Key: []byte(path.Join("/registry", prefix, obj.GetNamespace(), obj.GetName())), Value: value})
	return err
}

// erase removes what the namespaces hold, with their volumes and their Services' addresses.
func (c *controlPlane) erase(ctx context.Context, namespaces sets.Set[string]) error {
	entries, err := c.stored(ctx)
	if err != nil {
		return err
	}
	for _, e := range entries {
		namespace, err := e.namespace()
		if err != nil {
			return fmt.Errorf("reading %s: %w", e.Key, err)
		}
		if namespaces.Has(namespace) {
			if _, err := c.callEtcd(ctx, "deleterange", entry{Key: e.Key}); err != nil {
				return err
			}
		}
	}
	return nil
}

// namespace returns the namespace that a stored object is in, or that it serves.
func (e entry) namespace() (string, error) {
	// The server stores the built-in kinds as Protobuf, and all others as JSON.
	if !json.Valid(e.Value) {
		typed, err := runtime.Decode(clientgoscheme.Codecs.UniversalDeserializer(), e.Value)
		if runtime.IsNotRegisteredError(err) {
			return "", nil
		} else if err != nil {
			return "", err
		}
		if e.Value, err = json.Marshal(typed); err != nil {
			return "", err
		}
	}
	type ref struct{ Namespace string }
	var obj struct {
		Metadata ref
		Spec     struct{ ClaimRef, ParentRef ref }
	}
	err := json.Unmarshal(e.Value, &obj)
	return cmp.Or(obj.Metadata, obj.Spec.ClaimRef, obj.Spec.ParentRef).Namespace, err
}

// stored reads in pages, since etcd's gateway gives at most 4 MiB in one answer.
func (c *controlPlane) stored(ctx context.Context) (all []entry, _ error) {
	for from := []byte("/registry/"); ; {
		page, err := c.callEtcd(ctx, "range", entry{Key: from, RangeEnd: []byte("/registry0"), Limit: 50})
		if len(page) == 0 {
			return all, err
		}
		all, from = append(all, page...), append(bytes.Clone(page[len(page)-1].Key), 0)
	}
}

func (c *controlPlane) callEtcd(ctx context.Context, method string, e entry) ([]entry, error) {
	body, err := json.Marshal(e)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.etcdURL+"/v3/kv/"+method, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if body, err = io.ReadAll(response.Body); err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("etcd's %s of %s: %s", method, e.Key, body)
	}
	var answer struct{ Kvs []entry }
	err = json.Unmarshal(body, &answer)
	return answer.Kvs, err
}
