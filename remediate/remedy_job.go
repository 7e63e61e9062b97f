package remediate

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helm-remediator/helm-remediator/remediate/replace"
)

func planJob(_ context.Context, p *planner, b *blocker) (string, error) {
	// Helm creates the Job, so the plan need not carry it.
	b.Target = nil
	p.repair(b, "get", "watch", "delete")
	impact := "It is deleted with its pods and their logs. Helm creates it, and it runs again."
	if replace.JobRunning(replace.As[batchv1.Job](b.live)) {
		return "Waits for it to end. " + impact, nil
	}
	return impact, nil
}

func jobSteps(change *replace.Change, into *stages) {
	into.waits = append(into.waits, change.AwaitJob())
	into.deletions = append(into.deletions, change.DeleteJob())
}

// withoutGenerated leaves out what the server derives from a Job's name and UID.
func withoutGenerated(job *unstructured.Unstructured) *unstructured.Unstructured {
	job = job.DeepCopy()
	if replace.Value(job, "spec.manualSelector") != true {
		unstructured.RemoveNestedField(job.Object, "spec", "selector")
		for _, label := range []string{"controller-uid", "job-name", batchv1.ControllerUidLabel, batchv1.JobNameLabel} {
			unstructured.RemoveNestedField(job.Object, "spec", "template", "metadata", "labels", label)
		}
	}
	return job
}
