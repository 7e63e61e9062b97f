package csi

import (
	"cmp"
	"testing"

	"github.com/onsi/gomega"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/csi/driver"
	"github.com/helm-remediator/helm-remediator/e2e/csi/sidecar"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// The driver's usual names. Shared volumes are not attached.
const (
	DiskDriver   = "disk.e2e.helm-remediator.dev"
	SharedDriver = "shared.e2e.helm-remediator.dev"
)

// A Class describes a storage class. The zero value gives disks that any node can attach, binds at once, cannot
// expand, and reclaims with Delete.
//
// Directory and the names of Secrets may hold ${pvc.name}, ${pvc.namespace} and ${pvc.annotations['KEY']}.
// Secrets are in the claim's namespace.
type Class struct {
	driver.Parameters
	// Name is for a class that tests share, or whose name must be the same in each run. The first to ask creates it.
	Name string
	// Driver is another name for the driver, such as a real one's. One name serves either attached disks or other volumes.
	Driver string
	// Late binds with WaitForFirstConsumer.
	Late bool
	// Expandable lets volumes grow. A disk's file system follows at its next mount on a node.
	Expandable bool
	// ProvisionerSecret must exist before a volume is made, and NodeSecret before it is mounted.
	ProvisionerSecret, NodeSecret string
}

// NewClass creates a storage class, which lasts as long as the driver, and returns its name.
func (c *Cluster) NewClass(t testing.TB, class Class) string {
	t.Helper()
	name, parameters := cmp.Or(class.Driver, SharedDriver), class.Map()
	attached := !class.Shared && !class.Unattached
	if attached {
		name = cmp.Or(class.Driver, DiskDriver)
	}
	if !class.Shared {
		parameters[sidecar.FSType] = "ext4"
	}
	for key, secret := range map[string]string{sidecar.ProvisionerSecret: class.ProvisionerSecret, sidecar.NodeStageSecret: class.NodeSecret} {
		if secret != "" {
			parameters[key+"-name"], parameters[key+"-namespace"] = secret, "${pvc.namespace}"
		}
	}
	mode := storagev1.VolumeBindingImmediate
	if class.Late {
		mode = storagev1.VolumeBindingWaitForFirstConsumer
	}
	c.install(t, name, attached)
	object := &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: class.Name, GenerateName: "csi-", Labels: map[string]string{sidecar.Label: "true"}},
		Provisioner: name, Parameters: parameters, VolumeBindingMode: &mode, AllowVolumeExpansion: &class.Expandable,
	}
	gomega.NewWithT(t).Expect(client.IgnoreAlreadyExists(harness.Client.Create(t.Context(), object))).To(gomega.Succeed())
	return object.Name
}

// install registers the driver with every kubelet under a name, unless that has been done.
func (c *Cluster) install(t testing.TB, name string, attached bool) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.installed[name] != nil {
		return
	}
	g := gomega.NewWithT(t)
	object := &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{sidecar.Label: "true"}},
		Spec:       storagev1.CSIDriverSpec{AttachRequired: &attached, FSGroupPolicy: new(storagev1.FileFSGroupPolicy)},
	}
	g.Expect(harness.Client.Create(t.Context(), object)).To(gomega.Succeed())
	for node, service := range c.services {
		stop, err := service.Serve(name, node.KubeletDir, ctrl.Log.WithName(name))
		g.Expect(err).NotTo(gomega.HaveOccurred())
		c.installed[name] = append(c.installed[name], stop)
	}
	harness.Eventually(t, "the kubelets to register "+name, func(g gomega.Gomega) {
		for node := range c.services {
			registered := &storagev1.CSINode{}
			g.Expect(harness.Client.Get(t.Context(), client.ObjectKey{Name: node.Name}, registered)).To(gomega.Succeed())
			g.Expect(registered.Spec.Drivers).To(gomega.ContainElement(gomega.HaveField("Name", name)), node.Name)
		}
	})
}
