// Package apply finds out what the API server would make of a Kustomization's objects, and what Flux would prune.
package apply

import (
	"context"
	"maps"
	"slices"
	"strings"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	ssaerrors "github.com/fluxcd/pkg/ssa/errors"
	ssautils "github.com/fluxcd/pkg/ssa/utils"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/check/build"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// These labels or annotations of an object change what kustomize-controller does with it.
const (
	forceKey     = "kustomize.toolkit.fluxcd.io/force"
	pruneKey     = "kustomize.toolkit.fluxcd.io/prune"
	reconcileKey = "kustomize.toolkit.fluxcd.io/reconcile"
)

const fieldManager = "kustomize-controller"

var (
	ignored      = map[string]string{reconcileKey: kustomizev1.DisabledValue, kube.ApplyPolicyAnnotation: kustomizev1.IgnoreValue}
	ifNotPresent = map[string]string{kube.ApplyPolicyAnnotation: kustomizev1.IfNotPresentValue}
	forced       = map[string]string{forceKey: kustomizev1.EnabledValue}
)

// Applier stands for kustomize-controller at one Kustomization. It sends only reads and dry runs.
type Applier struct {
	// Kustomization has the spec that the commit gives it, and the cluster's status.
	Kustomization *kustomizev1.Kustomization
	Client        client.Client
	// AsFlux is set if the client has the identity that kustomize-controller would use.
	AsFlux bool
	// Baseline returns the build that was applied last. It is empty if that cannot be had.
	Baseline func() *build.Baseline
}

// Change is an object that the apply would change, or fail on.
type Change struct {
	// Want is the object as it is built. Live is nil for a new object, and for one that cannot be read.
	Want, Live *kube.Object
	// Next is what the object would become, as far as that is known.
	Next *kube.Object
	// Err is the server's answer, or why it could not be asked.
	Err error
	// Sealed is set if the object is encrypted, and so was not sent.
	Sealed bool
	// Recreated is set if Flux would delete the object and create it again, because of force.
	Recreated bool
	// NeedsNamespace is set if the object's namespace does not exist yet.
	NeedsNamespace bool
	// unread is set if we may not read the object, so that it may exist.
	unread bool
	// skipped is set if Flux would not send the object.
	skipped bool
}

// Changes dry-runs the objects. It also returns those that Flux would skip, and so leave to whoever has them now.
func (a *Applier) Changes(ctx context.Context, objects []*kube.Object) (_ []*Change, left []input.ID) {
	all := inParallel(objects, func(obj *kube.Object) *Change { return a.try(ctx, obj) })
	all = slices.DeleteFunc(all, func(c *Change) bool {
		switch {
		case c == nil:
			return true
		case c.skipped:
			if c.Live == nil || !a.owns(c.Live) {
				left = append(left, input.IDOf(c.Next))
			}
			return true
		case c.Sealed && c.Live != nil:
			return a.Baseline().Keeps(c.Want, c.Live)
		case lacksRights(c.Err) && (c.Live != nil || c.unread):
			return a.Baseline().Has(c.Want)
		}
		return false
	})
	return all, left
}

func inParallel[In, Out any](all []In, do func(In) Out) []Out {
	results := make([]Out, len(all))
	var group errgroup.Group
	group.SetLimit(8)
	for i, one := range all {
		group.Go(func() error {
			results[i] = do(one)
			return nil
		})
	}
	// None of them fails.
	_ = group.Wait()
	return results
}

// try returns nil for an object that stays as it is.
func (a *Applier) try(ctx context.Context, want *kube.Object) *Change {
	c := &Change{Want: want, Next: want.DeepCopy(), Sealed: build.IsEncrypted(a.Kustomization, want)}
	if mapping, err := a.Client.RESTMapper().RESTMapping(want.GroupVersionKind().GroupKind()); err == nil && mapping.Scope.Name() == meta.RESTScopeNameRoot {
		c.Next.SetNamespace("")
	}
	if c.skipped = ssautils.AnyInMetadata(want, ignored); c.skipped {
		return c
	}
	if c.Live, c.Err = a.read(ctx, kube.RefTo(c.Next)); c.Err != nil {
		c.unread = lacksRights(c.Err)
		return c
	}
	c.skipped = c.Live != nil && (ssautils.AnyInMetadata(c.Live, ignored) || IsNeverUpdated(want))
	if c.skipped || c.Sealed {
		return c
	}
	result, err := a.dryRun(ctx, c.Next, c.Live)
	switch {
	case c.Live == nil && apierrors.IsNotFound(err) && c.Next.GetNamespace() != "":
		c.NeedsNamespace, c.Err = true, a.validateNew(ctx, want, a.Kustomization.Namespace)
	case err != nil && c.Live != nil && a.forces(c, err):
		c.Recreated, c.Err = true, a.validateNew(ctx, want, c.Next.GetNamespace())
	case err != nil:
		c.Err = err
	case c.Live == nil:
		c.Next = result
	default:
		// kustomize-controller takes over kubectl's fields, and then removes those that Git does not have.
		if !slices.ContainsFunc(c.Live.GetManagedFields(), isFromKubectl) || isSame(result, c.Live) {
			c.Next = result
		}
		if c.Err = a.keepIgnored(c.Next, c.Live); c.Err == nil && isSame(c.Next, c.Live) {
			return nil
		}
	}
	return c
}

func isFromKubectl(entry metav1.ManagedFieldsEntry) bool {
	return strings.HasPrefix(entry.Manager, "kubectl") || entry.Manager == "before-first-apply"
}

// read returns a live object or nil. It lists where it may not get, since the right to get every kind would include the right to enter pods.
func (a *Applier) read(ctx context.Context, ref kube.Ref) (*kube.Object, error) {
	live, err := ref.Get(ctx, a.Client)
	if apierrors.IsForbidden(err) {
		var found []*kube.Object
		if found, err = ref.List(ctx, a.Client, client.MatchingFields{"metadata.name": ref.Name}); len(found) > 0 {
			live = found[0]
		}
	}
	if live != nil && live.GetAnnotations()[v1alpha1.HoldAnnotation] != "" && input.IDOf(live).Kind == input.Releases {
		// A running plan hides the release from its Kustomization, but only for a while.
		annotations := live.GetAnnotations()
		delete(annotations, kube.ApplyPolicyAnnotation)
		live.SetAnnotations(annotations)
	}
	return live, err
}

// dryRun sends the apply that kustomize-controller would. Our own annotations are held back, because a policy may
// allow them to Flux and not to the caller.
func (a *Applier) dryRun(ctx context.Context, want, live *kube.Object) (*kube.Object, error) {
	isOurs := func(key, _ string) bool { return strings.HasPrefix(key, v1alpha1.GroupVersion.Group+"/") }
	wanted, inGit := want.GetAnnotations(), map[string]string{}
	if live != nil {
		for key, value := range live.GetAnnotations() {
			if isOurs(key, value) && slices.Contains(kube.ManagersOf(live, "metadata", "annotations", key), fieldManager) {
				inGit[key] = value
			}
		}
	}
	sent, annotations := want.DeepCopy(), map[string]string{}
	ssautils.RemoveCABundleFromCRD(sent)
	maps.Copy(annotations, wanted)
	maps.DeleteFunc(annotations, isOurs)
	maps.Copy(annotations, inGit)
	setAnnotations(sent, annotations)
	if err := a.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(sent), client.DryRunAll, client.ForceOwnership, client.FieldOwner(fieldManager)); err != nil {
		return nil, err
	}
	annotations = map[string]string{}
	maps.Copy(annotations, sent.GetAnnotations())
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		return inGit[key] != "" || key == kube.ApplyPolicyAnnotation && wanted[key] == ""
	})
	for key, value := range wanted {
		if isOurs(key, value) {
			annotations[key] = value
		}
	}
	setAnnotations(sent, annotations)
	// These differ from one dry run to the next.
	kube.Unset(sent, "metadata.uid", "metadata.creationTimestamp", "metadata.resourceVersion", "metadata.managedFields")
	return sent, nil
}

// setAnnotations leaves the field alone if it has these already, so that the server still sees a value of the wrong type.
func setAnnotations(obj *kube.Object, annotations map[string]string) {
	if !maps.Equal(obj.GetAnnotations(), annotations) {
		obj.SetAnnotations(annotations)
	}
}

// validateNew returns why an object would be invalid if it were new, as far as another name or namespace shows that.
func (a *Applier) validateNew(ctx context.Context, want *kube.Object, namespace string) error {
	trial := want.DeepCopy()
	trial.SetNamespace(namespace)
	err := a.Client.Create(ctx, trial, client.DryRunAll, client.FieldValidation(metav1.FieldValidationStrict))
	if (apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)) && !kube.IsDenial(err) && !strings.Contains(err.Error(), "already allocated") {
		return err
	}
	return nil
}

// forces reports whether Flux answers a refusal by deleting the object. It does so for any object that is invalid.
func (a *Applier) forces(c *Change, err error) bool {
	if !a.Kustomization.Spec.Force && !ssautils.AnyInMetadata(c.Want, forced) && !ssautils.AnyInMetadata(c.Live, forced) {
		return false
	}
	return ssaerrors.IsImmutableError(err)
}

func isSame(next, live *kube.Object) bool {
	paths := []string{"metadata.labels", "metadata.annotations"}
	for _, obj := range []*kube.Object{next, live} {
		for field := range obj.Object {
			if field != "metadata" && field != "status" {
				paths = append(paths, field)
			}
		}
	}
	return kube.Same(next, live, paths...)
}

// lacksRights reports whether RBAC has refused a request. A quota or an admission check answers with the same code.
func lacksRights(err error) bool {
	return apierrors.IsForbidden(err) && !kube.IsDenial(err) &&
		(strings.Contains(err.Error(), " in API group ") || strings.Contains(err.Error(), "attempting to grant RBAC permissions"))
}

// mayBeRefused reports whether a change that could not be tried may touch an immutable field.
func (a *Applier) mayBeRefused(c *Change) bool {
	kind := c.Want.GroupVersionKind().GroupKind()
	before := a.Baseline().Object(c.Want)
	if before == nil {
		before = c.Live
	}
	switch paths := remediate.ImmutablePaths(kind, c.Live); {
	case c.Live == nil && !c.unread:
		return false
	case before != nil && kube.IsBuiltIn(kind.Group) && remediate.KnowsKind(kind):
		return !kube.Same(before, c.Want, paths...)
	}
	return remediate.MayRefuseUpdate(kind)
}
