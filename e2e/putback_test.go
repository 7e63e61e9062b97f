//go:build e2e

package e2e

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// The first pod is replaced for a claim that never comes. An ordered set would not roll it back by itself.
func TestAddedTemplateIsPutBack(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	chart := func(templates ...string) harness.Chart {
		return harness.Templates(edited(statefulSetYAML("db", 2, templates...),
			"podManagementPolicy: Parallel", "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}"))
	}
	f.Install(chart(smallData), allow("orphan-statefulset"))
	before := f.baseline().hammer("db", "data-db-0")

	f.Publish(chart(smallData, "logs "+provisioner.Never+" "+rwo+" 1Gi"))
	f.eventually("the first pod to be stuck", func(g Gomega) {
		g.Expect(f.Pods(nil)).To(ContainElement(And(HaveField("Name", "db-0"), HaveField("Spec.Volumes", HaveLen(2)))))
	})
	f.Expect(f.cli("", "abort", "app", "--wait", cliTimeout())).To(HaveField("Code", 0))
	f.await(v1alpha1.PhaseAborted)
	before.intact()
	f.Expect(f.statefulSet("db").Spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted).To(BeEquivalentTo("Delete"))
}

// Some classes derive the directory from a claim's annotations, which the staging claim shares.
func TestStagingOnTheSameDirectory(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.ownController()
	before := f.startOwnMigration(provisioner.Never, "1Gi", nil)
	staging := f.claim("data-staging-" + f.awaitStep("Copy and verify").Status.PlanID)
	twin := &corev1.PersistentVolume{Spec: *before.volumes["data"].Spec.DeepCopy()}
	twin.Name, twin.Annotations = f.Namespace, map[string]string{"pv.kubernetes.io/provisioned-by": provisioner.Name}
	twin.Spec.StorageClassName, twin.Spec.AccessModes = provisioner.Never, staging.Spec.AccessModes
	twin.Spec.ClaimRef = &corev1.ObjectReference{Namespace: staging.Namespace, Name: staging.Name, UID: staging.UID}
	f.Expect(f.Client.Create(t.Context(), twin)).To(Succeed())
	f.Kubectl("annotate", "pvc", staging.Name, "example.com/touched=yes")

	f.await(v1alpha1.PhaseFailed)
	f.Expect(harness.Object[corev1.PersistentVolume](f.Release, twin.Name).Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))
	f.awaitEvent(v1alpha1.ReasonVolumeRetained, twin.Name, "may hold more than our copy")
	f.Kubectl("delete", "pv", twin.Name)
	f.expectFailedSafely(before, "same directory")
}

// The quota has room for the three claims that the plan asks for, and for no second Service.
func TestQuotaWithNothingToSpare(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.Install(harness.Templates(sharedClaim("data", rwo), serviceYAML("peers")), allowAll)
	f.Kubectl("create", "quota", "tight", "--hard=persistentvolumeclaims=3,requests.storage=3Gi,services=1")
	f.eventually("the quota to be counted", func(g Gomega) {
		g.Expect(harness.Object[corev1.ResourceQuota](f.Release, "tight").Status.Used).To(HaveLen(3))
	})
	f.Publish(harness.Templates(sharedClaim("data", rwx), serviceYAML("peers", headless)))
	f.repaired()
	f.expectNoLeftovers()
}
