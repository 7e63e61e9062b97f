//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

func sharedClaim(name, accessMode string) string {
	return harness.Claim(name, provisioner.Shared, accessMode, "1Gi")
}

func cronJobYAML(name, claim string) string {
	return fmt.Sprintf("apiVersion: batch/v1\nkind: CronJob\nmetadata: {name: %s}\nspec:\n  schedule: '0 0 29 2 *'\n  jobTemplate: {spec: {template: {spec: %s}}}\n",
		name, shellPodSpec("Never", "true", claim))
}

// stepOrder returns the names of the steps that start with one of the prefixes, in order.
func stepOrder(rem *v1alpha1.Remediation, prefixes ...string) (names []string) {
	for _, s := range rem.Status.Steps {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s.Name, prefix) }) {
			names = append(names, s.Name)
		}
	}
	return names
}

// One pod has two claims. One of them is also used by a StatefulSet that would lose its own claim on being scaled
// down, by a CronJob, by a running and a finished Job, and by a Deployment outside the release.
func TestEveryConsumer(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	db := edited(statefulSetYAML("db", 1, smallData),
		"serviceName:", "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}\n  serviceName:",
		"volumeMounts: [", "volumeMounts: [{name: data2, mountPath: /shared}, ",
		"      securityContext:", "      volumes: [{name: data2, persistentVolumeClaim: {claimName: data}}]\n      securityContext:")
	chart := func(mode string) harness.Chart {
		return harness.Templates(sharedClaim("data", mode), sharedClaim("logs", mode), harness.Writer("web", "data", "logs"), db, cronJobYAML("nightly", "data"))
	}
	f.Install(chart(rwo), allow("migrate-pvc"))
	f.Apply(workloadYAML("Deployment", "outsider", "data"))
	f.Apply(jobYAML("finished", "true", "data"))
	f.Apply(jobYAML("running", "until [ -e /data/go ]; do sleep 0.1; done; echo done >/data/job", "data"))
	f.Kubectl("wait", "--for=condition=Complete", "job/finished", "--timeout=2m")
	before := f.baseline().hammer("web", "data", "logs").hammer("db", "data-db-0")
	ownClaim := f.claim("data-db-0").UID

	f.Publish(chart(rwx))
	f.awaitStep("Wait for Jobs")
	f.Expect(harness.Object[batchv1.CronJob](f.Release, "nightly").Spec.Suspend).To(HaveValue(BeTrue()))
	f.Expect(f.deployment("web").Spec.Replicas).To(HaveValue(BeEquivalentTo(1)), "the application runs while a Job does")
	f.Expect(os.WriteFile(filepath.Join(f.ClaimDir("data"), "go"), nil, 0o600)).To(Succeed())
	done := f.repaired()
	before.intact()
	f.Expect(os.ReadFile(filepath.Join(f.ClaimDir("data"), "job"))).To(BeEquivalentTo("done\n"))
	f.Expect(harness.Object[batchv1.CronJob](f.Release, "nightly").Spec.Suspend).To(HaveValue(BeFalse()))
	f.Expect(f.claim("data-db-0").UID).To(Equal(ownClaim))
	f.Expect(stepOrder(done, "Stop Deployment "+f.Target+"/web", "Copy and verify the changes", "Cut over")).To(HaveExactElements(
		HavePrefix("Stop"), HavePrefix("Copy"), HavePrefix("Copy"), HavePrefix("Cut over"), HavePrefix("Cut over")), "one stop for both claims")
}

// Each claim has another kind of change, and none has a consumer but the last.
func TestEveryKindOfClaim(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		const exclusive = "ReadWriteOncePod"
		f.Install(harness.Templates(
			harness.Claim("smaller", provisioner.Standard, rwo, "2Gi"), harness.Claim("larger", provisioner.Standard, rwo, "1Gi"),
			harness.Claim("unbound", provisioner.Never, rwo, "1Gi"),
			harness.Claim("data", provisioner.Standard, exclusive, "1Gi"), harness.Writer("web", "data"),
		), harness.NoWait, allow("migrate-pvc"))
		for _, name := range []string{"smaller", "larger"} {
			f.Expect(os.WriteFile(filepath.Join(f.ClaimDir(name), "file"), []byte(name), 0o600)).To(Succeed())
		}
		f.ClaimDir("data")
		before := f.baseline().hammer("web", "data")

		f.Publish(harness.Templates(
			harness.Claim("smaller", provisioner.LateShared, rwx, "1Gi"), harness.Claim("larger", provisioner.Standard, rwo, "2Gi"),
			harness.Claim("unbound", provisioner.Standard, rwo, "1Gi"),
			harness.Claim("data", provisioner.Late, exclusive, "1Gi"), harness.Writer("web", "data"),
		))
		done := f.repaired()
		before.intact()
		for name, size := range map[string]string{"smaller": "1Gi", "larger": "2Gi"} {
			f.Expect(os.ReadFile(filepath.Join(f.ClaimDir(name), "file"))).To(BeEquivalentTo(name))
			f.Expect(f.claim(name).Status.Capacity.Storage().String()).To(Equal(size))
		}
		f.Expect(f.filesIn(f.ClaimDir("unbound"))).To(BeEmpty())
		f.Expect(done.Status.Backups).To(HaveLen(3))
		f.Expect(done.Status.Blockers).To(ContainElement(HaveField("Impact", containing("whole copy", exclusive))))
	})
}

func TestUnboundStatefulSetClaim(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.Install(harness.Templates(statefulSetYAML("db", 1, "data "+provisioner.Never+" "+rwo+" 1Gi")),
		harness.NoWait, migrateClaims, allow("orphan-statefulset, migrate-pvc"))
	f.eventually("the claim", func(g Gomega) { g.Expect(f.podUIDs("db")).To(HaveLen(1)) })
	f.Publish(harness.Templates(statefulSetYAML("db", 1, smallData)))
	f.repaired()
	harness.Hammer(t, f.ServiceAddress("db")).Stop()
	f.Expect(f.claim("data-db-0").Spec.StorageClassName).To(HaveValue(Equal(provisioner.Standard)))
}

func TestConsumersThatCannotBeStopped(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	names := []string{"bare", "daemon", "operated"}
	chart := func(mode string) (chart harness.Chart) {
		for _, name := range names {
			chart.Templates = append(chart.Templates, sharedClaim(name, mode))
		}
		return chart
	}
	f.Install(chart(rwo), allow("migrate-pvc"))
	f.Apply(podYAML("bare", shellPodSpec("Always", idleScript, "bare")))
	f.Apply(workloadYAML("DaemonSet", "daemon", "daemon"))
	f.Apply(configMapYAML("operator", ""))
	f.Apply(edited(workloadYAML("Deployment", "operated", "operated"), "{name: operated}\nspec", fmt.Sprintf(
		"{name: operated, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: operator, uid: %s, controller: true}]}\nspec",
		harness.Object[corev1.ConfigMap](f.Release, "operator").UID)))
	f.eventually("the pods", func(g Gomega) { g.Expect(f.Pods(nil)).To(HaveLen(3)) })

	f.Expect(f.expectBlocked(chart(rwx)).Status.Blockers).To(ConsistOf(
		advised("bare", "has no controller"), advised("daemon", "DaemonSet daemon"), advised("operated", "ConfigMap operator would start that again")))
}
