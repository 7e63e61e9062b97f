package finished_test

import (
	"context"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func pod(argument string) string {
	return "{apiVersion: v1, kind: Pod, metadata: {name: once}, spec: {restartPolicy: Never, containers: [{name: c, image: c, args: [" + argument + "]}]}}"
}

func TestPodIsDeletedOnlyOnceItHasEnded(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		r := remedytest.New(t)
		end := r.NS.Pause(apitest.Exit)
		r.Release = r.NS.Install(pod("a"), method)
		r.Plan(pod("b"))
		r.ExpectBlocked("a running pod is never replaced")
		end()
		r.NS.Eventually("the pod to end", func(g Gomega) { g.Expect(apitest.Get[corev1.Pod](r.NS, "once")).To(Satisfy(kube.PodEnded)) })
		r.Look()
		r.ExpectCure(v1alpha1.RerunPod)
		r.Do("delete-pod")
		r.Finish()
		r.Expect(r.Snapshot(context.Background(), "Pod "+r.NS.Name+"/once")).To(HaveExactElements(
			HaveField("GetKind()", "Pod"), HaveField("Object", HaveKeyWithValue("data", HaveKey("once.c")))))
	})
}

func asHook(manifest string) string {
	return strings.Replace(manifest, "metadata: {", "metadata: {annotations: {helm.sh/hook: pre-upgrade}, ", 1)
}

var (
	job     = asHook(remedytest.Job(""))
	account = asHook("{apiVersion: v1, kind: ServiceAccount, metadata: {name: helper}}")
)

const exists = `warning: Hook pre-upgrade app/templates/job.yaml failed: jobs.batch "setup" already exists`

func withEndedJob(t *testing.T, edits ...apitest.Edit) *remedytest.Run {
	r := remedytest.Installed(t, remedytest.Service(""), edits...)
	r.NS.Create(job)
	r.NS.Eventually("the Job to end", func(g Gomega) { g.Expect(apitest.Get[batchv1.Job](r.NS, "setup").Status.CompletionTime).NotTo(BeNil()) })
	return r
}

func failed(manifest, policy string) apitest.Hook {
	return apitest.Hook{Manifest: manifest, Policy: policy, FailedAt: time.Now()}
}

func TestAllThatHooksHaveLeftGoes(t *testing.T) {
	r := withEndedJob(t)
	r.NS.Create(account)
	r.Release.FailAtHook(exists, failed(job, "hook-succeeded"), apitest.Hook{Manifest: account, Policy: "hook-succeeded"})
	r.Expect(r.Look().Blockers).To(HaveExactElements(
		And(HaveField("Name", "setup"), HaveField("Remedy", v1alpha1.DeleteHook)), And(HaveField("Name", "helper"), HaveField("Remedy", v1alpha1.DeleteHook))))
	r.Do("delete-hook")
	r.Finish()
	r.Expect(r.Live(kube.Jobs, "setup")).To(BeNil())
}

func TestRunningHookStays(t *testing.T) {
	r := remedytest.Installed(t, remedytest.Service(""))
	r.NS.Pause(apitest.Exit)
	r.NS.Create(job)
	r.Release.FailAtHook(exists, failed(job, "hook-succeeded"))
	r.Look()
	r.ExpectBlocked("still runs")
}

func TestHookThatHasHadItsRunGetsNoPlan(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"hook-succeeded", "before-hook-creation", "hook-failed"} {
		t.Run(policy, func(t *testing.T) {
			r := withEndedJob(t)
			r.Release.FailAtHook("job setup failed: BackoffLimitExceeded", failed(job, policy))
			r.Expect(r.Look()).To(BeNil())
		})
	}
}

func TestWhatIsNotOursToDelete(t *testing.T) {
	t.Parallel()
	for words, c := range map[string]struct{ live, policy string }{
		"means it to stay":        {account, "hook-failed"},
		"not this release's hook": {strings.Replace(account, "helm.sh/hook", "other", 1), "hook-succeeded"},
		"Give one of them":        {strings.Replace(account, "name: helper", "name: helper, labels: {"+kube.NameLabel+": other}", 1), "hook-succeeded"},
	} {
		t.Run(words, func(t *testing.T) {
			r := remedytest.Installed(t, remedytest.Service(""))
			r.NS.Create(c.live)
			r.Release.FailAtHook(`serviceaccounts "helper" already exists`, failed(account, c.policy))
			r.Expect(r.Look()).To(And(HaveField("Blockers", BeEmpty()), HaveField("Problems", ConsistOf(ContainSubstring(words)))))
		})
	}
}

func TestClaimThatIsAHookStays(t *testing.T) {
	claim := asHook(remedytest.Claim("data", corev1.ReadWriteOnce, ""))
	r := remedytest.Installed(t, remedytest.Service(""))
	r.NS.Create(claim)
	r.Release.FailAtHook(`persistentvolumeclaims "data" already exists`, failed(claim, "hook-succeeded"))
	r.Expect(r.Look()).To(And(HaveField("Blockers", BeEmpty()), HaveField("Problems", HaveLen(1))))
}

func TestCustomResourceThatIsAHookStays(t *testing.T) {
	r := remedytest.Installed(t, remedytest.Service(""))
	r.NS.Create(r.Definition(remedytest.Version("v1", true, "")))
	r.Widgets("v1")
	widget := "{apiVersion: " + r.Group() + "/v1, kind: Widget, metadata: {name: w}}"
	r.NS.Create(asHook(widget))
	r.Release.FailAtHook(`widgets "w" already exists`, failed(asHook(widget), "hook-succeeded"))
	r.Expect(r.Look()).To(And(HaveField("Blockers", BeEmpty()), HaveField("Problems", ConsistOf(ContainSubstring("delete it yourself")))))
}
