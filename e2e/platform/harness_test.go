//go:build e2e

package platform

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// These tests check the harness itself. With HELM_CONTROLLER_BIN, they show that the stand-in and a
// real helm-controller meet the same expectations.

var harnessOnly = harness.Label(fixture.ShardLabel, "harness")

func harnessClaim(accessMode string) string {
	return harness.Claim("data", provisioner.Shared, accessMode, "1Gi")
}

func harnessConditions(hr *helmv2.HelmRelease) (summary []string) {
	for _, c := range hr.Status.Conditions {
		summary = append(summary, c.Type+"="+string(c.Status)+"/"+c.Reason)
	}
	return summary
}

func TestHarnessStall(t *testing.T) {
	t.Parallel()
	harness.ForEachHelm(t, func(t *testing.T, helm harness.Helm) {
		g := NewWithT(t)
		r := harness.NewRelease(t, helm, harness.Options{SeparateTarget: true, Restricted: true})
		r.Install(harness.Templates(harnessClaim("ReadWriteOnce"), harness.Writer("web", "data")), harnessOnly, harness.Retries(3))
		load := harness.Hammer(t, r.ServiceAddress("web"))

		r.Publish(harness.Templates(harnessClaim("ReadWriteMany"), harness.Writer("web", "data")))
		r.WaitStalled()
		hr := r.WaitFor("on its last rollback", func(hr *helmv2.HelmRelease) bool { return hr.Status.History.Latest().Version == 9 })
		g.Expect(harnessConditions(hr)).To(ConsistOf("Stalled=True/RetriesExceeded", "Ready=False/RollbackSucceeded",
			"Released=False/UpgradeFailed", "Remediated=True/RollbackSucceeded"))
		g.Expect(conditions.GetMessage(hr, meta.StalledCondition)).To(Equal("Failed to upgrade after 4 attempt(s)"))
		g.Expect(conditions.GetMessage(hr, meta.ReadyCondition)).To(Equal(
			"Helm rollback to previous release " + r.Target + "/app.v7 with chart app@1.0.0 succeeded"))
		refusal, operation := `cannot patch "data" with kind PersistentVolumeClaim`, metav1.ManagedFieldsOperationUpdate
		if helm == harness.Helm4 {
			refusal = "server-side apply failed for object " + r.Target + "/data /v1, Kind=PersistentVolumeClaim"
			operation = metav1.ManagedFieldsOperationApply
		}
		g.Expect(conditions.GetMessage(hr, helmv2.ReleasedCondition)).To(And(
			HavePrefix("Helm upgrade failed for release "+r.Target+"/app with chart app@1.1.0: "),
			ContainSubstring(refusal+`: PersistentVolumeClaim "data" is invalid: spec: Forbidden: spec is immutable`)))
		g.Expect(hr.Status).To(And(HaveField("Failures", int64(4)), HaveField("UpgradeFailures", int64(4)),
			HaveField("LastAttemptedRevision", "1.1.0"), HaveField("StorageNamespace", r.Namespace)))
		g.Expect(r.Revisions()).To(Equal(9))
		g.Expect(r.Events("helm-controller")[0].Reason).To(Equal(helmv2.InstallSucceededReason))

		claim := harness.Object[corev1.PersistentVolumeClaim](r, "data")
		g.Expect(claim.Labels).To(And(
			HaveKeyWithValue("helm.toolkit.fluxcd.io/name", "app"), HaveKeyWithValue("helm.toolkit.fluxcd.io/namespace", r.Namespace)))
		g.Expect(claim.Annotations).To(HaveKeyWithValue("meta.helm.sh/release-namespace", r.Target))
		g.Expect(claim.ManagedFields).To(ContainElement(And(HaveField("Manager", "helm-controller"), HaveField("Operation", operation))))

		report := load.Stop()
		g.Expect(report.Verify(r.ClaimDir("data"))).To(Succeed())
		report.Acknowledged = append(report.Acknowledged, "never written")
		g.Expect(report.Verify(r.ClaimDir("data"))).To(MatchError(ContainSubstring("never written")))
	})
}

func TestHarnessRetries(t *testing.T) {
	t.Parallel()
	harness.ForEachHelm(t, func(t *testing.T, helm harness.Helm) {
		g := NewWithT(t)
		r := harness.NewRelease(t, helm, harness.Options{})
		r.Install(harness.Templates(harnessClaim("{{ .Values.mode | quote }}")), harnessOnly, harness.NoWait, harness.Values("mode: ReadWriteOnce"))
		dir := r.ClaimDir("data")

		r.Update(harness.Values("mode: ReadWriteMany"))
		hr := r.WaitStalled()
		g.Expect(harnessConditions(hr)).To(ConsistOf("Stalled=True/RetriesExceeded", "Ready=False/UpgradeFailed", "Released=False/UpgradeFailed"))
		g.Expect(hr.Status.LastAttemptedConfigDigest).To(Equal("sha256:0b58d1593b47c6e5b332a0d888391989acdfc65445b1b0988fa683b700071a60"))

		r.Update(harness.Suspend(true))
		r.WaitFor("observed", func(hr *helmv2.HelmRelease) bool { return hr.Status.ObservedGeneration == hr.Generation })
		r.Update(harness.Suspend(false), harness.ForceRetry)
		hr = r.WaitStalled()
		token := hr.Annotations[meta.ReconcileRequestAnnotation]
		g.Expect([]string{hr.Status.LastHandledReconcileAt, hr.Status.LastHandledResetAt, hr.Status.LastHandledForceAt}).To(HaveEach(token))
		g.Expect(hr.Status.UpgradeFailures).To(BeEquivalentTo(1))
		g.Expect(r.Revisions()).To(Equal(3))

		r.Update(harness.RetryOnFailure(time.Second))
		hr = r.WaitFor("retried", func(hr *helmv2.HelmRelease) bool { return hr.Status.UpgradeFailures >= 2 })
		g.Expect(conditions.IsStalled(hr)).To(BeFalse())

		r.Update(harness.Retries(1), func(hr *helmv2.HelmRelease) {
			hr.Spec.Upgrade.Strategy = nil
			hr.Spec.Upgrade.Remediation.Strategy = new(helmv2.UninstallRemediationStrategy)
		})
		r.WaitReady()
		g.Expect(r.ClaimDir("data")).NotTo(Equal(dir))
		harness.Eventually(t, "the released volume to be erased", func(g Gomega) { g.Expect(dir).NotTo(BeADirectory()) })
	})
}

func TestHarnessRemoteTenant(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	r := harness.NewRelease(t, harness.Helm3, harness.Options{Remote: true})
	r.Publish(harness.Templates("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}"), harnessOnly, func(hr *helmv2.HelmRelease) {
		hr.Spec.ServiceAccountName = "tenant"
		hr.Spec.DependsOn = []helmv2.DependencyReference{{Name: "absent"}}
	})
	r.WaitFor("waiting for its dependency", func(hr *helmv2.HelmRelease) bool {
		return conditions.GetReason(hr, meta.ReadyCondition) == helmv2.DependencyNotReadyReason
	})
	r.Update(func(hr *helmv2.HelmRelease) { hr.Spec.DependsOn = nil })
	r.WaitFor("refused", func(hr *helmv2.HelmRelease) bool {
		return conditions.GetReason(hr, meta.ReadyCondition) == "StateError"
	})
	r.Kubectl("create", "rolebinding", "tenant", "--clusterrole=cluster-admin", "--serviceaccount="+r.Namespace+":tenant")
	r.WaitReady()

	settings := harness.Object[corev1.ConfigMap](r, "settings")
	g.Expect(harness.Client.Get(t.Context(), client.ObjectKeyFromObject(settings), settings)).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
	harness.Kubectl(t, "-n", r.Namespace, "delete", "helmrelease", r.Name)
	g.Expect(r.Kubectl("get", "configmaps")).NotTo(ContainSubstring("settings"))
}

func TestHarnessStorage(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	r := harness.NewRelease(t, harness.NoHelm, harness.Options{})
	r.Apply(harness.Claim("never", provisioner.Never, "ReadWriteOnce", "1Mi"))
	r.Apply(harness.Claim("unshared", provisioner.Standard, "ReadWriteMany", "1Mi"))
	r.Apply(harness.Claim("late", provisioner.Late, "ReadWriteOncePod", "1Mi"))
	r.Apply(harness.Claim("small", provisioner.Limited, "ReadWriteOnce", "1Mi"))
	r.Apply(harness.Claim("grows", provisioner.Expandable, "ReadWriteOnce", "1Mi"))

	g.Expect(os.WriteFile(filepath.Join(r.ClaimDir("small"), "big"), make([]byte, 2<<20), 0o600)).To(MatchError(syscall.ENOSPC))
	r.ClaimDir("grows")
	r.Apply(harness.Claim("grows", provisioner.Expandable, "ReadWriteOnce", "2Mi"))
	harness.Eventually(t, "the resize", func(g Gomega) {
		g.Expect(harness.Object[corev1.PersistentVolumeClaim](r, "grows").Status.Capacity.Storage().String()).To(Equal("2Mi"))
	})
	for _, name := range []string{"never", "unshared", "late"} {
		g.Expect(harness.Object[corev1.PersistentVolumeClaim](r, name).Status.Phase).To(Equal(corev1.ClaimPending), name)
	}

	r.Apply(harness.Writer("web", "late"))
	g.Expect(harness.Hammer(t, r.ServiceAddress("web")).Stop().Verify(r.ClaimDir("late"))).To(Succeed())

	dir := r.ClaimDir("small")
	r.Kubectl("delete", "pvc", "small")
	harness.Eventually(t, "the released volume to be erased", func(g Gomega) { g.Expect(dir).NotTo(BeADirectory()) })
}

// A kubelet that crashes marks every probed pod as not Ready, and so fails whichever test counts them.
func TestHarnessKubeletResizesNoPod(t *testing.T) {
	t.Parallel()
	if !harness.KubernetesSince(t, "1.33") {
		t.Skip("pods are resized only from Kubernetes 1.33")
	}
	r := harness.NewRelease(t, harness.NoHelm, harness.Options{})
	containers := func(cpu string) string {
		return fmt.Sprintf(`"spec": {"containers": [{"name": "shell", "image": %q, "resources": {"requests": {"cpu": %q}}}]}`, harness.BusyboxImage, cpu)
	}
	r.Apply(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "small"}, ` + containers("10m") + "}")
	r.Kubectl("wait", "pod/small", "--for=condition=Ready", "--timeout=3m")

	_, err := harness.TryKubectl("-n", r.Target, "patch", "pod", "small", "--subresource=resize", "--dry-run=server", "--patch", "{"+containers("20m")+"}")
	NewWithT(t).Expect(err).To(MatchError(ContainSubstring("without support for resize")))
}

func TestHarnessAdmissionAndAudit(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	r := harness.NewRelease(t, harness.NoHelm, harness.Options{Restricted: true})
	requests := harness.Audit(t, r.Namespace)
	c, err := client.New(harness.AuditedConfig(t, "helm-remediator-audit"), client.Options{})
	g.Expect(err).NotTo(HaveOccurred())

	g.Expect(c.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: "root"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "shell", Image: harness.BusyboxImage}}},
	})).To(MatchError(ContainSubstring(`violates PodSecurity "restricted`)))
	harness.Eventually(t, "the audit entry", func(g Gomega) {
		g.Expect(requests()).To(ConsistOf(And(
			HaveField("UserAgent", "helm-remediator-audit"), HaveField("Writes()", true), HaveField("ResponseStatus.Code", 403))))
	})
}

func TestHarnessValuesFrom(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.Kubectl("create", "configmap", "values", "--from-literal=values.yaml=from: {a: map, b: map, c: map}")
	f.Kubectl("create", "secret", "generic", "values", "--from-literal=other=from: {b: secret, c: secret}")
	chart := harness.Templates("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: merged}\ndata: {{ toJson .Values.from }}\n")
	f.Install(chart, harnessOnly, harness.Values("from: {c: inline}"), func(hr *helmv2.HelmRelease) {
		hr.Spec.ValuesFrom = []meta.ValuesReference{
			{Kind: "ConfigMap", Name: "values"},
			{Kind: "Secret", Name: "values", ValuesKey: "other"},
			{Kind: "Secret", Name: "absent", Optional: true},
		}
	})
	merged := func() map[string]string { return harness.Object[corev1.ConfigMap](f.Release, "merged").Data }
	f.Expect(merged()).To(Equal(map[string]string{"a": "map", "b": "secret", "c": "inline"}))

	f.Kubectl("delete", "configmap", "values")
	f.Annotate(meta.ReconcileRequestAnnotation, "again")
	f.WaitFor("short of values", func(hr *helmv2.HelmRelease) bool {
		return conditions.GetReason(hr, meta.ReadyCondition) == "ValuesError"
	})
	f.Kubectl("create", "configmap", "values", "--from-literal=values.yaml=from: {a: changed}")
	f.WaitUntil("an upgrade to the new values", func(g Gomega) { g.Expect(merged()).To(HaveKeyWithValue("a", "changed")) })
}
