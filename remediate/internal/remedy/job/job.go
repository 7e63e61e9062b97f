// Package job implements the remedy rerun-job.
package job

import (
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/finished"
)

// Remedy deletes a Job that has ended, so that Helm can create it again.
var Remedy = &remedy.Remedy{Name: v1alpha1.RerunJob, Kinds: kinds(), Explain: explain, Plan: plan, Steps: steps}

func kinds() []remedy.Kind {
	return []remedy.Kind{{
		Group: "batch", Name: kube.Jobs.Kind, Private: true, Unmarked: true, Follows: []string{"spec"}, Comparable: withoutGenerated,
		Fields: remedy.Fields("spec.template", "spec.selector", "spec.completions", "spec.completionMode", "spec.podFailurePolicy",
			"spec.backoffLimitPerIndex", "spec.successPolicy", "spec.managedBy", "spec.scheduling"),
	}}
}

func explain(r message.Refusal) remedy.Explanation {
	e := remedy.Explanation{
		Does:  "The Job must be deleted once it has ended. Helm then creates it, and it runs again.",
		Cause: "A Job that changes with every release is better made a hook, or named after the revision.",
	}
	// If the selector is blanked, the server calls the template's labels invalid too.
	e.CoversFaults = slices.Contains(r.Emptied, "spec.selector")
	if e.CoversFaults || r.Replaced {
		e.Cause = "The cause would come back on the next upgrade: replacing a Job blanks the selector that the cluster gave it. " +
			remedy.TurnOffForce + "."
	}
	return e
}

func plan(_ context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	remedy.Add(d, b, finished.Target{Ref: b.Ref, UID: b.UID})
	d.Need(b.Needs("get", "watch", "delete"))
	impact := "It is deleted with its pods, and the end of their logs is kept in the snapshot. Helm creates it, and it runs again."
	if kube.JobRunning(kube.As[batchv1.Job](b.Live)) {
		return "Waits for it to end. " + impact, nil
	}
	return impact, nil
}

// withoutGenerated leaves out what the server derives from a Job's name and UID.
func withoutGenerated(job *kube.Object) *kube.Object {
	job = job.DeepCopy()
	if kube.Value(job, "spec.manualSelector") != true {
		unstructured.RemoveNestedField(job.Object, "spec", "selector")
		for _, label := range []string{"controller-uid", "job-name", batchv1.ControllerUidLabel, batchv1.JobNameLabel} {
			unstructured.RemoveNestedField(job.Object, "spec", "template", "metadata", "labels", label)
		}
	}
	return job
}
