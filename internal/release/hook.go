package release

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// HookAnnotation makes an object a hook.
const HookAnnotation = "helm.sh/hook"

// IsHook reports whether Helm keeps a rendered object out of the manifest. It does so even if the annotation names no event.
func IsHook(obj *unstructured.Unstructured) bool {
	_, found, _ := unstructured.NestedFieldNoCopy(obj.Object, "metadata", "annotations", HookAnnotation)
	return found
}

// Hook is an object that Helm creates around an upgrade.
type Hook struct {
	Kind           string   `json:"kind"`
	Name           string   `json:"name"`
	Manifest       string   `json:"manifest"`
	Events         []string `json:"events"`
	DeletePolicies []string `json:"delete_policies"`
	LastRun        struct {
		// StartedAt is "" in Helm 3's record of a hook that has not run.
		StartedAt string `json:"started_at"`
		Phase     string `json:"phase"`
	} `json:"last_run"`

	// Due are the events at which a previewed upgrade would run the hook, in order. Only ProposedHooks sets this field and the next.
	Due []string `json:"-"`
	// Proposed is the hook's object. Its Base is the deployed revision's hook.
	Proposed Object `json:"-"`
}

// TestEvent is the event of a test.
const TestEvent = "test"

// events are the events that Helm knows, in the order in which they can follow each other.
var events = []string{"pre-install", "pre-upgrade", "post-install", "post-upgrade", TestEvent, "pre-rollback", "post-rollback", "pre-delete", "post-delete"}

// ProposedHooks reads rendered hooks as Helm does. The function runs reports whether a hook would be run for an event.
func (h *History) ProposedHooks(rendered []*unstructured.Unstructured, runs func(event, name string) bool) (hooks []Hook, _ error) {
	former := map[string]*unstructured.Unstructured{}
	if len(rendered) > 0 && len(h.records) > 0 {
		base, err := h.base().read()
		if err != nil {
			return nil, err
		}
		for _, hook := range base.Hooks {
			if objects, _ := Parse(hook.Manifest, h.ref.Namespace); len(objects) == 1 {
				former[identity(objects[0])] = objects[0]
			}
		}
	}
	for _, obj := range rendered {
		hook := Hook{
			Kind: obj.GetKind(), Name: obj.GetName(), Manifest: kube.JSON(obj.Object),
			Events: words(obj, HookAnnotation), DeletePolicies: words(obj, "helm.sh/hook-delete-policy"),
			Proposed: Object{Want: obj.DeepCopy(), Base: cmp.Or(former[identity(obj)], obj).DeepCopy(), New: former[identity(obj)] == nil},
		}
		if i := slices.Index(hook.Events, "test-success"); i >= 0 {
			hook.Events[i] = TestEvent
		}
		// Helm drops a hook that has any event which it does not know.
		if slices.ContainsFunc(hook.Events, func(event string) bool { return !slices.Contains(events, event) }) {
			continue
		}
		hook.Due = slices.DeleteFunc(slices.Clone(events), func(event string) bool { return !slices.Contains(hook.Events, event) || !runs(event, hook.Name) })
		hooks = append(hooks, hook)
	}
	return hooks, nil
}

func words(obj *unstructured.Unstructured, annotation string) (all []string) {
	if value, found, _ := unstructured.NestedString(obj.Object, "metadata", "annotations", annotation); found {
		for word := range strings.SplitSeq(value, ",") {
			all = append(all, strings.ToLower(strings.TrimSpace(word)))
		}
	}
	return all
}

// IsDueFirst reports whether a previewed upgrade would run the hook before it applies the manifest.
func (h Hook) IsDueFirst() bool { return len(h.Due) > 0 && strings.HasPrefix(h.Due[0], "pre-") }

// Failed reports whether the revision has failed at this hook.
func (h Hook) Failed() bool { return h.LastRun.Phase == "Failed" }

// Started returns when the revision began to create the hook, or the zero time.
func (h Hook) Started() time.Time {
	at, _ := time.Parse(time.RFC3339Nano, h.LastRun.StartedAt)
	return at
}

// RunsOnUpgrade reports whether an upgrade creates the hook.
func (h Hook) RunsOnUpgrade() bool {
	return slices.Contains(h.Events, "pre-upgrade") || slices.Contains(h.Events, "post-upgrade")
}

// IsDeletedBeforeCreation reports whether Helm deletes the hook's last object before it creates the next.
func (h Hook) IsDeletedBeforeCreation() bool {
	return len(h.DeletePolicies) == 0 || slices.Contains(h.DeletePolicies, "before-hook-creation")
}

// IsDeletedOn reports whether Helm deletes the object after a run that has "succeeded" or "failed".
func (h Hook) IsDeletedOn(outcome string) bool {
	return slices.Contains(h.DeletePolicies, "hook-"+outcome)
}

// HookObject returns what a hook creates, or nil if that is not one object.
func (t *Target) HookObject(h Hook) *unstructured.Unstructured {
	if objects, _ := Parse(h.Manifest, t.ref.Namespace); len(objects) == 1 {
		return objects[0]
	}
	return nil
}
