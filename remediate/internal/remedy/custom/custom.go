// Package custom implements the remedy recreate-custom.
package custom

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Remedy deletes a custom resource and creates it again, where the administrator has listed its kind.
var Remedy = &remedy.Remedy{Name: v1alpha1.RecreateCustom, Examine: examine, Explain: explain, Plan: plan, Steps: steps}

// handling orphans what the object owns. The finalizers were for the old object, and its controller sets them again.
var handling = replace.Handling{SameName: true, Strip: func(obj *kube.Object) { obj.SetFinalizers(nil) }}

// Advice returns the advice for a kind that the administrator has not listed.
func Advice(kind string, fields []string) string {
	return "Only the controller of this kind knows what deleting the object would destroy. " + remedy.Revert(fields) +
		", or follow that controller's own procedure, which is often a new object under a new name. If deleting it is safe, " +
		"an administrator can list " + kind + " in --recreate-kinds, and " + string(v1alpha1.RecreateCustom) + " then repairs it."
}

func explain(message.Refusal) remedy.Explanation {
	return remedy.Explanation{Does: "The object must be deleted and created again; a snapshot of it is kept."}
}

func examine(_ context.Context, d *remedy.Draft, r remedy.Refused) (*remedy.Blocker, error) {
	b := d.Table.NewBlocker(r.Live)
	if kube.IsBuiltIn(b.GroupKind().Group) {
		return nil, nil
	}
	if !slices.Contains(d.RecreateKinds, b.GroupKind()) {
		b.Fields, b.Advice = r.Paths, Advice(b.GroupKind().String(), r.Paths)
		return b, nil
	}
	// A custom kind's rules may tie any fields together, so the new object gets all of the chart's changes.
	var err error
	if b.Target, err = upgraded(r); err != nil {
		return nil, err
	}
	b.Target.SetFinalizers(r.Live.GetFinalizers())
	b.Row = &remedy.Kind{HideValues: true, Handling: handling}
	b.Fields = kube.Differences(r.Live, b.Target)
	if len(b.Fields) == 0 {
		b.Fields, b.Advice = r.Paths, "The chart changes only its metadata, so creating it again would not help. "+remedy.Revert(r.Paths)+"."
	}
	return b, nil
}

// upgraded returns the live object without what the chart has dropped, and with what it sets.
func upgraded(r remedy.Refused) (*kube.Object, error) {
	var documents [3][]byte
	for i, obj := range []*kube.Object{r.Base, r.Want, r.Live} {
		documents[i] = []byte(kube.JSON(obj.Object))
	}
	change, err := jsonpatch.CreateMergePatch(documents[0], documents[1])
	merged := documents[2]
	for _, patch := range [][]byte{change, documents[1]} {
		if err == nil {
			merged, err = jsonpatch.MergePatch(merged, patch)
		}
	}
	result := &kube.Object{}
	if err != nil {
		return nil, err
	}
	return result, result.UnmarshalJSON(merged)
}

func plan(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	if owner := metav1.GetControllerOf(b.Live); owner != nil {
		return "", step.Failf("%s %s controls it: make the change there", owner.Kind, owner.Name)
	}
	if why := keep(b.Target)(b.Live); why != "" {
		return "", step.Failf("%s", why)
	}
	if len(b.Drifted) > 0 {
		b.Advice = "The object was changed outside the chart, and it is not deleted to undo such a change. " +
			"Set " + strings.Join(b.Drifted, ", ") + " in the chart's values as the object has it."
		return "", nil
	}
	owned, err := ownedBy(ctx, d, b.Live)
	if err != nil {
		return "", err
	}
	finalizers := "It has no finalizers."
	if all := b.Live.GetFinalizers(); len(all) > 0 {
		finalizers = fmt.Sprintf("Its finalizers (%s) run first, and may destroy what it stands for.", strings.Join(all, ", "))
	}
	// The plan's ID covers the finalizers and the owned kinds, so that an approval holds only for what was shown.
	b.Costs = slices.Concat(b.Live.GetFinalizers(), slices.Sorted(maps.Keys(owned.names)))
	return kube.Sentences("It is deleted and created again, without its status.", finalizers, owned.String()), d.AddReplacement(ctx, b)
}

func steps(work json.RawMessage, setup remedy.Setup) ([]step.Step, error) {
	return remedy.EachItem(work, func(change *replace.Change) []step.Step {
		if remedy.Incomplete(change) || kube.IsBuiltIn(change.GroupKind().Group) {
			return nil
		}
		r := replace.Replacement{Change: change, Handling: handling}
		r.Keep = keep(change.Target)
		return []step.Step{r.Recreate(setup.Notes)}
	})
}

// keep returns the check that stops the delete if the object is to be kept, or has a finalizer that the plan has not shown.
func keep(planned *kube.Object) func(*kube.Object) string {
	return func(live *kube.Object) string {
		if release.IsKept(live) {
			return "it has helm.sh/resource-policy: keep"
		}
		for _, finalizer := range live.GetFinalizers() {
			if !slices.Contains(planned.GetFinalizers(), finalizer) {
				return "it has got the finalizer " + finalizer + " since the plan was made"
			}
		}
		return ""
	}
}
