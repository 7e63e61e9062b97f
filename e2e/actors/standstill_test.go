//go:build e2e

package actors

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/transport"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// hangFinalCopy returns once the claim is fenced and the final mover stands still. The mover's own limit is far off.
func hangFinalCopy(f *fixture.Fixture, wrappers ...transport.WrapperFunc) (*outage, *fixture.Baseline) {
	f.T.Helper()
	down := controllerDownAt(f, "Start the final copy", wrappers...)
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
	staging := f.ClaimDir("data-staging-" + down.await().Status.PlanID)
	// The mover hangs on reading this.
	mark := filepath.Join(staging, ".helm-remediator-mover", "id")
	f.Expect(errors.Join(os.Remove(mark), syscall.Mkfifo(mark, 0o600))).To(Succeed())
	down.restart(func(o *controller.Options) { o.Mover.StallTimeout = time.Hour })
	f.AwaitStep("Copy and verify the changes")
	f.WaitUntil("the final mover to run", func(g Gomega) {
		g.Expect(f.Pods(map[string]string{v1alpha1.RoleLabel: v1alpha1.RoleMover})).To(ConsistOf(HaveField("Status.Phase", corev1.PodRunning)))
	})
	f.Expect(f.Claim("data").Status.Phase).To(Equal(corev1.ClaimLost))
	return down, before
}

// expectGivenUpInTime shortens the step limit, and waits until the application has its claim and its size back.
func expectGivenUpInTime(f *fixture.Fixture, down *outage) {
	f.T.Helper()
	// The limit leaves room for several attempts to read the mover's progress.
	down.restart(func(o *controller.Options) { o.Limits.Step = 6 * time.Second })
	f.WaitUntil("the application to be started on its old volume", func(g Gomega) {
		g.Expect(f.Claim("data").Status.Phase).To(Equal(corev1.ClaimBound))
		g.Expect(f.Deployment("web").Spec.Replicas).To(HaveValue(BeEquivalentTo(1)))
	})
}

func isLookAtMover(r *http.Request) bool {
	return strings.HasSuffix(r.URL.Path, "/log") || strings.HasSuffix(r.URL.Path, "/attach")
}

// The mover that stands by cannot be asked, and then the Job's log cannot be read.
func TestMoverCannotBeReached(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	down, before := hangFinalCopy(f, func(next http.RoundTripper) http.RoundTripper {
		return fixture.TransportFunc(func(r *http.Request) (*http.Response, error) {
			if isLookAtMover(r) {
				return nil, errors.New("no tunnel to the node")
			}
			return next.RoundTrip(r)
		})
	})
	expectGivenUpInTime(f, down)
	f.ExpectFailedSafely(before, "Copy and verify the changes", "no progress in")
}

// This test is not parallel, since all tests share the kubelet.
func TestKubeletStopsAnswering(t *testing.T) {
	f := fixture.New(t, harness.Helm3, harness.Options{})
	down, before := hangFinalCopy(f)
	thaw := f.FreezeKubelet()
	expectGivenUpInTime(f, down)
	thaw()
	f.ExpectFailedSafely(before, "Copy and verify the changes", "no progress in")
}

func TestStillCopyWritesNoStatus(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	var writes, looks atomic.Int32
	_, before := hangFinalCopy(f, func(next http.RoundTripper) http.RoundTripper {
		return fixture.TransportFunc(func(r *http.Request) (*http.Response, error) {
			if isLookAtMover(r) {
				looks.Add(1)
			} else if r.Method != http.MethodGet && strings.Contains(r.URL.Path, "/remediations/") {
				writes.Add(1)
				looks.Store(0)
			}
			return next.RoundTrip(r)
		})
	})
	// The first looks may still bring news.
	f.WaitUntil("five looks at the mover with no write between them", func(g Gomega) {
		g.Expect(looks.Load()).To(BeNumerically(">=", 5), "after %d writes", writes.Load())
	})
	abortPlan(f)
	f.Await(v1alpha1.PhaseAborted)
	before.Intact()
}
