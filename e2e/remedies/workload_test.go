//go:build e2e

package remedies

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// The selector gains a label, and then that label changes its value, which a ReplicaSet's own selector forbids.
func TestWorkloadSelector(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		web, agent := harness.Writer("web"), charts.Workload("DaemonSet", "agent")
		f.Install(harness.Templates(web, agent), fixture.Allow("orphan-workload"))
		// As an autoscaler would.
		f.Kubectl("scale", "deployment/web", "--replicas=2")
		f.WaitUntil("two replicas", func(g Gomega) { g.Expect(f.Deployment("web").Status.ReadyReplicas).To(BeEquivalentTo(2)) })
		before, webPods, agentPods := f.Baseline().Hammer("web"), f.PodUIDs("web"), f.PodUIDs("agent")

		var past []*v1alpha1.Remediation
		for _, version := range []string{"one", "two"} {
			f.Publish(harness.Templates(charts.WithLabel(web, "web", "version: "+version), charts.WithLabel(agent, "agent", "version: "+version)))
			past = append(past, f.Repaired(past...))
			f.Expect(f.Deployment("web").Spec.Selector.MatchLabels).To(HaveKeyWithValue("version", version))
			f.Expect(f.Pods(map[string]string{"version": version})).To(HaveLen(3))
		}
		before.Intact()
		f.Expect(before.Reports[0].Failed).To(BeZero())
		f.Expect(f.PodUIDs("web")).To(Equal(webPods))
		f.Expect(f.PodUIDs("agent")).To(Equal(agentPods))

		var sets appsv1.ReplicaSetList
		var revisions appsv1.ControllerRevisionList
		f.List(&sets)
		f.List(&revisions)
		f.Expect(sets.Items).To(ConsistOf(HaveField("OwnerReferences", ConsistOf(HaveField("UID", f.Deployment("web").UID)))))
		f.Expect(revisions.Items).To(ConsistOf(HaveField("OwnerReferences", HaveLen(1))))
	})
}

func TestSwitchStrategy(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		web := harness.Writer("web")
		db := charts.Edited(charts.StatefulSet("db", 0), "  replicas:", "  updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 0}}\n  replicas:")
		f.Install(harness.Templates(web, charts.StatefulSet("db", 0)), fixture.Allow("switch-strategy"))
		// A field that somebody else has set is left alone by a client-side patch too.
		f.Apply(db)
		uid, pods := f.Deployment("web").UID, f.PodUIDs("web")

		onDelete := charts.Edited(charts.StatefulSet("db", 0), "  replicas:", "  updateStrategy: {type: OnDelete}\n  replicas:")
		f.Publish(harness.Templates(charts.Edited(web, "spec:\n  selector: {matchLabels", "spec:\n  strategy: {type: Recreate}\n  selector: {matchLabels"), onDelete))
		f.Expect(f.Repaired().Status.Remedies).To(Equal("switch-strategy"))
		f.Expect(f.Deployment("web")).To(And(HaveField("UID", uid), HaveField("Spec.Strategy", appsv1.DeploymentStrategy{Type: "Recreate"})))
		f.Expect(f.StatefulSet("db").Spec.UpdateStrategy).To(Equal(appsv1.StatefulSetUpdateStrategy{Type: "OnDelete"}))
		f.Expect(f.PodUIDs("web")).To(Equal(pods))

		f.Install(harness.Templates(web, onDelete))
		f.Expect(f.Deployment("web").Spec.Strategy.Type).To(Equal(appsv1.RollingUpdateDeploymentStrategyType), "the field is not left as ours")
	})
}

func TestRerunJob(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		chart := func(version string) harness.Chart {
			return harness.Templates(harness.Claim("data", provisioner.Standard, charts.RWO, "1Gi"),
				charts.Job("migrate", "until [ -e /data/go ]; do sleep 0.1; done; echo "+version+" >>/data/runs", "data"))
		}
		f.Install(chart("one"), harness.NoWait, fixture.Allow("rerun-job"))
		dir, first := f.ClaimDir("data"), harness.Object[batchv1.Job](f.Release, "migrate")

		f.Publish(chart("two"))
		running := f.AwaitStep("Wait for Job")
		f.Expect(running.Status.Blockers).To(ConsistOf(HaveField("Impact", fixture.Containing("Waits for it to end", "runs again"))))
		f.ExpectSteady("the running Job to stay", func(g Gomega) {
			g.Expect(harness.Object[batchv1.Job](f.Release, "migrate").UID).To(Equal(first.UID))
		})
		f.Expect(os.WriteFile(filepath.Join(dir, "go"), nil, 0o600)).To(Succeed())
		f.Repaired()
		f.WaitUntil("both runs", func(g Gomega) {
			g.Expect(os.ReadFile(filepath.Join(dir, "runs"))).To(BeEquivalentTo("one\ntwo\n"))
		})
	})
}
