//go:build e2e

package platform

import (
	"context"
	"net/http"
	"os"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// The second control plane has no node, so the kubeconfig leads back to this cluster. What shows that the work is done
// there is that the controller's own connection is cut off from all that a management cluster would not have.
func TestMigrationThroughAKubeconfig(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{SeparateTarget: true})
	kubeconfig, err := os.ReadFile(os.Getenv("KUBECONFIG"))
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(harness.Client.Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "workload"}, Data: map[string][]byte{"value": kubeconfig},
	})).To(Succeed())
	home := harness.ControllerConfig(t, v1alpha1.Component)
	home.Wrap(func(next http.RoundTripper) http.RoundTripper { return managementOnly{next, f} })
	fixture.StartController(t, home, f.OwnOptions())

	f.Install(charts.Data(provisioner.Shared, charts.RWO), f.OwnShard(), fixture.Allow("migrate-pvc"), func(hr *helmv2.HelmRelease) {
		hr.Spec.KubeConfig = &meta.KubeConfigReference{SecretRef: &meta.SecretKeyReference{Name: "workload"}}
	})
	before, letEnd := f.Baseline().Hammer("web", "data"), f.ProlongMigration()
	f.Publish(charts.Data(provisioner.Shared, charts.RWX))
	f.AwaitStep("Wait for Jobs")
	var locks coordinationv1.LeaseList
	f.List(&locks)
	f.Expect(locks.Items).To(HaveLen(2), "of the claim and the Deployment")
	letEnd()
	f.Repaired()
	before.Intact()
}

type managementOnly struct {
	next http.RoundTripper
	f    *fixture.Fixture
}

func (m managementOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	for _, part := range []string{"/namespaces/" + m.f.Target, "/persistentvolumes", "/storageclasses", "/volumeattachments", "/nodes"} {
		if strings.Contains(r.URL.Path+"/", part+"/") {
			m.f.T.Errorf("%s %s went to the management cluster", r.Method, r.URL.Path)
			return nil, context.Canceled
		}
	}
	return m.next.RoundTrip(r)
}

// Flux's generic provider, with a token that leads back to this cluster.
func TestMigrationByWorkloadIdentity(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{SeparateTarget: true})
	home := f.Namespace
	harness.Kubectl(t, "-n", home, "create", "serviceaccount", "deployer")
	harness.Kubectl(t, "-n", home, "create", "configmap", "workload", "--from-literal=provider=generic", "--from-literal=address="+harness.Config.Host,
		"--from-literal=ca.crt="+string(harness.Config.CAData), "--from-literal=serviceAccountName=deployer", "--from-literal=audiences=https://test")
	f.Apply(charts.Binding("ClusterRoleBinding", home, "cluster-admin", f.Subject("deployer")))
	t.Cleanup(func() { harness.Kubectl(t, "delete", "clusterrolebinding", home) })
	f.Install(charts.Data(provisioner.Shared, charts.RWO), fixture.Allow("migrate-pvc"), func(hr *helmv2.HelmRelease) {
		hr.Spec.KubeConfig = &meta.KubeConfigReference{ConfigMapRef: &meta.LocalObjectReference{Name: "workload"}}
	})
	before, requests := f.Baseline().Hammer("web", "data"), harness.Audit(t, f.Target)
	f.Publish(charts.Data(provisioner.Shared, charts.RWX))
	f.AwaitEvent(v1alpha1.ReasonClusterUnreachable, "workload-identity component")

	// The component's rules, for this namespace alone.
	harness.Kubectl(t, "-n", home, "create", "role", "tokens", "--verb=get,create", "--resource=serviceaccounts,serviceaccounts/token")
	harness.Kubectl(t, "-n", home, "create", "rolebinding", "tokens", "--role=tokens", "--serviceaccount="+harness.ControllerNamespace+":helm-remediator")
	backup := f.Repaired().Status.Backups[0].Name
	before.Intact()
	f.Expect(requests()).To(BeEmpty(), "requests in the controller's own name")
	f.Expect(f.Story()).To(ContainElement(ContainSubstring("Asked pod")), "the mover that stands by is reached too")
	f.Expect(f.CLI("", "backup", "list").Out).To(MatchRegexp(`%s/workload +%s +%s +data +%[1]s/app +1Gi +\w+ +Bound`, home, f.Target, backup))
}
