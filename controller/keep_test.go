package controller

import (
	"encoding/json"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// These names are part of the stored format.
const (
	holdsAnnotation = "helm-remediator.dev/holds"
	planKey         = "plan"
	recordKey       = "record"
)

// record opens the current plan's record, outside any pass.
func (r *rig) record() *record.Record {
	return r.reconciler.stagesFor(&pass.Pass{Client: r.ns.Client}, &memory{}).records.Open(r.plan())
}

func (r *rig) readSecret(key string, into any) {
	r.t.Helper()
	data, err := release.Gunzip(r.secrets()[key].Data["content.json.gz"])
	r.Expect(err).NotTo(HaveOccurred())
	r.Expect(json.Unmarshal(data, into)).To(Succeed())
}

// secrets returns the plan's Secrets by what they hold.
func (r *rig) secrets() map[string]corev1.Secret {
	var list corev1.SecretList
	r.list(&list, client.HasLabels{v1alpha1.PlanLabel})
	held := map[string]corev1.Secret{}
	for _, secret := range list.Items {
		held[secret.Annotations[holdsAnnotation]] = secret
	}
	return held
}

func eachDeletion(t *testing.T, play func(*testing.T, metav1.DeletionPropagation)) {
	t.Parallel()
	for _, how := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
		t.Run(string(how), func(t *testing.T) { play(t, how) })
	}
}

func (r *rig) deletePlan(how metav1.DeletionPropagation) {
	rem := r.plan()
	r.Expect(r.ns.Client.Delete(r.t.Context(), rem, client.PropagationPolicy(how))).To(Succeed())
	r.ns.Eventually("the Remediation to go", func(g Gomega) {
		r.reconcile()
		g.Expect(r.plan().UID).NotTo(Equal(rem.UID))
	})
}

func TestStuckPlanLeavesWhatRecoveryNeeds(t *testing.T) {
	eachDeletion(t, func(t *testing.T, how metav1.DeletionPropagation) {
		r := migrating(t)
		r.runToStuck()
		stuck, size := r.record(), "Size of Deployment "+r.ns.Name+"/web"
		r.deletePlan(how)

		r.Expect(r.secrets()).To(And(HaveKey(planKey), HaveKey(recordKey), HaveKey(size), HaveEach(And(
			HaveField("OwnerReferences", BeEmpty()), HaveField("Finalizers", BeEmpty()), HaveField("DeletionTimestamp", BeNil())))))
		r.Expect(stuck.Snapshot(t.Context(), size)).To(ConsistOf(HaveField("Object", HaveKeyWithValue("spec", HaveKeyWithValue("replicas", int64(1))))))
		var status v1alpha1.RemediationStatus
		r.readSecret(recordKey, &status)
		r.Expect(status).To(withStep("stop", v1alpha1.StepUndoing))
		r.Expect(r.release.Get().Spec.Suspend).To(BeTrue(), "the hold stays")
		r.Expect(r.replicas()).To(BeZero())
	})
}

func TestCleanPlanTakesItsSecretsAlong(t *testing.T) {
	eachDeletion(t, func(t *testing.T, how metav1.DeletionPropagation) {
		r := failedService(t, allowAll)
		r.start()
		r.until(inStage(v1alpha1.StageVerifying))
		r.Expect(r.secrets()).To(And(HaveLen(2), HaveEach(HaveField("OwnerReferences", BeEmpty()))))
		r.succeed()
		r.deletePlan(how)
		r.ns.Eventually("the Secrets to go", func(g Gomega) { g.Expect(r.secrets()).To(BeEmpty()) })
	})
}

func TestDeletingARunningPlanPutsThingsBack(t *testing.T) {
	eachDeletion(t, func(t *testing.T, how metav1.DeletionPropagation) {
		r := migrating(t)
		r.runToCopy("data", "final")
		r.deletePlan(how)
		r.Expect(r.replicas()).To(Equal(1))
		r.Expect(r.release.Get()).To(And(HaveField("Spec.Suspend", false), HaveField("Annotations", HaveKey(v1alpha1.AbortedAnnotation))))
		r.ns.Eventually("the Secrets to go", func(g Gomega) { g.Expect(r.secrets()).To(BeEmpty()) })
	})
}

func TestPlanThatIsDeletedAndThenStuckCanBeGivenUp(t *testing.T) {
	r := migrating(t)
	graceEnds, _ := r.runToShutdown()
	rem := r.plan()
	r.Expect(r.ns.Client.Delete(t.Context(), rem)).To(Succeed())
	r.until(withStep("stop", v1alpha1.StepUndoing))
	r.clock.SetTime(graceEnds.Add(remedytest.StepLimit))
	r.expectStuck(v1alpha1.StuckPodNotStopping)

	apitest.Change(r.ns, rem.Name, func(rem *v1alpha1.Remediation) { rem.Spec.Abort = !rem.Spec.Abort })
	r.ns.Eventually("the Remediation to go", func(g Gomega) {
		r.reconcile()
		g.Expect(r.plan().UID).NotTo(Equal(rem.UID))
	})
	r.Expect(r.secrets()).To(HaveKey(recordKey))
}
