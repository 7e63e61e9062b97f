//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

var allowAll = allow("recreate-service, orphan-statefulset, migrate-pvc, orphan-workload, switch-strategy, rerun-job, recreate-object")

// expectBlocked publishes a chart, and returns the Blocked plan once it is clear that nothing is touched.
func (f *fixture) expectBlocked(chart harness.Chart, edits ...harness.Edit) *v1alpha1.Remediation {
	f.t.Helper()
	changes := f.changes()
	f.Publish(chart, edits...)
	blocked := f.await(v1alpha1.PhaseBlocked)
	f.approve(blocked)
	harness.Consistently(f.t, time.Second, "nothing to be touched", func(g Gomega) { g.Expect(changes()).To(BeEmpty()) })
	f.awaitEvent(v1alpha1.ReasonPlanBlocked, blocked.Status.PlanID)
	return blocked
}

func advised(name string, parts ...string) OmegaMatcher {
	return And(HaveField("Name", name), HaveField("Remedy", BeEmpty()), HaveField("Advice", containing(parts...)))
}

// One release holds every object that we must not touch, beside a Service that could be repaired.
func TestBlockedObjects(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		name := f.Namespace
		f.t.Cleanup(func() {
			harness.Kubectl(f.t, "delete", "persistentvolume", name, name+"-block", "--ignore-not-found", "--wait=false")
		})
		claim := func(name string, pairs ...string) string {
			return edited(harness.Claim(name, provisioner.Shared, rwo, "1Gi"), pairs...)
		}
		volume := func(name, path, more string) string {
			return fmt.Sprintf("apiVersion: v1\nkind: PersistentVolume\nmetadata: {name: %s}\nspec: {capacity: {storage: 1Gi}, "+
				"accessModes: [ReadWriteOnce], hostPath: {path: %s}, %s}", name, path, more)
		}
		const modes = "  accessModes"
		block := claim("block", modes, "  volumeMode: Block\n  volumeName: "+name+"-block\n"+modes)
		device := volume(name+"-block", "/absent", "volumeMode: Block, storageClassName: "+provisioner.Shared)
		f.Install(harness.Templates(
			serviceYAML("peers"), serviceYAML("taken"), podYAML("bare", shellPodSpec("Always", idleScript)), volume(name, "/absent/a", "storageClassName: none"),
			claim("moved"), claim("mode"), claim("emptied"), claim("dropped"), claim("nowhere"), claim("finalized"), claim("pinned"), serviceYAML("guard"), block, device, configMapYAML("theirs", "a"),
		), harness.NoWait, allowAll)
		for _, name := range []string{"moved", "mode", "emptied", "dropped", "nowhere", "finalized", "pinned", "block"} {
			f.eventually("the claims to bind", func(g Gomega) { g.Expect(f.claim(name).Status.Phase).To(Equal(corev1.ClaimBound)) })
		}
		f.Kubectl("patch", "pvc", "finalized", "--type=json", "-p", `[{"op":"add","path":"/metadata/finalizers/-","value":"example.com/backup"}]`)
		defer f.Kubectl("patch", "pvc", "finalized", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
		// The condition keeps the webhook, which nothing serves, from ever being called.
		f.Apply(fmt.Sprintf(`apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks: [{name: guard.example.com, admissionReviewVersions: [v1], sideEffects: None, matchConditions: [{name: never, expression: "false"}],
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [services]}], clientConfig: {service: {namespace: %[1]s, name: guard}}}]
`, name))
		defer f.Kubectl("delete", "validatingwebhookconfiguration", name)
		f.Kubectl("label", "configmap", "theirs", "--overwrite", "helm.toolkit.fluxcd.io/name=other")

		blocked := f.expectBlocked(harness.Templates(
			serviceYAML("peers", headless), serviceYAML("taken", "clusterIP: 10.96.0.1"),
			podYAML("bare", shellPodSpec("Always", "true")), volume(name, "/absent/b", "storageClassName: none"),
			claim("moved", modes, "  volumeName: other\n"+modes), claim("mode", modes, "  volumeMode: Block\n"+modes),
			claim("emptied", provisioner.Shared, `""`), claim("dropped", "  storageClassName: "+provisioner.Shared+"\n", ""),
			claim("finalized", rwo, rwx), serviceYAML("guard", headless),
			claim("pinned", modes, "  volumeName: "+f.claim("pinned").Spec.VolumeName+"\n"+modes, rwo, rwx),
			claim("nowhere", provisioner.Shared, "absent"), edited(block, rwo, rwx), device, configMapYAML("theirs", "b"),
		))
		f.Expect(blocked.Status.Blockers).To(ConsistOf(
			And(HaveField("Name", "peers"), HaveField("Remedy", v1alpha1.RecreateService)),
			advised("taken", "another Service has cluster IP 10.96.0.1"),
			advised("bare", "Change the pod's owner"),
			advised(name, "never replaced", "Retain"),
			advised("moved", "spec.volumeName", "Revert"),
			advised("mode", "spec.volumeMode", "Revert"),
			advised("emptied", "empties or drops spec.storageClassName", provisioner.Shared),
			advised("dropped", "empties or drops spec.storageClassName", provisioner.Shared),
			advised("nowhere", "storage class absent does not exist"),
			advised("finalized", "example.com/backup"),
			advised("pinned", "ties it to a volume"),
			advised("guard", "webhook guard.example.com"),
			advised("block", "block volume"),
			advised("theirs", "belongs to HelmRelease", "/other"),
		))
	})
}

func TestBlockedCustomResources(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	group := f.Namespace + ".example.com"
	definition := func(plural, kind, scope string) string {
		return fmt.Sprintf(`apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.%[1]s}
spec:
  group: %[1]s
  scope: %[4]s
  names: {plural: %[2]s, kind: %[3]s}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object,
    properties: {size: {type: integer, x-kubernetes-validations: [{rule: self == oldSelf, message: size is immutable}]}}}}}}}]
`, group, plural, kind, scope)
	}
	t.Cleanup(func() {
		harness.Kubectl(t, "delete", "crd/widgets."+group, "crd/gadgets."+group, "clusterrolebinding/"+f.Namespace, "--ignore-not-found", "--wait=false")
	})
	f.Apply(definition("widgets", "Widget", "Namespaced"))
	f.Kubectl("wait", "--for=condition=Established", "crd/widgets."+group)
	chart := func(size int, scope string) harness.Chart {
		return harness.Templates(definition("gadgets", "Gadget", scope),
			fmt.Sprintf("apiVersion: %s/v1\nkind: Widget\nmetadata: {name: big}\nspec: {size: %d}", group, size))
	}
	f.Install(chart(1, "Namespaced"), allowAll)

	// Our own account may not read these kinds.
	unchecked := f.expectBlocked(chart(2, "Cluster"))
	f.Expect(unchecked.Status.Blockers).To(BeEmpty())
	f.Expect(unchecked.Status.Problems).To(ConsistOf(ContainSubstring("deletes every object of its kind"), ContainSubstring("that controller's own procedure")))

	deployer := f.actAs("deployer", "view")
	f.Apply(bindingYAML("ClusterRoleBinding", f.Namespace, "cluster-admin", f.subject("deployer")))
	f.Update(deployer)
	f.Expect(f.await(v1alpha1.PhaseBlocked, unchecked).Status.Blockers).To(ConsistOf(
		advised("gadgets."+group, "deletes every object of its kind", "spec.scope"), advised("big", "spec.size")))
}

func TestBlockedByForce(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	chart := harness.Templates(harness.Claim("data", provisioner.Standard, rwo, "1Gi"), jobYAML("once", "true"))
	f.Install(chart, allowAll)
	blocked := f.expectBlocked(chart, func(hr *helmv2.HelmRelease) { hr.Spec.Upgrade.Force = true })
	f.Expect(blocked.Status.Blockers).To(ConsistOf(
		advised("data", "spec.volumeName", "spec.upgrade.force to false"), advised("once", "spec.upgrade.force to false")))
}

// force alone is no reason to block. It wipes our mark, so the same change must be told apart in another way.
func TestForceIsRepaired(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	chart := func(value string) harness.Chart {
		return harness.Templates(configMapYAML("settings", value), serviceYAML("web"))
	}
	f.Install(chart("a"), allowAll, func(hr *helmv2.HelmRelease) { hr.Spec.Upgrade.Force = true })
	var past []*v1alpha1.Remediation
	ids := sets.New[string]()
	for _, value := range []string{"b", "a", "b"} {
		f.Publish(chart(value))
		done := f.repaired(past...)
		past = append(past, done)
		ids.Insert(done.Status.PlanID)
		f.Expect(harness.Client.Delete(t.Context(), done)).To(Succeed())
	}
	f.Expect(ids).To(HaveLen(3))
}

func TestBlockedByAnotherError(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		f.Install(harness.Templates(serviceYAML("peers"), serviceYAML("web"), serviceYAML("both")), allowAll)
		blocked := f.expectBlocked(harness.Templates(serviceYAML("peers", headless),
			edited(serviceYAML("web"), "port: 80", "port: 99999"), edited(serviceYAML("both", headless), "port: 80", "port: 99999")))
		f.Expect(blocked.Status.Blockers).To(ConsistOf(HaveField("Name", "peers")))
		f.Expect(blocked.Status.Problems).To(ConsistOf(containing("/web is refused", "between 1 and 65535"), containing("/both is refused", `"both"`)))
	})
}

// Only under server-side apply is a hook ever updated.
func TestBlockedHook(t *testing.T) {
	t.Parallel()
	hook := func(value string) harness.Chart {
		return harness.Templates(serviceYAML("web"), edited(configMapYAML("hook", value), "{name: hook}",
			"{name: hook, annotations: {helm.sh/hook: 'pre-install,pre-upgrade', helm.sh/hook-delete-policy: hook-failed}}"))
	}
	f := newFixture(t, harness.Helm4, harness.Options{})
	f.Install(hook("a"), allowAll)
	f.Expect(f.expectBlocked(hook("b")).Status.Problems).To(ConsistOf(containing("ConfigMap hook", "before-hook-creation")))
}

func TestBlockedByPrunedRevision(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.Install(harness.Templates(serviceYAML("peers")), harness.Label(shardLabel, "nobody"), allowAll)
	f.Publish(harness.Templates(serviceYAML("peers", headless)), harness.Retries(1))
	f.WaitStalled()
	f.Kubectl("delete", "secrets", "-l", "owner=helm,status=failed")
	f.Update(func(hr *helmv2.HelmRelease) { delete(hr.Labels, shardLabel) })
	blocked := f.await(v1alpha1.PhaseBlocked)
	f.Expect(blocked.Status.Blockers).To(BeEmpty(), "the message alone makes no blocker")
	f.Expect(blocked.Status.Problems).To(ConsistOf(containing("Service peers", "spec.maxHistory")))
}

func TestUninstallRemediation(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	uninstall := func(hr *helmv2.HelmRelease) {
		hr.Spec.Upgrade.Remediation = &helmv2.UpgradeRemediation{Retries: 1, Strategy: new(helmv2.UninstallRemediationStrategy)}
	}
	chart := func(spec ...string) harness.Chart {
		return harness.Templates(harness.Claim("data", provisioner.Standard, rwo, "1Gi"), serviceYAML("peers", spec...))
	}
	f.Install(chart(), uninstall)
	f.Expect(f.story()).To(BeEmpty(), "it has not opted in")
	f.Update(allow("migrate-pvc"))
	f.awaitEvent(v1alpha1.ReasonUninstallArmed, "delete its claims", "strategy to rollback")

	// Flux would act on the failure before we could, so it is armed only afterwards, and while suspended.
	f.Publish(chart(headless), harness.Retries(0))
	f.await(v1alpha1.PhaseAwaitingApproval)
	f.Update(uninstall, harness.Suspend(true))
	f.Expect(f.await(v1alpha1.PhaseBlocked).Status.Problems).To(ConsistOf(containing("uninstall", "strategy to rollback")))
}
