package job_test

import (
	"testing"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/job"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

var before, after = remedytest.Job(""), remedytest.Job("hostname: other")

func setup(r *remedytest.Run) *batchv1.Job { return apitest.Get[batchv1.Job](r.NS, "setup") }

func TestJobIsDeletedOnceItHasEnded(t *testing.T) {
	r := remedytest.New(t)
	exit := r.NS.Pause(apitest.Exit)
	r.Install(before)
	r.Plan(after)
	r.ExpectCure(v1alpha1.RerunJob, "Waits for it to end", "it runs again")
	old := setup(r)
	r.Expect(r.Try("await-job")).To(HaveField("Done", false))
	r.ExpectFailure("delete-job", "is running")

	exit()
	r.Finish()
	r.Expect(setup(r).UID).NotTo(Equal(old.UID))
	r.Expect(r.Snapshot(t.Context(), "Job "+r.NS.Name+"/setup")).To(HaveExactElements(
		HaveField("GetUID()", old.UID), HaveField("Object", HaveKeyWithValue("data", HaveKey(MatchRegexp(`^setup-\w+\.main$`))))))
}

// The tests' API server is older than this field.
func TestSchedulingIsCuredByARerun(t *testing.T) {
	kind := remedy.NewTable([]*remedy.Remedy{job.Remedy}).Of(schema.GroupKind{Group: "batch", Kind: "Job"})
	for _, refused := range []string{"spec.scheduling", "spec.scheduling.schedulingPolicy"} {
		NewWithT(t).Expect(kind.RemedyFor(refused)).To(BeIdenticalTo(job.Remedy))
	}
}

func TestAbortBeforeTheDeleteKeepsTheJob(t *testing.T) {
	r := remedytest.Planned(t, before, after)
	old := setup(r)
	r.DoUpTo("delete-job")
	r.Abort()
	r.Expect(setup(r).UID).To(Equal(old.UID))
}

func TestSomebodyElsesReplacementIsLeft(t *testing.T) {
	r := remedytest.Planned(t, before, after)
	r.DoUpTo("delete-job")
	r.Expect(kube.Delete(t.Context(), r.NS.Client, setup(r))).To(Succeed())
	r.NS.Create(after)
	theirs := setup(r)
	r.Expect(r.Do("delete-job").Message).To(HavePrefix("Somebody else has deleted or replaced"))
	r.Expect(setup(r).UID).To(Equal(theirs.UID))
}

func TestAnotherReleasesJobIsNotDeleted(t *testing.T) {
	r := remedytest.Planned(t, before, after)
	r.DoUpTo("delete-job")
	apitest.Change(r.NS, "setup", func(live *batchv1.Job) { live.Labels[kube.NameLabel] = "another" })
	r.ExpectFailure("delete-job", "not labelled as this release's")
	r.Expect(setup(r).DeletionTimestamp).To(BeNil())
}
