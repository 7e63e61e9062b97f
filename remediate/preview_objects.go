package remediate

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// parallelTrials bounds the objects that a preview dry-runs at once.
const parallelTrials = 16

// trial is one object of a preview, with the server's answer to what Helm would send.
type trial struct {
	release.Object
	// hook is nil for an object of the manifest.
	hook *release.Hook
	// live is nil if the object is to be created, or if the answer has made it needless to read it.
	live *kube.Object
	err  error
	// unread is set if err comes from reading the object.
	unread bool
	// invalid is why an object whose namespace is missing is refused in one that exists.
	invalid error
}

// tryAll dry-runs the manifest and the hooks that are due, and returns the refused updates. It skips the obstructed objects.
func (p *planner) tryAll(ctx context.Context, obstructed []kube.Ref) (blockers []*remedy.Blocker, _ error) {
	var trials []*trial
	for _, obj := range p.Target.Objects {
		if obj.Want.GetName() != "" && !slices.Contains(obstructed, kube.RefTo(obj.Want)) {
			trials = append(trials, &trial{Object: obj})
		}
	}
	for i, h := range p.Target.Hooks {
		if len(h.Due) > 0 {
			trials = append(trials, &trial{Object: h.Proposed, hook: &p.Target.Hooks[i]})
		}
	}
	cluster := newLookup(ctx, p.Client, nil)
	var group errgroup.Group
	group.SetLimit(parallelTrials)
	for _, t := range trials {
		if t.err = cluster.scope(t.Object); t.err == nil {
			group.Go(func() error {
				p.try(ctx, t)
				return nil
			})
		}
	}
	// Each error is kept in its trial.
	_ = group.Wait()
	for _, t := range trials {
		found, err := p.judge(ctx, t)
		if err != nil {
			return nil, err
		}
		blockers = append(blockers, found...)
	}
	return blockers, nil
}

// try makes one object's requests. It runs beside others, so it writes only to the trial.
func (p *planner) try(ctx context.Context, t *trial) {
	serverSide, ref := p.Target.Method == release.ServerSideApply, kube.RefTo(t.Want)
	switch {
	case t.hook != nil || p.uninstalled[ref.ID()]:
		t.err = p.tryCreate(ctx, t.Want)
		if t.err != nil && slices.ContainsFunc(message.Parse(t.err.Error()), func(r message.Refusal) bool { return r.Taken }) {
			// The holder of the port may be the object's own predecessor, which is deleted first.
			if old, _ := ref.Get(ctx, p.Client); old != nil {
				t.err = nil
			}
		}
	case serverSide:
		// An apply needs no live object, so most objects take one request.
		if t.err = p.Target.Method.DryRun(ctx, p.Client, t.Object, nil); t.err != nil || t.New && p.proposal.DisableTakeOwnership {
			var err error
			if t.live, err = ref.Get(ctx, p.Client); err != nil {
				t.err, t.unread = err, true
			}
		}
	default:
		switch t.live, t.err = ref.Get(ctx, p.Client); {
		case t.err != nil:
			t.unread = true
		case t.live == nil:
			t.err = p.tryCreate(ctx, t.Want)
		default:
			t.err = p.Target.Method.DryRun(ctx, p.Client, t.Object, t.live)
		}
	}
	if lacksNamespace(t.err) {
		// The server looks for the namespace before it validates anything.
		moved := t.Want.DeepCopy()
		moved.SetNamespace(metav1.NamespaceDefault)
		if err := p.tryCreate(ctx, moved); isMalformed(err) {
			t.invalid = err
		}
	}
}

// tryCreate returns why the server would not create an object if its name were free.
func (p *planner) tryCreate(ctx context.Context, obj *kube.Object) error {
	options := []client.CreateOption{client.DryRunAll}
	if p.Target.Method == release.ServerSideApply {
		// An apply refuses the unknown fields that a create drops.
		options = append(options, client.FieldValidation(metav1.FieldValidationStrict))
	}
	return client.IgnoreAlreadyExists(p.Client.Create(ctx, obj.DeepCopy(), options...))
}

// judge adds to the plan what a trial has shown, and returns its blockers.
func (p *planner) judge(ctx context.Context, t *trial) (found []*remedy.Blocker, _ error) {
	ref, err := kube.RefTo(t.Want), t.err
	k := p.Table.Of(ref.GroupKind())
	if t.live != nil && t.New && p.proposal.DisableTakeOwnership && !release.Owns(t.live, p.Release.Namespace, p.Release.Name) {
		p.block("%s exists and is not marked as this release's, and disableTakeOwnership is set. "+
			"Helm would refuse it; %s can then mark it, if nothing else owns it.", ref, v1alpha1.AdoptObject)
		return nil, nil
	}
	if t.live != nil && err != nil {
		found, err = p.confirm(ctx, t.Object, t.live)
	}
	switch {
	case meta.IsNoMatchError(err):
		p.unserved(t)
	case p.violatesNextDefinition(t), err == nil:
	case !errors.As(err, new(apierrors.APIStatus)) && !errors.Is(err, release.ErrUnmergeable):
		return nil, err
	case lacksNamespace(err) && t.invalid == nil:
		p.missingNamespace(t)
	case kube.IsUnauthorized(err) && t.unread && k != nil && (!t.New || !isRBAC(ref)),
		kube.IsUnauthorized(err) && t.live != nil && (!p.request.OtherIdentity || k != nil && p.differs(k, t.Object, t.live)):
		// A field that cannot be updated changes, or may.
		p.noBlocker(t.Want, nil, err)
	case kube.IsUnauthorized(err):
		p.mayNotTry(t.Object, err)
	case p.isRedefined(ref.GroupKind()):
		p.uncheck("%s is not checked: today's definition refuses it, and the change replaces that definition. Merge the definition first.", ref)
	case t.invalid != nil:
		p.noBlocker(t.Want, nil, t.invalid)
	case t.live == nil && p.waitsForOther(t):
	case apierrors.IsForbidden(err) && !kube.IsDenial(err), t.live == nil && kube.IsDenial(err):
		// A quota or a policy may judge otherwise once the objects before this one are applied.
		p.uncheck("%s is refused by admission, as the cluster is now. The upgrade fails unless the same change lifts that: %v", ref, kube.Redact(ref.Kind, err))
	default:
		p.noteAPIError(err)
		p.noBlocker(t.Want, nil, err)
	}
	return found, nil
}

// mayNotTry records an object that we lack the rights to dry-run. That hides no refusal if only its metadata changes.
// Roles and bindings pass too, since to dry-run them takes every right that they grant, and a binding's role has been compared.
func (p *planner) mayNotTry(obj release.Object, err error) {
	p.markUnchecked(obj.Want)
	switch ref := kube.RefTo(obj.Want); {
	case p.request.ActsAsFlux:
		p.uncheck("%s is not checked. The upgrade fails unless the release's own account gets the right to write it: %v", ref, kube.Redact(ref.Kind, err))
	case !isRBAC(ref) && obj.Changes():
		p.uncheck("%s is new or changes, and this account may not check it. Give the account get, create and patch on that kind.", ref)
	}
}

// comesBefore returns the objects that Helm may have created by the time it comes to a trial's object.
func (p *planner) comesBefore(t *trial) (all []*kube.Object) {
	for _, h := range p.Target.Hooks {
		if h.IsDueFirst() || len(h.Due) > 0 && t.hook != nil && !t.hook.IsDueFirst() {
			all = append(all, h.Proposed.Want)
		}
	}
	if t.hook == nil || !t.hook.IsDueFirst() {
		for _, obj := range p.Target.Objects {
			all = append(all, obj.Want)
		}
	}
	return all
}

// waitsForOther reports whether a new object is refused only for want of another that Helm creates first, such as a pod's account.
func (p *planner) waitsForOther(t *trial) bool {
	text := t.err.Error()
	return !kube.IsDenial(t.err) && (apierrors.IsForbidden(t.err) || apierrors.IsNotFound(t.err)) && slices.ContainsFunc(p.comesBefore(t), func(other *kube.Object) bool {
		switch name := other.GetName(); other.GetKind() {
		case "ServiceAccount", "RuntimeClass", "Role", "ClusterRole":
			return strings.Contains(text, `"`+name+`" not found`)
		case "PriorityClass":
			return strings.Contains(text, "no PriorityClass with name "+name+" was found")
		}
		return false
	})
}

func (p *planner) missingNamespace(t *trial) {
	namespace := t.Want.GetNamespace()
	if !slices.ContainsFunc(p.comesBefore(t), func(other *kube.Object) bool { return other.GetKind() == "Namespace" && other.GetName() == namespace }) {
		p.needNamespace(namespace, "the chart does not make it first")
	}
}

// needNamespace reports a namespace that does not exist, unless Flux or the same commit creates it.
func (p *planner) needNamespace(namespace, why string) {
	switch brings := p.proposal.BringsNamespace; {
	case p.Target.Latest == 0 && p.request.CreatesNamespace && namespace == p.Release.Namespace, brings != nil && brings(namespace):
	case brings == nil && (p.Target.Latest == 0 || p.proposal.HasDependencies):
		p.note("The namespace %s does not exist yet, and the release fails until it does.", namespace)
	default:
		p.block("The namespace %s does not exist, and %s.", namespace, why)
	}
}

func lacksNamespace(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "namespaces"
}

// isMalformed reports whether the server has refused an object for what is in it.
func isMalformed(err error) bool {
	// The server answers an apply that does not fit the schema with an internal error.
	return !kube.IsDenial(err) && (apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)) ||
		err != nil && strings.Contains(err.Error(), "failed to create typed patch object")
}

func isRBAC(ref kube.Ref) bool { return ref.GroupKind().Group == "rbac.authorization.k8s.io" }
