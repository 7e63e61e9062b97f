//go:build e2e

package remedies

import (
	"fmt"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// One release holds every object that we must not touch, beside a Service that could be repaired.
func TestBlockedObjects(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		name := f.Namespace
		f.T.Cleanup(func() {
			harness.Kubectl(f.T, "delete", "persistentvolume", name, name+"-block", "--ignore-not-found", "--wait=false")
		})
		claim := func(name string, pairs ...string) string {
			return charts.Edited(harness.Claim(name, provisioner.Shared, charts.RWO, "1Gi"), pairs...)
		}
		volume := func(name, path, more string) string {
			return fmt.Sprintf("apiVersion: v1\nkind: PersistentVolume\nmetadata: {name: %s}\nspec: {capacity: {storage: 1Gi}, "+
				"accessModes: [ReadWriteOnce], hostPath: {path: %s}, %s}", name, path, more)
		}
		const modes = "  accessModes"
		block := claim("block", modes, "  volumeMode: Block\n  volumeName: "+name+"-block\n"+modes)
		device := volume(name+"-block", "/absent", "volumeMode: Block, storageClassName: "+provisioner.Shared)
		f.Install(harness.Templates(
			charts.Service("peers"), charts.Service("taken"), charts.Pod("bare", charts.ShellPodSpec("Always", charts.IdleScript)), volume(name, "/absent/a", "storageClassName: none"),
			claim("moved"), claim("mode"), claim("emptied"), claim("dropped"), claim("nowhere"), claim("finalized"), claim("pinned"), charts.Service("guard"), block, device, charts.ConfigMap("theirs", "a"),
		), harness.NoWait, fixture.AllowAll)
		for _, name := range []string{"moved", "mode", "emptied", "dropped", "nowhere", "finalized", "pinned", "block"} {
			f.WaitUntil("the claims to bind", func(g Gomega) { g.Expect(f.Claim(name).Status.Phase).To(Equal(corev1.ClaimBound)) })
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

		blocked := f.ExpectBlocked(harness.Templates(
			charts.Service("peers", charts.Headless), charts.Service("taken", "clusterIP: 10.96.0.1"),
			charts.Pod("bare", charts.ShellPodSpec("Always", "true")), volume(name, "/absent/b", "storageClassName: none"),
			claim("moved", modes, "  volumeName: other\n"+modes), claim("mode", modes, "  volumeMode: Block\n"+modes),
			claim("emptied", provisioner.Shared, `""`), claim("dropped", "  storageClassName: "+provisioner.Shared+"\n", ""),
			claim("finalized", charts.RWO, charts.RWX), charts.Service("guard", charts.Headless),
			claim("pinned", modes, "  volumeName: "+f.Claim("pinned").Spec.VolumeName+"\n"+modes, charts.RWO, charts.RWX),
			claim("nowhere", provisioner.Shared, "absent"), charts.Edited(block, charts.RWO, charts.RWX, "1Gi", "1Mi"), device, charts.ConfigMap("theirs", "b"),
		))
		taken := fixture.Advised("taken", "another Service has cluster IP 10.96.0.1")
		if !harness.KubernetesSince(f.T, "1.33") { // which keeps IPAddress objects
			taken = HaveField("Name", "taken")
		}
		f.Expect(blocked.Status.Blockers).To(ConsistOf(
			And(HaveField("Name", "peers"), HaveField("Remedy", v1alpha1.RecreateService)),
			taken,
			fixture.Advised("bare", "Change the pod's owner"),
			fixture.Advised(name, "never replaced", "Retain"),
			fixture.Advised("moved", "spec.volumeName", "Revert"),
			fixture.Advised("mode", "spec.volumeMode", "Revert"),
			fixture.Advised("emptied", "empties or drops spec.storageClassName", provisioner.Shared),
			fixture.Advised("dropped", "empties or drops spec.storageClassName", provisioner.Shared),
			fixture.Advised("nowhere", "storage class absent does not exist"),
			fixture.Advised("finalized", "example.com/backup"),
			fixture.Advised("pinned", "ties it to a volume"),
			fixture.Advised("guard", "webhook guard.example.com"),
			fixture.Advised("block", "block volume"),
			fixture.Advised("theirs", "belongs to HelmRelease", "/other"),
		))
	})
}

func TestBlockedCustomResources(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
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
	f.Install(chart(1, "Namespaced"), fixture.AllowAll)

	// Our own account may not read these kinds.
	unchecked := f.ExpectBlocked(chart(2, "Cluster"))
	f.Expect(unchecked.Status.Blockers).To(BeEmpty())
	f.Expect(unchecked.Status.Problems).To(ConsistOf(ContainSubstring("deletes every object of its kind"), ContainSubstring("that controller's own procedure")))

	deployer := f.ActAs("deployer", "view")
	f.Apply(charts.Binding("ClusterRoleBinding", f.Namespace, "cluster-admin", f.Subject("deployer")))
	f.Update(deployer)
	f.Expect(f.Await(v1alpha1.PhaseBlocked, unchecked).Status.Blockers).To(ConsistOf(
		fixture.Advised("gadgets."+group, "deletes every object of its kind", "spec.scope"), fixture.Advised("big", "spec.size")))
}

func TestBlockedByForce(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	chart := harness.Templates(harness.Claim("data", provisioner.Standard, charts.RWO, "1Gi"), charts.Job("once", "true"))
	f.Install(chart, fixture.AllowAll)
	blocked := f.ExpectBlocked(chart, func(hr *helmv2.HelmRelease) { hr.Spec.Upgrade.Force = true })
	f.Expect(blocked.Status.Blockers).To(ConsistOf(
		fixture.Advised("data", "spec.volumeName", "spec.upgrade.force to false"), fixture.Advised("once", "spec.upgrade.force to false")))
}

// force alone is no reason to block. It wipes our mark, so the same change must be told apart in another way.
func TestForceIsRepaired(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	chart := func(value string) harness.Chart {
		return harness.Templates(charts.ConfigMap("settings", value), charts.Service("web"))
	}
	f.Install(chart("a"), fixture.AllowAll, func(hr *helmv2.HelmRelease) { hr.Spec.Upgrade.Force = true })
	var past []*v1alpha1.Remediation
	ids := sets.New[string]()
	for _, value := range []string{"b", "a", "b"} {
		f.Publish(chart(value))
		done := f.Repaired(past...)
		past = append(past, done)
		ids.Insert(done.Status.PlanID)
		f.Expect(harness.Client.Delete(t.Context(), done)).To(Succeed())
	}
	f.Expect(ids).To(HaveLen(3))
}

func TestBlockedByAnotherError(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		f.Install(harness.Templates(charts.Service("peers"), charts.Service("web"), charts.Service("both")), fixture.AllowAll)
		blocked := f.ExpectBlocked(harness.Templates(charts.Service("peers", charts.Headless),
			charts.Edited(charts.Service("web"), "port: 80", "port: 99999"), charts.Edited(charts.Service("both", charts.Headless), "port: 80", "port: 99999")))
		f.Expect(blocked.Status.Blockers).To(ConsistOf(HaveField("Name", "peers")))
		f.Expect(blocked.Status.Problems).To(ConsistOf(fixture.Containing("/web is refused", "between 1 and 65535"), fixture.Containing("/both is refused", `"both"`)))
	})
}

// Only under server-side apply is a hook ever updated.
func TestBlockedHook(t *testing.T) {
	t.Parallel()
	hook := func(value string) harness.Chart {
		return harness.Templates(charts.Service("web"), charts.Edited(charts.ConfigMap("hook", value), "{name: hook}",
			"{name: hook, annotations: {helm.sh/hook: 'pre-install,pre-upgrade', helm.sh/hook-delete-policy: hook-failed}}"))
	}
	f := fixture.New(t, harness.Helm4, harness.Options{})
	f.Install(hook("a"), fixture.AllowAll)
	f.Expect(f.ExpectBlocked(hook("b")).Status.Problems).To(ConsistOf(fixture.Containing("ConfigMap hook", "before-hook-creation")))
}

func TestBlockedByPrunedRevision(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.Install(harness.Templates(charts.Service("peers")), harness.Label(fixture.ShardLabel, "nobody"), fixture.AllowAll)
	f.Publish(harness.Templates(charts.Service("peers", charts.Headless)), harness.Retries(1))
	f.WaitStalled()
	f.Kubectl("delete", "secrets", "-l", "owner=helm,status=failed")
	f.Update(func(hr *helmv2.HelmRelease) { delete(hr.Labels, fixture.ShardLabel) })
	blocked := f.Await(v1alpha1.PhaseBlocked)
	f.Expect(blocked.Status.Blockers).To(BeEmpty(), "the message alone makes no blocker")
	f.Expect(blocked.Status.Problems).To(ConsistOf(fixture.Containing("Service peers", "spec.maxHistory")))
}

func TestUninstallRemediation(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	uninstall := func(hr *helmv2.HelmRelease) {
		hr.Spec.Upgrade.Remediation = &helmv2.UpgradeRemediation{Retries: 1, Strategy: new(helmv2.UninstallRemediationStrategy)}
	}
	chart := func(spec ...string) harness.Chart {
		return harness.Templates(harness.Claim("data", provisioner.Standard, charts.RWO, "1Gi"), charts.Service("peers", spec...))
	}
	f.Install(chart(), uninstall)
	f.Expect(f.Story()).To(BeEmpty(), "it has not opted in")
	f.Update(fixture.Allow("migrate-pvc"))
	f.AwaitEvent(v1alpha1.ReasonUninstallArmed, "delete its claims", "strategy to rollback")

	// Flux would act on the failure before we could, so it is armed only afterwards, and while suspended.
	f.Publish(chart(charts.Headless), harness.Retries(0))
	f.Await(v1alpha1.PhaseAwaitingApproval)
	f.Update(uninstall, harness.Suspend(true))
	f.Expect(f.Await(v1alpha1.PhaseBlocked).Status.Problems).To(ConsistOf(fixture.Containing("uninstall", "strategy to rollback")))
}
