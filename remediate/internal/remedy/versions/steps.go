package versions

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// rewrite is the work for one CustomResourceDefinition, as it was at one generation.
type rewrite struct {
	kube.Ref
	UID        types.UID `json:"uid"`
	Generation int64     `json:"generation"`
	Stored     []string  `json:"stored"`
	// Named are the changes to the objects that the plan has shown. It is nil only in a stored plan of a version that showed none.
	Named []change `json:"named"`
}

type note struct {
	// Next is the server's token for the next page.
	Next string `json:"next,omitempty"`
}

// pageSize is how many objects one run of the step writes.
const pageSize = 50

func steps(work json.RawMessage, setup remedy.Setup) ([]step.Step, error) {
	return remedy.EachItem(work, func(r rewrite) []step.Step {
		if !r.Is(kube.Definitions) {
			return nil
		}
		at := step.Note[note](setup.Notes, "versions/"+r.ID())
		return []step.Step{{
			ID: "store-anew/" + r.ID(), Title: "Store the objects of " + r.Name + " anew", Report: step.Report{Reason: v1alpha1.ReasonStoredAnew}, Stage: step.Prepare,
			Do: func(ctx context.Context, env *step.Env) (step.Result, error) { return r.storeAnew(ctx, env, at) },
		}, {
			ID: "trim-versions/" + r.ID(), Title: "Trim the stored versions of " + r.Name, Report: step.Report{Reason: v1alpha1.ReasonPatched}, Stage: step.Replace,
			Do: r.trim, Undo: r.restore,
		}}
	})
}

// read returns the definition, and fails if it has changed at all.
// Its storage version may have been another for a moment, and an object may have been written in that version.
func (r rewrite) read(ctx context.Context, env *step.Env) (*kube.Object, error) {
	live, err := r.Get(ctx, env.Client)
	if err == nil && (live == nil || live.GetUID() != r.UID || live.GetGeneration() != r.Generation || !env.Owner.Owns(live)) {
		err = step.Failf("somebody else has changed %s", r)
	}
	return live, err
}

func (d definition) page(ctx context.Context, c client.Reader, version, token string) (*unstructured.UnstructuredList, error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(d.objectsAt(version).GroupVersionKind())
	list.SetKind(d.Spec.Names.ListKind)
	return list, c.List(ctx, list, client.Limit(pageSize), client.Continue(token))
}

func (r rewrite) storeAnew(ctx context.Context, env *step.Env, at *note) (step.Result, error) {
	live, err := r.read(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	crd := definitionOf(live)
	page, err := crd.page(ctx, env.Client, crd.storage().Name, at.Next)
	if expired, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsResourceExpired(err) {
		// The server offers a token to go on from the same place. What has been written since is in the new version anyway.
		at.Next = expired.ErrStatus.Continue
		return step.Result{}, step.Unsure(err)
	}
	if err != nil {
		return step.Result{}, err
	}
	for _, listed := range page.Items {
		// Each object is read again, since every page shows the state at the time of the first.
		obj, err := kube.RefTo(&listed).Get(ctx, env.Client)
		if obj != nil {
			err = r.store(ctx, env.Client, crd, obj)
		}
		if client.IgnoreNotFound(err) != nil {
			return step.Result{}, fmt.Errorf("storing %s: %w", kube.RefTo(&listed), kube.Redact(listed.GetKind(), err))
		}
	}
	at.Next = page.GetContinue()
	if at.Next != "" {
		return step.Result{Message: "storing the next objects", Progressed: true, Again: time.Millisecond}, nil
	}
	return step.Done("Every %s is stored as %s", crd.Spec.Names.Kind, crd.storage().Name)
}

// store writes one object. It fails instead if that would change a field which the plan has not shown.
func (r rewrite) store(ctx context.Context, c client.Client, crd definition, obj *kube.Object) error {
	changes, err := crd.preview(ctx, c, obj)
	if err != nil {
		return err
	}
	unnamed := slices.DeleteFunc(changes, func(c change) bool { return slices.Contains(r.Named, c) })
	if r.Named != nil && len(unnamed) > 0 {
		return step.Failf("the write %s, which the plan does not name", describe(unnamed))
	}
	return crd.write(ctx, c, obj)
}

// write has the server store an object again, with a patch that changes no content.
// The server skips the write only if it would store the same bytes.
func (d definition) write(ctx context.Context, c client.Client, obj *kube.Object, options ...client.PatchOption) error {
	before, managers := obj.DeepCopy(), obj.GetManagedFields()
	for i, entry := range managers {
		// The entries get the new version, since server-side apply fails for good on an entry whose version is gone.
		if slices.ContainsFunc(d.Status.StoredVersions, func(version string) bool { return entry.APIVersion == d.objectsAt(version).APIVersion }) {
			managers[i].APIVersion = obj.GetAPIVersion()
		}
	}
	obj.SetManagedFields(managers)
	return c.Patch(ctx, obj, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}), options...)
}

func setStored(ctx context.Context, env *step.Env, live *kube.Object, versions []string) error {
	if slices.Equal(definitionOf(live).Status.StoredVersions, versions) {
		return nil
	}
	before := live.DeepCopy()
	if err := unstructured.SetNestedStringSlice(live.Object, versions, strings.Split(field, ".")...); err != nil {
		return err
	}
	return env.Client.Status().Patch(ctx, live, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

func (r rewrite) trim(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := r.read(ctx, env)
	if err != nil {
		return step.Result{}, err
	}
	storage := definitionOf(live).storage().Name
	if err := setStored(ctx, env, live, []string{storage}); err != nil {
		return step.Result{}, err
	}
	return step.Done("%s of %s now lists only %s", field, r, storage)
}

// restore puts the old versions back into status.storedVersions, if the definition still has them. The objects stay as they are stored.
func (r rewrite) restore(ctx context.Context, env *step.Env) (step.Result, error) {
	live, err := r.Get(ctx, env.Client)
	if live == nil || live.GetUID() != r.UID || !env.Owner.Owns(live) {
		return step.SkipUnless(err)
	}
	crd := definitionOf(live)
	versions := slices.DeleteFunc(slices.Clone(r.Stored), func(version string) bool {
		return !slices.ContainsFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == version })
	})
	for _, version := range crd.Status.StoredVersions {
		if !slices.Contains(versions, version) {
			versions = append(versions, version)
		}
	}
	if err := setStored(ctx, env, live, versions); err != nil {
		return step.Result{}, err
	}
	return step.Done("%s of %s lists %s", field, r, strings.Join(versions, ", "))
}
