package cause

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/listing"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Request is a release, and the ways to look at it.
type Request struct {
	Release *helmv2.HelmRelease
	// Home reads the release's source and its dependencies.
	Home client.Reader
	// Cluster reads the release's objects, and makes dry runs. If it or Home is nil, Unreachable says why.
	Cluster     client.Client
	Unreachable error
	// ActsAsFlux is set if Cluster has the identity that helm-controller uses for the release.
	ActsAsFlux bool
	// Uninstall says how to keep a failed upgrade from uninstalling the release. It is "" if none would.
	Uninstall string
	// Planning lets the planner weigh the data that another attempt would delete. If it is nil, that is not known.
	Planning *remediate.Request
	// Storage is how Helm's storage is read. If it is nil, that is done by name.
	Storage *release.Storage
	Share   listing.Share
	Now     time.Time
}

// IsDue reports whether a release has anything to explain.
func IsDue(hr *helmv2.HelmRelease) bool {
	return hr.DeletionTimestamp != nil || !conditions.IsTrue(hr, meta.ReadyCondition) || flux.IsFailing(hr)
}

// Look says why a release is not Ready. It makes no request for one that is. It cannot fail: the diagnosis says what
// could not be read. Mask the result with Hide before anybody sees it.
func Look(ctx context.Context, request Request) *Diagnosis {
	d := Find(ctx, request)
	d.Weigh(ctx)
	return d
}

// Find is Look without the risks of a retry, which take further requests. Call Weigh before you show its advice.
func Find(ctx context.Context, request Request) *Diagnosis {
	hr := request.Release
	if !IsDue(hr) {
		return &Diagnosis{}
	}
	request.Storage = cmp.Or(request.Storage, flux.Storage(hr))
	l := &looker{Request: request, units: map[flux.UnitRef]bool{}, facts: &facts{
		hr: hr, now: request.Now, actsAsFlux: request.ActsAsFlux,
		namespaces: map[string]*namespace{}, found: map[kube.Ref]*kube.Object{}, served: map[string][]string{},
	}}
	// In the middle of a plan, the objects tell nothing, and advice to resume the release could cost data.
	if !flux.IsHeld(hr) {
		l.readFailure()
		l.lookAtPrerequisites(ctx)
		if l.failure != "" || hr.DeletionTimestamp != nil || flux.IsAttempting(hr) {
			l.lookAtAttempt(ctx)
		}
	}
	d := l.judge()
	d.unweighed = l
	for _, ns := range l.namespaces {
		d.Borrowed = d.Borrowed || ns.borrowed
	}
	return d
}

// looker gathers the facts.
type looker struct {
	Request
	*facts
	// units has the units that have been followed, and says whether each is still waited for.
	units map[flux.UnitRef]bool
}

// maxUnseen bounds the list of what could not be read.
const maxUnseen = 5

// miss records that something could not be read.
func (l *looker) miss(what any, err error) {
	why := kube.Shorten(fmt.Sprint(err), 200)
	if apierrors.IsForbidden(err) {
		why = "this account may not read that"
	}
	if text := fmt.Sprintf("%s: %s.", what, why); len(l.unseen) < maxUnseen && !slices.Contains(l.unseen, text) {
		l.unseen = append(l.unseen, text)
	}
}

// find reads an object that another one refers to, once.
func (l *looker) find(ctx context.Context, c client.Reader, ref kube.Ref) *kube.Object {
	if obj, known := l.found[ref]; known || ref.Name == "" {
		return obj
	}
	obj, err := ref.Get(ctx, c)
	if err != nil {
		l.miss(ref, err)
		return nil
	}
	if obj != nil && (ref.Is(secrets) || ref.Is(configMaps)) {
		obj = onlyKeys(obj)
	}
	l.found[ref] = obj
	return obj
}

func (l *looker) readFailure() {
	switch hr := l.hr; {
	case hr.DeletionTimestamp != nil:
		if conditions.HasAnyReason(hr, meta.ReadyCondition, helmv2.UninstallFailedReason) {
			l.failure = l.readyMessage()
		}
	case l.isTestFailure():
		l.failure = conditions.GetMessage(hr, helmv2.TestSuccessCondition)
	case conditions.IsFalse(hr, helmv2.ReleasedCondition), flux.IsDrifted(hr):
		l.failure = flux.Failure(hr)
	}
	l.stalls, l.refusals, l.named = message.Stalls(l.failure), message.Parse(l.failure), message.Awaited(l.failure)
	l.undone = conditions.Has(l.hr, helmv2.RemediatedCondition)
}

func (l *looker) lookAtPrerequisites(ctx context.Context) {
	if l.hr.DeletionTimestamp != nil || !conditions.IsFalse(l.hr, meta.ReadyCondition) {
		return
	}
	switch {
	case l.Home == nil && l.readyReason() == helmv2.DependencyNotReadyReason:
		l.miss("The release's dependencies", l.Unreachable)
	case l.Home == nil:
	case l.readyReason() == helmv2.DependencyNotReadyReason:
		self := flux.UnitOf(l.hr)
		for _, dependency := range self.DependsOn() {
			l.follow(ctx, l.Home, unit{UnitRef: dependency}, false)
		}
	case l.waitsForSource():
		chart := l.find(ctx, l.Home, l.source())
		l.find(ctx, l.Home, l.repository(chart))
	}
}

func sourceRef(kind, namespace, name string) kube.Ref {
	return kube.Ref{APIVersion: sourcev1.GroupVersion.String(), Kind: kind, Namespace: namespace, Name: name}
}

func (l *looker) lookAtAttempt(ctx context.Context) {
	if l.Cluster == nil {
		l.miss("The release's cluster", l.Unreachable)
		l.suspectRefusals()
		return
	}
	l.readAttempt(ctx)
	missing := noNamespace.FindStringSubmatch(l.failure)
	switch {
	case l.isUnderWay():
		l.failure, l.stalls, l.refusals, l.named, l.undone = "", nil, nil, nil, false
	case l.stall(message.RemovedAPI) != nil:
		l.readServed(ctx)
		return
	case missing != nil:
		l.find(ctx, l.Cluster, namespaces.Named(missing[1]))
		return
	case len(l.refusals) > 0:
		l.lookAtRefusals(ctx)
		return
	case l.precedesStorage() || l.failure == "" && l.hr.DeletionTimestamp == nil:
		return
	}
	l.lookAtHooks(ctx)
	l.lookAtObjects(ctx)
}

// readAttempt finds the attempt in Helm's storage.
func (l *looker) readAttempt(ctx context.Context) {
	history, err := l.Storage.Read(ctx, l.Cluster, flux.Release(l.hr))
	if err != nil {
		l.miss("Helm's storage", err)
		return
	}
	l.storedSize = history.StoredSize()
	attempt, err := history.Newest()
	switch {
	case err != nil, attempt.Attempt.Pending && flux.IsAttempting(l.hr), l.hr.DeletionTimestamp != nil, l.isTestFailure():
	case l.precedesStorage():
		return
	default:
		attempt, err = history.Failed()
	}
	if err != nil {
		if !errors.As(err, new(release.UnusableError)) {
			l.miss("Helm's storage", err)
		}
		return
	}
	l.attempt, l.chart = attempt, map[string]chartObject{}
	l.undone = l.undone || attempt.Latest > attempt.Attempt.Revision
	l.unsure = !isRecordOf(l.failure, attempt) && !l.isTestFailure()
	for _, obj := range attempt.Objects {
		l.chart[kube.RefTo(obj.Want).ID()] = chartObject{Object: obj.Want}
	}
	for _, hook := range attempt.Hooks {
		if obj := attempt.HookObject(hook); obj != nil {
			l.chart[kube.RefTo(obj).ID()] = chartObject{obj, true}
		}
	}
}

// isRecordOf reports whether a revision has failed with an error. A later attempt may have ended before Helm stored it.
func isRecordOf(failure string, attempt *release.Target) bool {
	_, own, _ := strings.Cut(attempt.Description, " failed: ")
	words := strings.Fields(own)
	return strings.Contains(strings.Join(strings.Fields(failure), " "), strings.Join(words[:min(len(words), 5)], " "))
}

// precedesStorage reports whether the error is one after which Helm has stored no revision, and has sent no object.
func (f *facts) precedesStorage() bool {
	return f.stall(message.TooLarge, message.RemovedAPI, message.Unowned, message.Definitions, message.Drift) != nil ||
		unrendered.MatchString(f.failure) && len(f.refusals) == 0 && f.stall(message.NotReady) == nil
}

func (l *looker) readServed(ctx context.Context) {
	for _, stall := range l.stalls {
		if stall.Sort != message.RemovedAPI || stall.Kind == "" {
			continue
		}
		// An error leaves the list empty, which says no more than Flux's error does.
		mappings, _ := l.Cluster.RESTMapper().RESTMappings(schema.FromAPIVersionAndKind(stall.APIVersion, stall.Kind).GroupKind())
		l.served[stall.Kind] = nil
		for _, mapping := range mappings {
			// A mapper remembers a kind whose definition has been deleted since, so only a request proves that it is served.
			kind := kube.Ref{APIVersion: mapping.GroupVersionKind.GroupVersion().String(), Kind: stall.Kind}
			if _, err := kind.In(l.hr.GetReleaseNamespace()).List(ctx, l.Cluster, client.Limit(1)); err == nil {
				l.served[stall.Kind] = append(l.served[stall.Kind], kind.APIVersion)
			} else if !apierrors.IsNotFound(err) {
				l.miss("The kind "+stall.Kind, err)
			}
		}
	}
}

// suspect returns a suspect on the release's cluster.
func (l *looker) suspect(about topic, ref kube.Ref) *suspect {
	return &suspect{facts: l.facts, topic: about, ref: ref, remote: l.hr.Spec.KubeConfig != nil, awaited: l.names(ref)}
}

// names reports whether the error of a failed wait lists an object.
func (f *facts) names(ref kube.Ref) bool {
	return slices.ContainsFunc(f.named, func(o message.Object) bool {
		return o.Name == ref.Name && o.Kind == ref.Kind && (o.Namespace == "" || ref.Namespace == "" || o.Namespace == ref.Namespace)
	})
}
