package harness

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const remotePort = "6444"

// A RemoteCluster is a second control plane, with no node and no provisioner.
type RemoteCluster struct {
	Config *rest.Config
	Client client.WithWatch
	// Kubeconfig is its administrator's, and works from pods too.
	Kubeconfig []byte

	path string
}

// Remote returns the second cluster, which starts on first use and is shared by all tests.
func Remote(t testing.TB) *RemoteCluster {
	t.Helper()
	cluster, err := startRemote()
	must(t, err)
	return cluster
}

var startRemote = sync.OnceValues(func() (cluster *RemoteCluster, err error) {
	dir := filepath.Join(clusterDir, "remote")
	cluster = &RemoteCluster{path: filepath.Join(dir, "kubeconfig")}
	if _, err := os.Stat(cluster.path); err != nil {
		if _, err := run("", filepath.Join(ProjectDir, "e2e/cluster/control-plane.sh"), dir, remotePort); err != nil {
			return nil, err
		}
	}
	if cluster.Kubeconfig, err = os.ReadFile(cluster.path); err != nil {
		return nil, err
	}
	if cluster.Config, cluster.Client, err = connect(cluster.path); err != nil {
		return nil, err
	}
	return cluster, removeLeftovers(context.Background(), cluster.Client)
})

// SilentKubeconfig is the second cluster's kubeconfig, but for a port that never answers.
func SilentKubeconfig(t testing.TB) []byte {
	t.Helper()
	listener, err := net.Listen("tcp", NodeIP+":0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return bytes.ReplaceAll(Remote(t).Kubeconfig, []byte(NodeIP+":"+remotePort), []byte(listener.Addr().String()))
}
