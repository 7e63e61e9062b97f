package controller

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestErrorThatHoldsAPlanUpIsInItsStatus(t *testing.T) {
	r := failedService(t, allowAll)
	refuse := func(request string) {
		r.server.set(on(request, failing(http.StatusForbidden)))
		r.clock.Step(record.ErrorRefresh)
		r.failToReconcile()
		r.Expect(r.plan().Status).To(And(saying("a bad moment"), HaveField("Error", ContainSubstring("a bad moment"))), request)
		r.server.takeWrites()
		r.clock.Step(record.ErrorRefresh)
		r.failToReconcile()
		r.Expect(r.server.takeWrites()).NotTo(ContainElement(HaveSuffix("/status")), "the same error is written once")
		r.server.set(nil)
	}
	refuse("^PATCH .*/helmreleases/")
	r.Expect(r.events()).To(ContainElement(And(HaveField("Type", corev1.EventTypeWarning), saying("a bad moment"))))
	r.start()
	r.Expect(r.plan().Status).To(And(Not(saying("a bad moment")), HaveField("Error", BeEmpty())))
	refuse("^PATCH .*/helmreleases/")
	r.Expect(r.plan().Status).To(inStage(v1alpha1.StageRetrying))
	r.Expect(r.succeed().Error).To(BeEmpty())
}

// inRemoteStop has stopped the application of a release whose kubeconfig leads back to the same cluster, and has lost that kubeconfig.
func inRemoteStop(t *testing.T) (r *rig, bringBack func()) {
	r = newRig(t)
	config := r.ns.Config
	text, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{"c": {Server: config.Host, TLSServerName: config.ServerName, CertificateAuthorityData: config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"c": {Token: config.BearerToken}},
		Contexts:  map[string]*clientcmdapi.Context{"c": {Cluster: "c", AuthInfo: "c"}}, CurrentContext: "c",
	})
	r.Expect(err).NotTo(HaveOccurred())
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.ns.Name, Name: "kubeconfig"}, Data: map[string][]byte{"value": text}}
	bringBack = func() { r.Expect(r.ns.Client.Create(t.Context(), secret.DeepCopy())).To(Succeed()) }
	bringBack()
	r = r.fail(exclusiveClaim, sharedClaim, allowAll, func(hr *helmv2.HelmRelease) {
		hr.Spec.KubeConfig = &meta.KubeConfigReference{SecretRef: &meta.SecretKeyReference{Name: secret.Name}}
	})
	r.ns.Eventually("a plan", func(g Gomega) { g.Expect(r.reconcile().Run).NotTo(BeNil()) })
	r.start()
	r.runToCopy("data", "final")
	r.Expect(r.ns.Client.Delete(t.Context(), secret)).To(Succeed())
	r.expectStuck(v1alpha1.StuckClusterUnreachable)
	r.Expect(r.replicas()).To(BeZero())
	return r, bringBack
}

func TestAbortOutlastsAMissingKubeconfig(t *testing.T) {
	r, bringBack := inRemoteStop(t)
	rem := r.plan()
	r.clock.Step(15 * time.Second)
	r.Expect(r.ns.Client.Delete(t.Context(), rem)).To(Succeed())
	r.expectStuck(v1alpha1.StuckClusterUnreachable)
	r.clock.Step(2 * remedytest.StepLimit)
	r.expectStuck(v1alpha1.StuckClusterUnreachable)

	bringBack()
	r.ns.Eventually("the Remediation to go", func(g Gomega) {
		r.reconcile()
		g.Expect(r.plan().UID).NotTo(Equal(rem.UID))
	})
	r.Expect(r.replicas()).To(Equal(1))
	r.Expect(r.release.Get().Spec.Suspend).To(BeFalse())
}

func TestPlanWhoseClusterStaysAwayCanBeGivenUp(t *testing.T) {
	r, _ := inRemoteStop(t)
	r.clock.Step(2 * remedytest.StepLimit)
	r.deletePlan(metav1.DeletePropagationBackground)
	r.Expect(r.secrets()).To(HaveKey(recordKey))
}

// madeWay has deleted the Service "old" for its successor, and has asked Flux to retry.
func madeWay(t *testing.T, nodePort int) (r *rig, before *corev1.Service) {
	service := func(name string) string {
		return fmt.Sprintf("---\n{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {type: NodePort, ports: [{port: 80, nodePort: %d}]}}\n", name, nodePort)
	}
	r = newRig(t).fail(service("old"), service("new"), apitest.Annotation(v1alpha1.AllowAnnotation, "make-way"))
	before = apitest.Get[corev1.Service](r.ns, "old")
	r.start()
	r.until(inStage(v1alpha1.StageVerifying))
	r.Expect(kube.Services.In(r.ns.Name).List(t.Context(), r.ns.Client)).To(BeEmpty())
	return r, before
}

func TestWhatHasMadeWayReturnsIfTheRetryFails(t *testing.T) {
	r, before := madeWay(t, 30002)
	r.release.FailAtHook("job failed: BackoffLimitExceeded")
	r.Expect(r.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseFailed), saying("BackoffLimitExceeded"), withStep("make-way", v1alpha1.StepUndone)))
	r.Expect(apitest.Get[corev1.Service](r.ns, "old").Spec).To(Equal(before.Spec))
}

func TestWhatHasMadeWayReturnsIfFluxDoesNotRetry(t *testing.T) {
	r, before := madeWay(t, 30003)
	r.release.Update(func(hr *helmv2.HelmRelease) { hr.Spec.Suspend = true })
	r.Expect(r.reconcile()).To(inStage(v1alpha1.StageVerifying))
	r.clock.Step(remedytest.StepLimit)
	r.release.ObserveSuspension()
	r.Expect(r.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseFailed), saying("Flux has not retried")))
	r.Expect(apitest.Get[corev1.Service](r.ns, "old").Spec).To(Equal(before.Spec))
}
