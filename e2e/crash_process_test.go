//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/fluxcd/pkg/runtime/leaderelection"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// controllerProcess is the real program, run as the controller of one release.
type controllerProcess struct {
	*os.Process
	ended chan struct{}
}

func (f *fixture) startControllerProcess(args ...string) controllerProcess {
	f.t.Helper()
	config, dir := harness.ControllerConfig(f.t, v1alpha1.Component), f.t.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	f.Expect(clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"test": {
			Server: config.Host, CertificateAuthority: config.CAFile, CertificateAuthorityData: config.CAData,
		}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, kubeconfig)).To(Succeed())

	var log bytes.Buffer
	cmd := exec.CommandContext(f.t.Context(), filepath.Join(harness.ProjectDir, "bin", "helm-remediator"), append([]string{
		"controller", "--metrics-addr=0", "--health-addr=0", "--mover-image=" + harness.ControllerImage,
		"--watch-label-selector=" + f.ownOptions().Watch.LabelSelector,
	}, args...)...)
	cmd.Env = []string{"KUBECONFIG=" + kubeconfig, "RUNTIME_NAMESPACE=" + harness.ControllerNamespace}
	cmd.Stdout, cmd.Stderr = &log, &log
	f.Expect(cmd.Start()).To(Succeed())
	p := controllerProcess{cmd.Process, make(chan struct{})}
	go func() {
		defer close(p.ended)
		_ = cmd.Wait()
	}()
	f.t.Cleanup(func() {
		if <-p.ended; f.t.Failed() {
			f.t.Logf("process %d, %s:\n%s", p.Pid, cmd.ProcessState, &log)
		}
	})
	return p
}

// migrateUntilFenced returns once the final copy of a migration under load has begun.
func (f *fixture) migrateUntilFenced() *baseline {
	f.t.Helper()
	before := f.startOwnMigration(provisioner.Shared, "1Gi", nil)
	f.awaitStep("Copy and verify the changes")
	return before
}

// expectMigratedOnce checks the end of a migration that several controllers have worked on.
func (f *fixture) expectMigratedOnce(before *baseline) {
	f.t.Helper()
	f.Expect(f.repaired().Status.Backups).To(HaveLen(1))
	before.intact()
	story := f.story()
	f.Expect(sets.New(story...)).To(HaveLen(len(story)), "no event is repeated")
	for _, reason := range []string{v1alpha1.ReasonFenced, v1alpha1.ReasonCutOver, v1alpha1.ReasonConsumerStarted, v1alpha1.ReasonSucceeded} {
		f.Expect(story).To(ContainElement(HavePrefix(reason + ": ")))
	}
}

func TestCrashBySIGKILL(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	first := f.startControllerProcess()
	before := f.migrateUntilFenced()
	f.Expect(first.Kill()).To(Succeed())
	<-first.ended
	harness.Consistently(t, 2*time.Second, "the fence to hold with no controller", func(g Gomega) {
		g.Expect(f.claim("data").Status.Phase).To(Equal(corev1.ClaimLost))
		g.Expect(f.Get().Spec.Suspend).To(BeTrue())
	})

	f.startControllerProcess()
	f.expectMigratedOnce(before)
}

// The leader freezes, as on a node that has lost its network, and comes back once the other has finished its plan.
func TestCrashOfLeader(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	election := []string{
		"--enable-leader-election", "--leader-election-lease-duration=10s",
		"--leader-election-renew-deadline=8s", "--leader-election-retry-period=1s",
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: harness.ControllerNamespace,
		Name:      leaderelection.GenerateID(v1alpha1.Component+"-leader-election", f.ownOptions().Watch.LabelSelector),
	}}
	t.Cleanup(func() {
		f.Expect(client.IgnoreNotFound(harness.Client.Delete(context.Background(), lease))).To(Succeed())
	})
	leader := func() string {
		f.eventually("a leader", func(g Gomega) {
			g.Expect(harness.Client.Get(t.Context(), client.ObjectKeyFromObject(lease), lease)).To(Succeed())
		})
		return *lease.Spec.HolderIdentity
	}
	first := f.startControllerProcess(election...)
	firstID := leader()
	f.startControllerProcess(election...)

	before := f.migrateUntilFenced()
	f.Expect(first.Signal(syscall.SIGSTOP)).To(Succeed())
	f.Expect(leader()).To(Equal(firstID))
	f.Expect(f.claim("data").Status.Phase).To(Equal(corev1.ClaimLost))
	f.repaired()
	f.Expect(leader()).NotTo(Equal(firstID))

	f.Expect(first.Signal(syscall.SIGCONT)).To(Succeed())
	f.eventually("the former leader to exit", func(g Gomega) { g.Expect(first.ended).To(BeClosed()) })
	f.expectMigratedOnce(before)
}
