package release

import (
	"context"
	"encoding/json"
	"errors"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// helmManager is the field manager that Helm writes as inside helm-controller.
const helmManager = client.FieldOwner("helm-controller")

// IsHelm reports whether a field manager is Helm, inside helm-controller or not.
func IsHelm(manager string) bool { return manager == string(helmManager) || manager == "helm" }

// ErrUnmergeable replaces the merge library's errors, which would print values of the object.
var ErrUnmergeable = errors.New("the chart's object cannot be merged with the live one: a list in it is malformed")

// DryRun returns the API server's answer to the update that Helm would send.
func (m Method) DryRun(ctx context.Context, c client.Writer, obj Object, live *unstructured.Unstructured) error {
	_, err := m.Outcome(ctx, c, obj, live)
	return err
}

// Outcome is DryRun, and also returns the object as the update would leave it.
func (m Method) Outcome(ctx context.Context, c client.Writer, obj Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	want := obj.Want.DeepCopy()
	switch m {
	case ServerSideApply:
		return want, c.Apply(ctx, client.ApplyConfigurationFromUnstructured(want), helmManager, client.ForceOwnership, client.DryRunAll)
	case Replace:
		want.SetResourceVersion(live.GetResourceVersion())
		return want, c.Update(ctx, want, helmManager, client.DryRunAll)
	}
	patchType, patch, err := clientSidePatch(obj, live)
	if err != nil {
		return nil, ErrUnmergeable
	}
	if string(patch) == "{}" {
		return live, nil
	}
	return want, c.Patch(ctx, want, client.RawPatch(patchType, patch), helmManager, client.DryRunAll)
}

// DryRunHook returns the API server's answer to a hook under server-side apply, for which Helm overrides no conflict.
func DryRunHook(ctx context.Context, c client.Writer, hook *unstructured.Unstructured) error {
	return c.Apply(ctx, client.ApplyConfigurationFromUnstructured(hook.DeepCopy()), helmManager, client.DryRunAll)
}

// clientSidePatch returns the patch that Helm would send. It is three-way for built-in kinds, and ignores the live object for others.
func clientSidePatch(obj Object, live *unstructured.Unstructured) (types.PatchType, []byte, error) {
	var documents [3][]byte
	for i, source := range []*unstructured.Unstructured{obj.Base, obj.Want, live} {
		var err error
		if documents[i], err = json.Marshal(source.Object); err != nil {
			return "", nil, err
		}
	}
	typed, err := scheme.Scheme.New(obj.Want.GroupVersionKind())
	if err != nil {
		patch, err := jsonpatch.CreateMergePatch(documents[0], documents[1])
		return types.MergePatchType, patch, err
	}
	meta, err := strategicpatch.NewPatchMetaFromStruct(typed)
	if err != nil {
		return "", nil, err
	}
	patch, err := strategicpatch.CreateThreeWayMergePatch(documents[0], documents[1], documents[2], meta, true)
	return types.StrategicMergePatchType, patch, err
}
