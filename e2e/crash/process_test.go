//go:build e2e

package crash

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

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
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// controllerProcess is the real program, run as the controller of one release.
type controllerProcess struct {
	*os.Process
	ended chan struct{}
}

func startControllerProcess(f *fixture.Fixture, args ...string) controllerProcess {
	f.T.Helper()
	config, dir := harness.ControllerConfig(f.T, v1alpha1.Component), f.T.TempDir()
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
	cmd := exec.CommandContext(f.T.Context(), filepath.Join(harness.ProjectDir, "bin", "helm-remediator"), append([]string{
		"controller", "--metrics-addr=0", "--health-addr=0", "--mover-image=" + harness.ControllerImage,
		"--watch-label-selector=" + f.OwnOptions().Watch.LabelSelector,
	}, args...)...)
	cmd.Env = []string{"KUBECONFIG=" + kubeconfig, "RUNTIME_NAMESPACE=" + harness.ControllerNamespace}
	cmd.Stdout, cmd.Stderr = &log, &log
	f.Expect(cmd.Start()).To(Succeed())
	p := controllerProcess{cmd.Process, make(chan struct{})}
	go func() {
		defer close(p.ended)
		_ = cmd.Wait()
	}()
	f.T.Cleanup(func() {
		if <-p.ended; f.T.Failed() {
			f.T.Logf("process %d, %s:\n%s", p.Pid, cmd.ProcessState, &log)
		}
	})
	return p
}

// migrateUntilFenced does something to the controller once the final copy of a migration under load has begun, and before the cut-over.
func migrateUntilFenced(f *fixture.Fixture, do func()) *fixture.Baseline {
	f.T.Helper()
	meanwhile := f.RefuseStep("Cut over")
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
	meanwhile(do)
	return before
}

// awaitBinder returns once Kubernetes' binder has had another look at the claim. It takes claims in order, so its
// complaint about a later one shows that.
func awaitBinder(f *fixture.Fixture) {
	f.T.Helper()
	f.Touch(f.Claim("data"))
	f.Apply(harness.Claim("later", `""`, charts.RWO, "1Gi"))
	f.WaitUntil("the binder to get to a later claim", func(g Gomega) {
		var events corev1.EventList
		f.List(&events, client.MatchingFields{"involvedObject.name": "later", "reason": "FailedBinding"})
		g.Expect(events.Items).NotTo(BeEmpty())
	})
	f.Kubectl("delete", "pvc", "later")
}

// expectMigratedOnce checks the end of a migration that several controllers have worked on.
func expectMigratedOnce(f *fixture.Fixture, before *fixture.Baseline) {
	f.T.Helper()
	f.Expect(f.Repaired().Status.Backups).To(HaveLen(1))
	before.Intact()
	story := f.Story()
	f.Expect(sets.New(story...)).To(HaveLen(len(story)), "no event is repeated")
	for _, reason := range []string{v1alpha1.ReasonFenced, v1alpha1.ReasonCutOver, v1alpha1.ReasonConsumerStarted, v1alpha1.ReasonSucceeded} {
		f.Expect(story).To(ContainElement(HavePrefix(reason + ": ")))
	}
}

func TestCrashBySIGKILL(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	first := startControllerProcess(f)
	before := migrateUntilFenced(f, func() {
		f.Expect(first.Kill()).To(Succeed())
		<-first.ended
	})
	awaitBinder(f)
	f.Expect(f.Claim("data").Status.Phase).To(Equal(corev1.ClaimLost), "the fence holds with no controller")
	f.Expect(f.Get().Spec.Suspend).To(BeTrue())

	startControllerProcess(f)
	expectMigratedOnce(f, before)
}

// The leader freezes, as on a node that has lost its network, and comes back once the other has finished its plan.
func TestCrashOfLeader(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	election := []string{
		"--enable-leader-election", "--leader-election-lease-duration=10s",
		"--leader-election-renew-deadline=8s", "--leader-election-retry-period=1s",
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: harness.ControllerNamespace,
		Name:      leaderelection.GenerateID(v1alpha1.Component+"-leader-election", f.OwnOptions().Watch.LabelSelector),
	}}
	t.Cleanup(func() {
		f.Expect(client.IgnoreNotFound(harness.Client.Delete(context.Background(), lease))).To(Succeed())
	})
	leader := func() string {
		f.WaitUntil("a leader", func(g Gomega) {
			g.Expect(harness.Client.Get(t.Context(), client.ObjectKeyFromObject(lease), lease)).To(Succeed())
		})
		return *lease.Spec.HolderIdentity
	}
	first := startControllerProcess(f, election...)
	firstID := leader()
	startControllerProcess(f, election...)

	before := migrateUntilFenced(f, func() {
		f.Expect(first.Signal(syscall.SIGSTOP)).To(Succeed())
		f.Expect(leader()).To(Equal(firstID))
		f.Expect(f.Claim("data").Status.Phase).To(Equal(corev1.ClaimLost))
	})
	f.Repaired()
	f.Expect(leader()).NotTo(Equal(firstID))

	f.Expect(first.Signal(syscall.SIGCONT)).To(Succeed())
	f.WaitUntil("the former leader to exit", func(g Gomega) { g.Expect(first.ended).To(BeClosed()) })
	expectMigratedOnce(f, before)
}
