// Package csi gives tests a cluster like a user's: three nodes in two zones, with a CSI driver on each that the
// real kubelet and attach-detach controller drive.
package csi

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/helm-remediator/helm-remediator/e2e/csi/driver"
	"github.com/helm-remediator/helm-remediator/e2e/csi/sidecar"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// The zones. A zonal class that binds at once puts its volumes in ZoneB.
const (
	ZoneA = "a" // node1 and node2
	ZoneB = "b" // node3
)

// A Cluster is the test cluster with its further nodes and the driver.
type Cluster struct {
	// Node2 and Node3 are nil after UseOneNode.
	Node1, Node2, Node3 *harness.Node

	driver       *driver.Driver
	services     map[*harness.Node]*driver.Node
	stopSidecars func() error

	mu sync.Mutex
	// installed holds, by a driver's name, what stops its servers.
	installed map[string][]func()
	// stopSnapshotter is set from the first snapshot class on.
	stopSnapshotter func() error
}

var current struct {
	sync.Mutex
	cluster *Cluster
	users   int
}

// Use returns the cluster, which the tests that run at the same time share. The last of them to end leaves one node
// and no driver. Call it after t.Parallel, and before making namespaces. A test that kills a node must not be parallel.
func Use(t testing.TB) *Cluster {
	t.Helper()
	return use(t, true)
}

// UseOneNode is Use with the driver on node1 alone. It starts no process, and leaves other tests their one node.
func UseOneNode(t testing.TB) *Cluster {
	t.Helper()
	return use(t, false)
}

// InUse returns the cluster if a test uses it, or else nil.
func InUse() *Cluster {
	current.Lock()
	defer current.Unlock()
	if current.users == 0 {
		return nil
	}
	return current.cluster
}

func use(t testing.TB, moreNodes bool) *Cluster {
	t.Helper()
	current.Lock()
	defer current.Unlock()
	if current.users == 0 {
		c := &Cluster{Node1: harness.FirstNode(), installed: map[string][]func(){}}
		if err := c.start(moreNodes); err != nil {
			t.Fatal(errors.Join(err, c.stop()))
		}
		current.cluster = c
	}
	if moreNodes != (current.cluster.Node2 != nil) {
		t.Fatal("tests that run at the same time cannot mix Use and UseOneNode")
	}
	current.users++
	t.Cleanup(func() {
		current.Lock()
		defer current.Unlock()
		if current.users--; current.users == 0 {
			gomega.NewWithT(t).Expect(current.cluster.stop()).To(gomega.Succeed(), "removing the nodes and the driver")
		}
	})
	return current.cluster
}

func (c *Cluster) start(moreNodes bool) (err error) {
	// A test that was killed may have left some on a long-lived cluster.
	if err := removeObjects(context.Background()); err != nil {
		return err
	}
	if c.driver, err = driver.New(filepath.Join(os.Getenv("CLUSTER_DIR"), "csi")); err != nil {
		return err
	}
	var starting errgroup.Group
	if moreNodes {
		starting.Go(func() (err error) { c.Node2, err = harness.AddNode(2); return err })
		starting.Go(func() (err error) { c.Node3, err = harness.AddNode(3); return err })
	}
	starting.Go(c.startSidecars)
	if err := starting.Wait(); err != nil {
		return err
	}
	c.services = map[*harness.Node]*driver.Node{}
	for node, zone := range map[*harness.Node]string{c.Node1: ZoneA, c.Node2: ZoneA, c.Node3: ZoneB} {
		if node != nil {
			c.services[node] = c.driver.Node(node.Name, zone, node.PID)
		}
	}
	return nil
}

func (c *Cluster) startSidecars() error {
	mgr, err := ctrl.NewManager(harness.Config, ctrl.Options{Scheme: harness.Scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	if err := sidecar.Setup(mgr, c.driver, driver.ZoneKey); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running errgroup.Group
	running.Go(func() error { return mgr.Start(ctx) })
	c.stopSidecars = func() error {
		cancel()
		return running.Wait()
	}
	return nil
}

// Files returns a directory with a copy of what a volume holds, in use or not. Of a disk that is what has been
// synced, and nothing may be writing to it unless it is thin.
func (c *Cluster) Files(t testing.TB, volume string) string {
	t.Helper()
	dir := t.TempDir()
	gomega.NewWithT(t).Expect(c.driver.CopyFiles(volume, dir)).To(gomega.Succeed())
	return dir
}

// FilesOf returns a directory to read any volume's files in: a local volume's own, or else the driver's copy.
func FilesOf(t testing.TB, volume *corev1.PersistentVolume) string {
	t.Helper()
	if volume.Spec.CSI == nil {
		return volume.Spec.Local.Path
	}
	return InUse().Files(t, volume.Spec.CSI.VolumeHandle)
}

// SetUnreachable has a disk's attachments fail from now on, or work again.
func (c *Cluster) SetUnreachable(t testing.TB, volume string, unreachable bool) {
	t.Helper()
	gomega.NewWithT(t).Expect(c.driver.SetUnreachable(volume, unreachable)).To(gomega.Succeed())
}
