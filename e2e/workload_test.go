//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

func (f *fixture) deployment(name string) *appsv1.Deployment {
	f.t.Helper()
	return harness.Object[appsv1.Deployment](f.Release, name)
}

// The selector gains a label, and then that label changes its value, which a ReplicaSet's own selector forbids.
func TestWorkloadSelector(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		web, agent := harness.Writer("web"), workloadYAML("DaemonSet", "agent")
		f.Install(harness.Templates(web, agent), allow("orphan-workload"))
		// As an autoscaler would.
		f.Kubectl("scale", "deployment/web", "--replicas=2")
		f.eventually("two replicas", func(g Gomega) { g.Expect(f.deployment("web").Status.ReadyReplicas).To(BeEquivalentTo(2)) })
		before, webPods, agentPods := f.baseline().hammer("web"), f.podUIDs("web"), f.podUIDs("agent")

		var past []*v1alpha1.Remediation
		for _, version := range []string{"one", "two"} {
			f.Publish(harness.Templates(withLabel(web, "web", "version: "+version), withLabel(agent, "agent", "version: "+version)))
			past = append(past, f.repaired(past...))
			f.Expect(f.deployment("web").Spec.Selector.MatchLabels).To(HaveKeyWithValue("version", version))
			f.Expect(f.Pods(map[string]string{"version": version})).To(HaveLen(3))
		}
		before.intact()
		f.Expect(before.reports[0].Failed).To(BeZero())
		f.Expect(f.podUIDs("web")).To(Equal(webPods))
		f.Expect(f.podUIDs("agent")).To(Equal(agentPods))

		var sets appsv1.ReplicaSetList
		var revisions appsv1.ControllerRevisionList
		f.list(&sets)
		f.list(&revisions)
		f.Expect(sets.Items).To(ConsistOf(HaveField("OwnerReferences", ConsistOf(HaveField("UID", f.deployment("web").UID)))))
		f.Expect(revisions.Items).To(ConsistOf(HaveField("OwnerReferences", HaveLen(1))))
	})
}

func TestSwitchStrategy(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		web := harness.Writer("web")
		db := edited(statefulSetYAML("db", 0), "  replicas:", "  updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 0}}\n  replicas:")
		f.Install(harness.Templates(web, statefulSetYAML("db", 0)), allow("switch-strategy"))
		// A field that somebody else has set is left alone by a client-side patch too.
		f.Apply(db)
		uid, pods := f.deployment("web").UID, f.podUIDs("web")

		onDelete := edited(statefulSetYAML("db", 0), "  replicas:", "  updateStrategy: {type: OnDelete}\n  replicas:")
		f.Publish(harness.Templates(edited(web, "spec:\n  selector: {matchLabels", "spec:\n  strategy: {type: Recreate}\n  selector: {matchLabels"), onDelete))
		f.Expect(f.repaired().Status.Remedies).To(Equal("switch-strategy"))
		f.Expect(f.deployment("web")).To(And(HaveField("UID", uid), HaveField("Spec.Strategy", appsv1.DeploymentStrategy{Type: "Recreate"})))
		f.Expect(f.statefulSet("db").Spec.UpdateStrategy).To(Equal(appsv1.StatefulSetUpdateStrategy{Type: "OnDelete"}))
		f.Expect(f.podUIDs("web")).To(Equal(pods))

		f.Install(harness.Templates(web, onDelete))
		f.Expect(f.deployment("web").Spec.Strategy.Type).To(Equal(appsv1.RollingUpdateDeploymentStrategyType), "the field is not left as ours")
	})
}

func TestRerunJob(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		chart := func(version string) harness.Chart {
			return harness.Templates(harness.Claim("data", provisioner.Standard, rwo, "1Gi"),
				jobYAML("migrate", "until [ -e /data/go ]; do sleep 0.1; done; echo "+version+" >>/data/runs", "data"))
		}
		f.Install(chart("one"), harness.NoWait, allow("rerun-job"))
		dir, first := f.ClaimDir("data"), harness.Object[batchv1.Job](f.Release, "migrate")

		f.Publish(chart("two"))
		running := f.awaitStep("Wait for Job")
		f.Expect(running.Status.Blockers).To(ConsistOf(HaveField("Impact", containing("Waits for it to end", "runs again"))))
		harness.Consistently(f.t, time.Second, "the running Job to stay", func(g Gomega) {
			g.Expect(harness.Object[batchv1.Job](f.Release, "migrate").UID).To(Equal(first.UID))
		})
		f.Expect(os.WriteFile(filepath.Join(dir, "go"), nil, 0o600)).To(Succeed())
		f.repaired()
		f.eventually("both runs", func(g Gomega) {
			g.Expect(os.ReadFile(filepath.Join(dir, "runs"))).To(BeEquivalentTo("one\ntwo\n"))
		})
	})
}
