//go:build e2e

package bench

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// benchController is the real program, serving one shard with the deployed controller's identity.
type benchController struct {
	*WithT
	pid  int
	stop func()
}

// benchMetrics is on the loopback of the cluster's own network namespace.
const benchMetrics = "127.0.0.1:9795"

// benchPauseDeployed stops the deployed controller for a test. Its requests
// could not be told from those of a benchController.
func benchPauseDeployed(t *testing.T) {
	kubectl := func(args ...string) string {
		return harness.Kubectl(t, append(args, "-n", harness.ControllerNamespace)...)
	}
	const deployment = "deployment/" + harness.ControllerDeployment
	replicas := kubectl("get", deployment, "-o", "jsonpath={.spec.replicas}")
	t.Cleanup(func() {
		kubectl("scale", deployment, "--replicas="+replicas)
		kubectl("rollout", "status", deployment)
	})
	kubectl("scale", deployment, "--replicas=0")
	harness.Eventually(t, "the deployed controller to stop", func(g Gomega) { g.Expect(kubectl("get", "pods", "-o", "name")).To(BeEmpty()) })
}

// benchStartController returns once the controller has looked at each of the shard's releases.
func benchStartController(t *testing.T, shard string, releases int) *benchController {
	g, dir, config := NewWithT(t), t.TempDir(), harness.ControllerConfig(t, "")
	kubeconfig := filepath.Join(dir, "kubeconfig")
	g.Expect(clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"controller": {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "controller"}},
		CurrentContext: "test",
	}, kubeconfig)).To(Succeed())

	var log bytes.Buffer
	cmd := exec.Command(benchProgram, "controller", "--watch-label-selector="+fixture.ShardLabel+"="+shard,
		"--metrics-addr="+benchMetrics, "--health-addr=0",
		// The client's limit applies only where API priority and fairness is off, as it is here. Its burst would flatter a small fleet.
		"--kube-api-qps=10000", "--kube-api-burst=10000")
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"KUBECONFIG=" + kubeconfig}, &log, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	g.Expect(cmd.Start()).To(Succeed())
	stop := sync.OnceFunc(func() {
		if err := errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()); err != nil || t.Failed() {
			t.Errorf("the controller ended with %v, after:\n%s", err, log.Bytes()[max(0, log.Len()-4000):])
		}
	})
	t.Cleanup(stop)
	// Asked seldom, so that the answers add little to its memory.
	g.Eventually(benchReconciles, harness.Timeout, 500*time.Millisecond).Should(BeNumerically(">=", releases), "releases looked at")
	return &benchController{g, cmd.Process.Pid, stop}
}

func benchOwnMetrics() ([]byte, error) {
	response, err := http.Get("http://" + benchMetrics + "/metrics")
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(response.Body)
	return text, errors.Join(err, response.Body.Close())
}

func benchReconciles() (int, error) {
	text, err := benchOwnMetrics()
	if err != nil {
		return 0, err
	}
	return benchNumber(text, `controller_runtime_reconcile_total\{.*result="success"\}`)
}

// mebibytes reads a field of the process's status, such as VmRSS.
func (c *benchController) mebibytes(field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.pid))
	c.Expect(err).NotTo(HaveOccurred())
	kib, err := benchNumber(status, field+":")
	c.Expect(err).NotTo(HaveOccurred())
	return float64(kib) / 1024
}

func benchNumber(text []byte, label string) (int, error) {
	match := regexp.MustCompile(label + `\s+(\d+)`).FindSubmatch(text)
	if match == nil {
		return 0, fmt.Errorf("no line matches %s", label)
	}
	return strconv.Atoi(string(match[1]))
}
