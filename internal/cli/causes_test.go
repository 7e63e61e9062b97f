package cli

import (
	"encoding/json"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// tooLarge is a release that has given up, with an error that needs no look at its objects.
func tooLarge() *helmv2.HelmRelease {
	hr := failingRelease()
	hr.Status.Conditions[0].Message = `create: failed to create: Secret "sh.helm.release.v1.shop.v2" is invalid: data: Too long`
	hr.Status.Conditions = append(hr.Status.Conditions,
		metav1.Condition{Type: "Stalled", Status: metav1.ConditionTrue, Reason: "MissingRollbackTarget", Message: "missing target release"},
		metav1.Condition{Type: "Remediated", Status: metav1.ConditionFalse, Reason: "RollbackFailed", Message: "rollback timed out"})
	return hr
}

func dependent(name, on string) *helmv2.HelmRelease {
	hr := &helmv2.HelmRelease{ObjectMeta: metav1.ObjectMeta{Namespace: "flux", Name: name}}
	hr.Spec.DependsOn = []helmv2.DependencyReference{{Name: on}}
	hr.Status.Conditions = []metav1.Condition{{Type: "Ready", Status: metav1.ConditionFalse, Reason: helmv2.DependencyNotReadyReason}}
	return hr
}

func TestCauseIsOnTheFirstScreen(t *testing.T) {
	w := newWorld(t, tooLarge())
	const check, retry = "helm-remediator check shop -n flux --context 'site one'", "flux reconcile helmrelease shop --reset --force -n flux --context 'site one'"
	for _, command := range []string{"status", "plan"} {
		lines := strings.Split(w.run(command, "shop", "--context", "site one").Out, "\n")
		w.Expect(strings.Join(lines[:12], "\n")).To(containing("MissingRollbackTarget", "RollbackFailed", "over 1 MiB", check, retry), command)
	}
	w.Expect(w.run("status").Out).To(ContainSubstring("with no plan: Helm's record of the new revision is over 1 MiB"))

	var status struct{ Releases []map[string]any }
	var plan map[string]any
	w.Expect(json.Unmarshal([]byte(w.run("status", "-o", "json").Out), &status)).To(Succeed())
	w.Expect(json.Unmarshal([]byte(w.run("plan", "shop", "-o", "json").Out), &plan)).To(Succeed())
	w.Expect(status.Releases[0]["conditions"]).To(ContainElement(HaveKeyWithValue("reason", "MissingRollbackTarget")))
	w.Expect([]any{status.Releases[0], plan}).To(HaveEach(And(HaveKeyWithValue("risks", BeEmpty()), HaveKeyWithValue("retry", HaveLen(1)), HaveKeyWithValue("causes", HaveExactElements(
		And(HaveKeyWithValue("reason", "RecordTooLarge"), HaveKeyWithValue("commands", ConsistOf("helm-remediator check shop -n flux"))),
		HaveKeyWithValue("reason", "RollbackFailed"),
	)))))
}

func TestDependentLeadsToTheRoot(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseAwaitingApproval), dependent("api", "shop"), dependent("web", "api"))
	w.Expect(w.run("status", "web")).To(exits(0, "Waits on: HelmRelease flux/api\n", "waits for HelmRelease flux/shop", "helm-remediator approve shop --plan a1 --wait -n flux"))

	w = newWorld(t, tooLarge(), dependent("web", "shop"))
	w.Expect(w.run("status", "web")).To(exits(0, "Waits on: HelmRelease flux/shop\n", "over 1 MiB", "flux reconcile helmrelease shop --reset"))
}

func TestPlanDoesNotSendToItself(t *testing.T) {
	hr := failingRelease()
	hr.Status.Conditions[0].Message = headlessError
	w := newWorld(t, hr)
	w.Expect(w.run("status", "shop")).To(exits(0, "spec.clusterIPs[0] of Service apps/web", "helm-remediator plan shop -n flux"))
	w.plan = &v1alpha1.Plan{}
	w.Expect(w.run("plan", "shop").Out).To(And(ContainSubstring("No remedy applies"), Not(ContainSubstring("helm-remediator plan"))))
}
