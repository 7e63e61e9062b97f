package release

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
}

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
