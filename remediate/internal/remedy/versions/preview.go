package versions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// previewedInFull is how many objects a plan dry-runs whatever their shape. Beyond those it takes one object of each new shape, which
// shows all that the schemas do. Only admission could treat the others differently, and the step checks each object again.
const previewedInFull = 200

// survey counts the kind's objects, and returns a sorted list of what storing them again would change.
func (d definition) survey(ctx context.Context, c client.Client) (count int, _ []change, _ error) {
	// The old versions are read too, since only they show the fields that the new version would prune.
	versions := slices.DeleteFunc(append(d.former(), d.storage()), func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return !v.Served })
	found, previewed := sets.New[change](), sets.New[types.UID]()
	for _, version := range versions {
		shapes := sets.New[string]()
		count = 0
		for token, more := "", true; more; more = token != "" {
			page, err := d.page(ctx, c, version.Name, token)
			if err != nil {
				return 0, nil, err
			}
			for _, obj := range page.Items {
				contents := maps.Clone(obj.Object)
				delete(contents, "metadata")
				shape := shapeOf(contents)
				if !previewed.Has(obj.GetUID()) && (count < previewedInFull || !shapes.Has(shape)) {
					changes, err := d.previewNamed(ctx, c, client.ObjectKeyFromObject(&obj))
					if err != nil {
						return 0, nil, err
					}
					found.Insert(changes...)
					previewed.Insert(obj.GetUID())
				}
				shapes.Insert(shape)
				count++
			}
			token = page.GetContinue()
		}
	}
	changes := slices.AppendSeq([]change{}, maps.Keys(found))
	slices.SortFunc(changes, func(a, b change) int { return strings.Compare(a.String(), b.String()) })
	return count, changes, nil
}

// previewNamed is preview for an object's name. It reads the object for each try, since its controller may be writing it.
func (d definition) previewNamed(ctx context.Context, c client.Client, key client.ObjectKey) (changes []change, err error) {
	ref := d.objectsAt(d.storage().Name).In(key.Namespace).Named(key.Name)
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		obj, err := ref.Get(ctx, c)
		if obj != nil {
			changes, err = d.preview(ctx, c, obj)
		}
		return err
	})
	if errors.As(client.IgnoreNotFound(err), new(apierrors.APIStatus)) {
		return nil, fmt.Errorf("a dry run of storing %s: %w", ref, err)
	}
	return changes, client.IgnoreNotFound(err)
}

// preview returns what storing an object would change, and fails if it would lose a value.
//
// A read has only the defaults of the version in which the object is stored. A write adds those of the version in which
// it is made, and passes through admission. So only a dry run shows what will be there.
func (d definition) preview(ctx context.Context, c client.Client, obj *kube.Object) ([]change, error) {
	changes, err := d.checkWhole(ctx, c, obj)
	if err != nil {
		return nil, err
	}
	before, after := obj.DeepCopy(), obj.DeepCopy()
	if err := d.write(ctx, c, after, client.DryRunAll); err != nil {
		return nil, err
	}
	for _, each := range []*kube.Object{before, after} {
		kube.Unset(each, "metadata.managedFields", "metadata.generation", "metadata.resourceVersion")
	}
	place{schema: schemaOf(d.storage())}.compare(before.Object, after.Object, func(c change, _ any) { changes = append(changes, c) })
	return changes, nil
}

// checkWhole fails if an object has a value in an old version that it would lose in the new one. It returns the null fields that would be removed.
func (d definition) checkWhole(ctx context.Context, c client.Reader, obj *kube.Object) (nulls []change, _ error) {
	for _, former := range d.former() {
		version := former.Name
		if !former.Served {
			if path := pruned(schemaOf(former), schemaOf(d.storage())); path != "" {
				return nil, step.Failf("%s has %s, which %s lacks, and is not served, so we cannot see whether an object would lose that: serve it again",
					version, cmp.Or(strings.TrimPrefix(path, "."), "room for any field"), d.storage().Name)
			}
			continue
		}
		old, err := d.objectsAt(version).In(obj.GetNamespace()).Named(obj.GetName()).Get(ctx, c)
		if old == nil {
			return nil, err
		}
		if old.GetResourceVersion() != obj.GetResourceVersion() {
			return nil, apierrors.NewConflict(schema.GroupResource{Group: d.Spec.Group, Resource: d.Spec.Names.Plural}, obj.GetName(), errors.New("it has just changed"))
		}
		kube.Unset(old, "apiVersion", "metadata")
		var lost string
		place{schema: schemaOf(former)}.compare(old.Object, obj.Object, func(c change, was any) {
			switch {
			case c.Effect == adds:
				// The object is stored in the new version already, and the old version's schema lacks this field.
			case was == nil:
				nulls = append(nulls, c)
			default:
				lost = cmp.Or(lost, c.Path)
			}
		})
		if lost != "" {
			return nil, step.Failf("%s has %s in %s, and would lose that in %s: move the value to where the new version has it, and remove the field",
				kube.RefTo(obj), lost, version, d.storage().Name)
		}
	}
	return nulls, nil
}
