//go:build e2e

package remedies

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// statelessObjects is one object of each kind that recreate-object covers, bindings aside. n is 1 or 2.
func statelessObjects(name string, n int) []string {
	pick := func(first, second string) string { return []string{first, second}[n-1] }
	return []string{
		charts.ConfigMap("settings", fmt.Sprint(n)),
		"apiVersion: v1\nkind: Secret\nmetadata: {name: sealed}\nimmutable: true\nstringData: {key: 'random-{{ randAlphaNum 16 }}'}",
		"apiVersion: v1\nkind: Secret\nmetadata: {name: typed}\n" +
			pick("data: {note: YQ==}", "type: kubernetes.io/basic-auth\nstringData: {password: 'random-{{ randAlphaNum 16 }}'}"),
		fmt.Sprintf("apiVersion: storage.k8s.io/v1\nkind: StorageClass\nmetadata: {name: %s}\nprovisioner: example.com/none\nparameters: {tier: '%d'}", name, n),
		fmt.Sprintf("apiVersion: storage.k8s.io/v1\nkind: CSIDriver\nmetadata: {name: %s}\nspec: {attachRequired: %t}", name, n == 1),
		fmt.Sprintf("apiVersion: scheduling.k8s.io/v1\nkind: PriorityClass\nmetadata: {name: %s}\nvalue: %d", name, n),
		fmt.Sprintf("apiVersion: networking.k8s.io/v1\nkind: IngressClass\nmetadata: {name: %s}\nspec: {controller: example.com/v%d}", name, n),
	}
}

func TestRecreateObjects(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		name := f.Namespace
		f.T.Cleanup(func() {
			harness.Kubectl(f.T, "delete", "storageclass,csidriver,priorityclass,ingressclass", name, "--ignore-not-found")
		})
		f.Install(harness.Templates(statelessObjects(name, 1)...), fixture.Allow("recreate-object"))
		f.Publish(harness.Templates(statelessObjects(name, 2)...))
		done := f.Repaired()
		f.Expect(done.Status.Blockers).To(HaveLen(7))
		f.Expect(harness.Object[corev1.ConfigMap](f.Release, "settings").Data).To(HaveKeyWithValue("key", "2"))
		f.Expect(harness.Object[corev1.Secret](f.Release, "sealed").Immutable).To(HaveValue(BeTrue()))
		f.Expect(harness.Object[corev1.Secret](f.Release, "typed")).To(And(HaveField("Type", corev1.SecretTypeBasicAuth), HaveField("Data", Not(HaveKey("note")))))
		f.Expect(harness.Object[storagev1.StorageClass](f.Release, name).Parameters).To(HaveKeyWithValue("tier", "2"))
		f.Expect(harness.Object[storagev1.CSIDriver](f.Release, name).Spec.AttachRequired).To(HaveValue(BeFalse()))
		f.Expect(harness.Object[schedulingv1.PriorityClass](f.Release, name).Value).To(BeEquivalentTo(2))
		f.Expect(harness.Object[networkingv1.IngressClass](f.Release, name).Spec.Controller).To(Equal("example.com/v2"))

		status, err := json.Marshal(done)
		f.Expect(err).NotTo(HaveOccurred())
		f.Expect(fmt.Sprint(string(status), f.Story(), harness.ControllerLog())).NotTo(MatchRegexp("random-[A-Za-z0-9]{16}|cmFuZG9tL"))

		// The snapshots can be read as docs/recovery.md says.
		var snapshots corev1.SecretList
		f.List(&snapshots, client.MatchingLabels{v1alpha1.PlanLabel: done.Status.PlanID})
		f.Expect(snapshots.Items).To(HaveLen(8), "the plan, and one for each object")
		i := slices.IndexFunc(snapshots.Items, func(s corev1.Secret) bool {
			return s.Annotations["helm-remediator.dev/holds"] == "ConfigMap "+f.Target+"/settings"
		})
		f.Expect(release.Gunzip(snapshots.Items[i].Data["content.json.gz"])).To(ContainSubstring(`"data":{"key":"1"}`))
	})
}

// optedInController runs a controller with the default roles and the rules of the rbac-objects component.
func optedInController(f *fixture.Fixture) harness.Edit {
	f.T.Helper()
	patch, err := os.ReadFile(filepath.Join(harness.ProjectDir, "config", "components", "rbac-objects", "rbac-objects.yaml"))
	f.Expect(err).NotTo(HaveOccurred())
	var additions []struct{ Value rbacv1.PolicyRule }
	f.Expect(yaml.Unmarshal(patch, &additions)).To(Succeed())
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}}
	for _, addition := range additions {
		role.Rules = append(role.Rules, addition.Value)
	}
	f.Expect(f.Client.Create(f.T.Context(), role)).To(Succeed())
	f.T.Cleanup(func() { harness.Kubectl(f.T, "delete", "clusterrole", role.Name) })
	fixture.StartController(f.T, f.AccountWith("helm-remediator", "helm-remediator-repair", role.Name), f.OwnOptions())
	return f.OwnShard()
}

func TestRecreateBindings(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		name := f.Namespace
		f.T.Cleanup(func() {
			harness.Kubectl(f.T, "delete", "clusterrolebinding", name, "--ignore-not-found")
		})
		chart := func(role string) harness.Chart {
			return harness.Templates(charts.Binding("RoleBinding", "app", role, f.Subject("app")), charts.Binding("ClusterRoleBinding", name, role, f.Subject("app")))
		}
		f.Install(chart("system:discovery"), fixture.Allow("recreate-object"))
		f.Publish(chart("system:basic-user"))
		blocked := f.Await(v1alpha1.PhaseBlocked)
		f.Expect(blocked.Status.Problems).To(ConsistOf(ContainSubstring("opt-in"), ContainSubstring("opt-in")))

		f.Update(optedInController(f))
		f.Repaired(blocked)
		f.Expect(harness.Object[rbacv1.RoleBinding](f.Release, "app").RoleRef.Name).To(Equal("system:basic-user"))
		f.Expect(harness.Object[rbacv1.ClusterRoleBinding](f.Release, name).RoleRef.Name).To(Equal("system:basic-user"))
	})
}
