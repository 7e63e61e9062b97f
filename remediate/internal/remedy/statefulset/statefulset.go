// Package statefulset implements the remedy orphan-statefulset.
package statefulset

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/workload"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Remedy creates a StatefulSet again, while its pods and claims stay.
var Remedy = &remedy.Remedy{Name: v1alpha1.OrphanStatefulSet, Kinds: kinds(), Explain: explain, Plan: plan, Steps: steps}

var handling = replace.Handling{Dependents: workload.Handling.Dependents, Follow: follow, Assigned: takeRetention, BeforeUndo: retainClaims}

func follow(repaired, live *kube.Object, change *replace.Change) {
	workload.Handling.Follow(repaired, live, change)
	takeClaimMounts(repaired, live, change.Target)
}

func kinds() []remedy.Kind {
	return []remedy.Kind{{
		Group: "apps", Name: kube.StatefulSets.Kind, Unnamed: []string{"spec", ""}, Follows: []string{"spec.template"}, Handling: handling,
		Fields: []remedy.Field{
			{Path: "spec.volumeClaimTemplates", Show: showTemplates, Otherwise: "with other labels, annotations or options"},
			workload.Selector, {Path: "spec.serviceName"}, {Path: "spec.podManagementPolicy"},
			{Path: "spec.revisionHistoryLimit", OnlyOnOldServers: true},
		},
	}}
}

func explain(r message.Refusal) remedy.Explanation {
	return remedy.Explanation{
		Does: "The StatefulSet must be created again while its pods and claims stay. " +
			"Existing claims grow by " + string(v1alpha1.ExpandPVC) + " if their class can expand. Otherwise they stay as they are, unless " +
			v1alpha1.StatefulSetClaimsAnnotation + " is migrate and " + string(v1alpha1.MigratePVC) + " is allowed too.",
		Cause: workload.SelectorCause(r),
	}
}

func steps(work json.RawMessage, setup remedy.Setup) ([]step.Step, error) {
	return remedy.EachItem(work, func(w workload.Work) []step.Step {
		change, recreate := w.Change, w.Steps(handling, setup.Notes)
		if recreate == nil {
			return nil
		}
		p := pods{change.Ref, step.Note[podsNote](setup.Notes, "pods/"+change.ID()), w.ClaimsMove}
		adoption := step.Replace
		if w.ClaimsMove {
			// A new pod cannot start before its data has moved.
			adoption = step.Settle
		}
		watch := []kube.Ref{kube.Pods.In(change.Namespace)}
		return slices.Concat([]step.Step{{
			// The pods' undo belongs to this first step, because the old StatefulSet exists again only once the next step is undone.
			ID: "note-pods/" + change.ID(), Title: "Note the ready pods of " + change.String(),
			Stage: step.Replace, Report: step.Report{Visibility: step.Routine}, Watch: watch, Do: p.noteReady, Undo: p.replaceAgain,
		}}, recreate, []step.Step{{
			ID: "adopt-pods/" + change.ID(), Title: "See the pods of " + change.String() + " adopted", Report: step.Report{Reason: v1alpha1.ReasonPodsAdopted},
			Stage: adoption, Watch: watch, Do: p.fit,
		}})
	})
}

func plan(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	b.ClaimsMove = followMoves(d, b)
	live, repaired := kube.As[appsv1.StatefulSet](b.Live), kube.As[appsv1.StatefulSet](b.Repaired())
	replicas, err := kube.Replicas(ctx, d.Client, live)
	if err != nil {
		return "", err
	}
	if err := checkReplacesPods(repaired, replicas); err != nil {
		return "", err
	}
	services, err := workload.AddReplacement(ctx, d, b)
	if err != nil {
		return "", err
	}
	d.Need(kube.Pods.In(b.Namespace).Needs("list", "watch"))
	impact := "Its pods keep running."
	if names := namesOf(replicas, repaired, needsReplacing); names != "" && onDelete(repaired) {
		impact = "Its strategy is OnDelete, so you have to delete these pods afterwards, in this order: " + names + "."
	} else if names != "" {
		impact = "These pods are replaced one by one: " + names + "."
		d.Need(kube.Pods.In(b.Namespace).Needs("delete"))
	}
	claims, err := planTemplateClaims(ctx, d, b, live, repaired, kube.As[appsv1.StatefulSet](cmp.Or(b.Deployed, b.Live)))
	return kube.Sentences(impact, claims, services), err
}
