package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A Node is a kubelet and a containerd of the test cluster.
type Node struct {
	Name string
	// KubeletDir is the kubelet's root. Its files are seen from everywhere, its mounts only on the node.
	KubeletDir string
	// PID is a process in the node's namespaces.
	PID int

	script   *exec.Cmd
	lifeline io.Closer
}

// FirstNode returns node1, which the control plane and the tests run on. It cannot be killed or removed.
func FirstNode() *Node {
	return &Node{Name: "node1", KubeletDir: filepath.Join(clusterDir, "kubelet"), PID: os.Getpid()}
}

// AddNode starts the node with a number from 2 to 9, and returns once it is ready. Any pod may be placed on it
// until Remove is called or this process ends.
func AddNode(number int) (*Node, error) {
	name := "node" + strconv.Itoa(number)
	log, err := os.Create(logPath(name))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	script := exec.Command(filepath.Join(ProjectDir, "e2e/cluster/extra-node.sh"), strconv.Itoa(number))
	script.Stderr = log
	lifeline, err1 := script.StdinPipe()
	said, err2 := script.StdoutPipe()
	if err := errors.Join(err1, err2, script.Start()); err != nil {
		return nil, err
	}
	n := &Node{Name: name, KubeletDir: filepath.Join(clusterDir, name, "kubelet"), script: script, lifeline: lifeline}
	if _, err := fmt.Fscan(said, &n.PID); err != nil {
		return nil, errors.Join(fmt.Errorf("%s did not start: %w", name, err), n.Remove())
	}
	return n, nil
}

// Remove ends a node that was added, alive or not, and deletes it and its pods from the cluster.
func (n *Node) Remove() error {
	if err := errors.Join(n.lifeline.Close(), n.script.Wait()); err != nil {
		return fmt.Errorf("%s: %w\n%s", n.Name, err, logTail(n.Name, "", 40))
	}
	return nil
}

// Kill ends all of a node's processes at once, with its mounts and its network. Unlike in a power cut, its file
// systems are flushed. The cluster takes it for ready until MarkLost.
func (n *Node) Kill(t testing.TB) {
	t.Helper()
	if n.script == nil {
		t.Fatalf("%s runs the control plane, and cannot be killed", n.Name)
	}
	must(t, syscall.Kill(n.PID, syscall.SIGKILL))
	Eventually(t, n.Name+" to die", func(g gomega.Gomega) {
		g.Expect(syscall.Kill(n.PID, 0)).To(gomega.MatchError(syscall.ESRCH))
	})
}

// MarkLost sets a killed node and its pods to not ready, as kube-controller-manager does after its grace period,
// which is 10 minutes here.
func (n *Node) MarkLost(t testing.TB) {
	t.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name}}
	must(t, setReady(t.Context(), node, corev1.ConditionUnknown))
	var pods corev1.PodList
	must(t, Client.List(t.Context(), &pods, client.MatchingFields{"spec.nodeName": n.Name}))
	for i := range pods.Items {
		must(t, client.IgnoreNotFound(setReady(t.Context(), &pods.Items[i], corev1.ConditionFalse)))
	}
}

func setReady(ctx context.Context, object client.Object, status corev1.ConditionStatus) error {
	patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": %q, "reason": "NodeStatusUnknown"}]}}`, status)
	return Client.Status().Patch(ctx, object, client.RawPatch(types.StrategicMergePatchType, patch))
}

// MarkOutOfService is an administrator's word that a lost node is off. Kubernetes then deletes its pods, within
// 20 seconds, and detaches their volumes.
func (n *Node) MarkOutOfService(t testing.TB) {
	t.Helper()
	Kubectl(t, "taint", "node", n.Name, corev1.TaintNodeOutOfService+"=nodeshutdown:NoExecute")
}
