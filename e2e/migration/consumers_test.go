//go:build e2e

package migration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

func cronJobYAML(name, claim string) string {
	return fmt.Sprintf("apiVersion: batch/v1\nkind: CronJob\nmetadata: {name: %s}\nspec:\n  schedule: '0 0 29 2 *'\n  jobTemplate: {spec: {template: {spec: %s}}}\n",
		name, charts.ShellPodSpec("Never", "true", claim))
}

// One pod has two claims. One of them is also used by a StatefulSet that would lose its own claim on being scaled
// down, by a CronJob, by a running and a finished Job, and by a Deployment outside the release.
func TestEveryConsumer(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	db := charts.Edited(charts.StatefulSet("db", 1, charts.SmallData),
		"serviceName:", "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}\n  serviceName:",
		"volumeMounts: [", "volumeMounts: [{name: data2, mountPath: /shared}, ",
		"      securityContext:", "      volumes: [{name: data2, persistentVolumeClaim: {claimName: data}}]\n      securityContext:")
	chart := func(mode string) harness.Chart {
		return harness.Templates(charts.SharedClaim("data", mode), charts.SharedClaim("logs", mode), harness.Writer("web", "data", "logs"), db, cronJobYAML("nightly", "data"))
	}
	f.Install(chart(charts.RWO), fixture.Allow("migrate-pvc"))
	f.Apply(charts.Workload("Deployment", "outsider", "data"))
	f.Apply(charts.Job("finished", "true", "data"))
	f.Apply(charts.Job("running", "until [ -e /data/go ]; do sleep 0.1; done; echo done >/data/job", "data"))
	f.Kubectl("wait", "--for=condition=Complete", "job/finished", "--timeout=2m")
	before := f.Baseline().Hammer("web", "data", "logs").Hammer("db", "data-db-0")
	ownClaim := f.Claim("data-db-0").UID

	f.Publish(chart(charts.RWX))
	f.AwaitStep("Wait for Jobs")
	f.Expect(harness.Object[batchv1.CronJob](f.Release, "nightly").Spec.Suspend).To(HaveValue(BeTrue()))
	f.Expect(f.Deployment("web").Spec.Replicas).To(HaveValue(BeEquivalentTo(1)), "the application runs while a Job does")
	f.Expect(os.WriteFile(filepath.Join(f.ClaimDir("data"), "go"), nil, 0o600)).To(Succeed())
	done := f.Repaired()
	before.Intact()
	f.Expect(os.ReadFile(filepath.Join(f.ClaimDir("data"), "job"))).To(BeEquivalentTo("done\n"))
	f.Expect(harness.Object[batchv1.CronJob](f.Release, "nightly").Spec.Suspend).To(HaveValue(BeFalse()))
	f.Expect(f.Claim("data-db-0").UID).To(Equal(ownClaim))
	f.Expect(fixture.StepOrder(done, "Stop Deployment "+f.Target+"/web", "Copy and verify the changes", "Cut over")).To(HaveExactElements(
		HavePrefix("Stop"), HavePrefix("Copy"), HavePrefix("Copy"), HavePrefix("Cut over"), HavePrefix("Cut over")), "one stop for both claims")
}

// Each claim has another kind of change, and none has a consumer but the last.
func TestEveryKindOfClaim(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		const exclusive = "ReadWriteOncePod"
		f.Install(harness.Templates(
			harness.Claim("smaller", provisioner.Standard, charts.RWO, "2Gi"), harness.Claim("larger", provisioner.Standard, charts.RWO, "1Gi"),
			harness.Claim("unbound", provisioner.Never, charts.RWO, "1Gi"),
			harness.Claim("data", provisioner.Standard, exclusive, "1Gi"), harness.Writer("web", "data"),
		), harness.NoWait, fixture.Allow("migrate-pvc"))
		for _, name := range []string{"smaller", "larger"} {
			f.Expect(os.WriteFile(filepath.Join(f.ClaimDir(name), "file"), []byte(name), 0o600)).To(Succeed())
		}
		f.ClaimDir("data")
		before := f.Baseline().Hammer("web", "data")

		f.Publish(harness.Templates(
			harness.Claim("smaller", provisioner.LateShared, charts.RWX, "1Gi"), harness.Claim("larger", provisioner.Standard, charts.RWO, "2Gi"),
			harness.Claim("unbound", provisioner.Standard, charts.RWO, "1Gi"),
			harness.Claim("data", provisioner.Late, exclusive, "1Gi"), harness.Writer("web", "data"),
		))
		done := f.Repaired()
		before.Intact()
		for name, size := range map[string]string{"smaller": "1Gi", "larger": "2Gi"} {
			f.Expect(os.ReadFile(filepath.Join(f.ClaimDir(name), "file"))).To(BeEquivalentTo(name))
			f.Expect(f.Claim(name).Status.Capacity.Storage().String()).To(Equal(size))
		}
		f.Expect(f.FilesIn(f.ClaimDir("unbound"))).To(BeEmpty())
		f.Expect(done.Status.Backups).To(HaveLen(3))
		f.Expect(done.Status.Blockers).To(ContainElement(HaveField("Impact", fixture.Containing("whole copy", exclusive))))
	})
}

func TestUnboundStatefulSetClaim(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.Install(harness.Templates(charts.StatefulSet("db", 1, "data "+provisioner.Never+" "+charts.RWO+" 1Gi")),
		harness.NoWait, fixture.MigrateClaims, fixture.Allow("orphan-statefulset, migrate-pvc"))
	f.WaitUntil("the claim", func(g Gomega) { g.Expect(f.PodUIDs("db")).To(HaveLen(1)) })
	f.Publish(harness.Templates(charts.StatefulSet("db", 1, charts.SmallData)))
	f.Repaired()
	harness.Hammer(t, f.ServiceAddress("db")).Stop()
	f.Expect(f.Claim("data-db-0").Spec.StorageClassName).To(HaveValue(Equal(provisioner.Standard)))
}

func TestConsumersThatCannotBeStopped(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.Install(harness.Templates(charts.SharedClaim("bare", charts.RWO)), fixture.Allow("migrate-pvc"))
	f.Apply(charts.Pod("bare", charts.ShellPodSpec("Always", charts.IdleScript, "bare")))
	blocked := f.ExpectBlocked(harness.Templates(charts.SharedClaim("bare", charts.RWX)))
	f.Expect(blocked.Status.Blockers).To(ConsistOf(fixture.Advised("bare", "has no controller")))
}

func TestConsumersOfOtherOwners(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.Install(harness.Templates(charts.SharedClaim("data", charts.RWO), charts.Workload("DaemonSet", "daemon", "data")), fixture.Allow("migrate-pvc"))
	f.Apply(charts.ConfigMap("operator", ""))
	f.Apply(charts.Edited(charts.Workload("Deployment", "operated", "data"), "{name: operated}\nspec", fmt.Sprintf(
		"{name: operated, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: operator, uid: %s, controller: true}]}\nspec",
		harness.Object[corev1.ConfigMap](f.Release, "operator").UID)))
	// The kubelet gives a local volume to a pod's fsGroup only if no other pod has mounted it.
	f.Expect(os.Chmod(f.ClaimDir("data"), 0o777)).To(Succeed())
	neighbour := fixture.New(t, harness.Helm3, harness.Options{Name: "neighbour", Namespace: f.Namespace})
	neighbour.Install(harness.Templates(harness.Writer("web", "data")), func(hr *helmv2.HelmRelease) {
		// The stand-in for helm-controller corrects no drift.
		hr.Spec.Interval.Duration, hr.Spec.DriftDetection = 200*time.Millisecond, &helmv2.DriftDetection{Mode: helmv2.DriftDetectionEnabled}
	})
	load := harness.Hammer(t, f.ServiceAddress("web"))
	load.WaitMore(5)

	f.Publish(harness.Templates(charts.SharedClaim("data", charts.RWX), charts.Workload("DaemonSet", "daemon", "data")))
	f.AwaitEvent(v1alpha1.ReasonActionNeeded, "Stop Deployment", "operated")
	load.WaitMore(5)
	f.Expect(f.Story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonConsumerStopped)), "all else runs while the plan waits")
	f.Kubectl("scale", "deployment", "operated", "--replicas=0")
	f.AwaitEvent(v1alpha1.ReasonActionNeeded, "Start Deployment", "operated")
	f.WaitUntil("the plan to wait for that", func(g Gomega) {
		g.Expect(f.Await(v1alpha1.PhaseRunning).Status).To(And(HaveField("Run.AwaitsUser", true), HaveField("Message", ContainSubstring("you to start"))))
	})
	f.Kubectl("scale", "deployment", "operated", "--replicas=1")
	f.Repaired()

	f.Expect(load.Stop().Verify(f.ClaimDir("data"))).To(Succeed())
	f.Expect(f.Pods(map[string]string{"app": "daemon"})).To(ConsistOf(HaveField("Spec.NodeSelector", BeEmpty())))
	web := harness.Object[appsv1.Deployment](f.Release, "web")
	f.Expect(web.Annotations).NotTo(HaveKey(helmv2.DriftDetectionMetadataKey))
	f.Expect(neighbour.Events("helm-controller")).NotTo(ContainElement(HaveField("Reason", "DriftCorrected")))
	f.ExpectNoLeftovers()
}

// Such a pod leaves the API at once, and its container writes on until the kubelet kills it.
func TestConsumerWithoutAGracePeriod(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	db := charts.Edited(charts.Workload("Deployment", "db", "data"), "Seconds: 1", "Seconds: 0",
		charts.IdleScript, "trap '' TERM; while true; do echo $HOSTNAME >>/data/log; sleep 0.05; done")
	f.Install(harness.Templates(db, harness.Claim("data", provisioner.Standard, charts.RWO, "1Gi")), fixture.Allow("migrate-pvc"))
	old, writer := f.ClaimDir("data"), f.Pods(nil)[0].Name
	f.Publish(harness.Templates(db, harness.Claim("data", provisioner.Shared, charts.RWX, "1Gi")))
	f.Repaired()
	writes := func(dir string) int {
		log, err := os.ReadFile(dir + "/log")
		f.Expect(err).NotTo(HaveOccurred())
		return strings.Count(string(log), writer)
	}
	f.Expect(writes(f.ClaimDir("data"))).To(And(BeNumerically(">", 0), Equal(writes(old))))
}
