//go:build e2e

package e2e

import (
	"os"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// baseline is what a release had before a plan, for the check that ends every test with faults.
type baseline struct {
	f *fixture
	// loads are the running writers' clients, each with the claims that its records go to.
	loads map[*harness.Load][]string
	// volumes and files are by claim.
	volumes  map[string]*corev1.PersistentVolume
	files    map[string][]string
	replicas map[string]int32
	// Reports are the loads' reports, once intact has run.
	reports []harness.Report
}

// baseline records the release's volumes and the sizes of its workloads.
func (f *fixture) baseline() *baseline {
	f.t.Helper()
	b := &baseline{
		f: f, loads: map[*harness.Load][]string{}, volumes: map[string]*corev1.PersistentVolume{},
		files: map[string][]string{}, replicas: map[string]int32{},
	}
	var claims corev1.PersistentVolumeClaimList
	f.list(&claims)
	for _, claim := range claims.Items {
		if claim.Status.Phase == corev1.ClaimBound {
			b.volumes[claim.Name] = harness.Object[corev1.PersistentVolume](f.Release, claim.Spec.VolumeName)
			b.files[claim.Name] = f.filesIn(b.volumes[claim.Name].Spec.Local.Path)
		}
	}
	for name, size := range f.sizes() {
		b.replicas[name] = size.wanted
	}
	return b
}

// hammer keeps a writer's Service busy until intact, which then looks for its records on each of the claims.
func (b *baseline) hammer(service string, claims ...string) *baseline {
	b.f.t.Helper()
	b.loads[harness.Hammer(b.f.t, b.f.ServiceAddress(service))] = claims
	return b
}

// intact is the shared check: each acknowledged write is readable, no volume with data is gone, the workloads run
// at their old size, our suspension is lifted, and no mover, staging claim or Lost claim is left.
func (b *baseline) intact() {
	f := b.f
	f.t.Helper()
	f.eventually("the workloads to run at their old size", func(g Gomega) {
		sizes := f.sizes()
		for name, replicas := range b.replicas {
			g.Expect(sizes).To(HaveKeyWithValue(name, size{replicas, replicas}))
		}
	})
	for load, claims := range b.loads {
		report := load.Stop()
		b.reports = append(b.reports, report)
		for _, claim := range claims {
			f.Expect(report.Verify(f.ClaimDir(claim))).To(Succeed(), "claim %s", claim)
		}
	}
	clear(b.loads)

	for claim, before := range b.volumes {
		volume := harness.Object[corev1.PersistentVolume](f.Release, before.Name)
		f.Expect(volume.Status.Phase).To(Equal(corev1.VolumeBound), "the old volume of %s", claim)
		f.Expect(volume.Spec.PersistentVolumeReclaimPolicy).To(Equal(before.Spec.PersistentVolumeReclaimPolicy))
		for _, dir := range []string{volume.Spec.Local.Path, f.ClaimDir(claim)} {
			f.Expect(f.filesIn(dir)).To(ContainElements(b.files[claim]), "the files of %s", claim)
			f.Expect(f.filesIn(dir)).NotTo(ContainElement(HavePrefix(".helm-remediator")))
		}
	}
	f.expectNoLeftovers()

	hr := &helmv2.HelmRelease{}
	if err := harness.Client.Get(f.t.Context(), f.Key(), hr); !apierrors.IsNotFound(err) && hr.DeletionTimestamp == nil {
		f.expectLetGo()
	}
}

func (f *fixture) expectNoLeftovers() {
	f.t.Helper()
	var claims corev1.PersistentVolumeClaimList
	f.list(&claims)
	for _, claim := range claims.Items {
		f.Expect(claim.Labels).NotTo(HaveKeyWithValue(v1alpha1.RoleLabel, v1alpha1.RoleStaging))
		f.Expect(claim.Status.Phase).NotTo(Equal(corev1.ClaimLost), "claim %s", claim.Name)
		if claim.Labels[v1alpha1.RoleLabel] == v1alpha1.RoleBackup {
			f.Expect(claim.Status.Phase).To(Equal(corev1.ClaimBound), "backup claim %s", claim.Name)
		}
	}
	movers := client.MatchingLabels{v1alpha1.RoleLabel: v1alpha1.RoleMover}
	var jobs batchv1.JobList
	f.list(&jobs, movers)
	f.Expect(jobs.Items).To(BeEmpty(), "movers")
	f.Expect(f.Pods(movers)).To(BeEmpty(), "movers' pods")

	f.eventually("volumes, Secrets and Remediations to be let go", func(g Gomega) {
		var volumes corev1.PersistentVolumeList
		f.list(&volumes)
		for _, volume := range volumes.Items {
			if ref := volume.Spec.ClaimRef; ref != nil && ref.Namespace == f.Target {
				g.Expect(volume.Annotations).NotTo(HaveKey(v1alpha1.MigrationAnnotation), "volume %s", volume.Name)
				g.Expect(volume.Status.Phase).To(Equal(corev1.VolumeBound), "volume %s", volume.Name)
			}
		}
		var secrets corev1.SecretList
		g.Expect(harness.Client.List(f.t.Context(), &secrets, client.InNamespace(f.Namespace),
			client.MatchingLabels{v1alpha1.ReleaseLabel: f.Name})).To(Succeed())
		for _, secret := range secrets.Items {
			g.Expect(secret.Finalizers).To(BeEmpty())
		}
		for _, rem := range f.remediations() {
			g.Expect(rem.Finalizers).To(BeEmpty())
		}
	})
}

type size struct{ wanted, ready int32 }

func (f *fixture) sizes() map[string]size {
	f.t.Helper()
	var deployments appsv1.DeploymentList
	var sets appsv1.StatefulSetList
	f.list(&deployments)
	f.list(&sets)
	sizes := map[string]size{}
	for _, d := range deployments.Items {
		sizes["Deployment "+d.Name] = size{*d.Spec.Replicas, d.Status.ReadyReplicas}
	}
	for _, s := range sets.Items {
		sizes["StatefulSet "+s.Name] = size{*s.Spec.Replicas, s.Status.ReadyReplicas}
	}
	return sizes
}

func (f *fixture) filesIn(dir string) []string {
	f.t.Helper()
	entries, err := os.ReadDir(dir)
	f.Expect(err).NotTo(HaveOccurred())
	names := []string{}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
