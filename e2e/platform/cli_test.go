//go:build e2e

package platform

import (
	"encoding/json"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

func TestCLIFromPreviewToRepair(t *testing.T) {
	// It runs alone, since another test installs a policy for the whole cluster under which approvals are signed.
	f := fixture.New(t, harness.Helm3, harness.Options{})
	before, after := charts.Service("peers"), charts.Service("peers", charts.Headless)
	f.Install(harness.Templates(before))

	f.Kubectl("create", "role", "reader", "--verb=get,list", "--resource=helmreleases,secrets")
	f.Kubectl("create", "rolebinding", "reader", "--role=reader", "--user=reader")
	version := f.Service("peers").ResourceVersion
	f.Expect(f.CLI("", "plan", "app")).To(fixture.ExitsWith(0, "no failed install or upgrade"))
	f.Expect(f.CLI(before, "plan", "app", "--manifest=-", "-o=json")).To(fixture.ExitsWith(0, `"blockers": []`))
	f.Expect(f.CLI(charts.Edited(after, "port: 80", "port: 0"), "plan", "app", "--manifest=-")).To(fixture.ExitsWith(4, "spec.ports[0].port"))
	f.Expect(f.CLI("kind: [unclosed", "plan", "app", "--manifest=-")).To(fixture.ExitsWith(1, "document 1"))
	f.Expect(f.CLI(after, "plan", "app", "--manifest=-", "--as=reader")).To(fixture.ExitsWith(4, "/peers cannot be checked"), "what cannot be seen does not pass")
	preview := f.CLI("\ufeff"+strings.ReplaceAll(after, "\n", "\r\n"), "plan", "hr/app", "--manifest=-", "-o=json")
	f.Expect(preview).To(fixture.ExitsWith(3, `"verdict": "Repairable"`))
	f.Expect(f.Service("peers").ResourceVersion).To(Equal(version))
	f.Expect(f.Remediations()).To(BeEmpty())

	f.Publish(harness.Templates(after))
	waiting := f.Await(v1alpha1.PhaseAwaitingApproval)
	var previewed v1alpha1.Plan
	f.Expect(json.Unmarshal([]byte(preview.Out), &previewed)).To(Succeed())
	f.Expect(previewed.PlanID).To(Equal(waiting.Status.PlanID))
	f.Expect(f.CLI("", "plan", "app")).To(fixture.ExitsWith(0, "+ None", "recreate-service",
		"kubectl helm-remediator approve app --plan "+waiting.Status.PlanID+" --wait -n "+f.Namespace, v1alpha1.ApproveAnnotation+`: "`+waiting.Status.PlanID+`"`))
	f.Expect(f.CLI("", "status")).To(fixture.ExitsWith(0, "AwaitingApproval", "Needs approval for recreate-service"))
	f.Expect(f.CLI("y\n", "approve", "app")).To(fixture.ExitsWith(1, "no terminal"))

	f.Expect(f.CLI("", "abort", "app", "--wait", fixture.CLITimeout())).To(fixture.ExitsWith(0, "Aborted"))
	f.Expect(f.CLI("", "approve", "app", "--yes")).To(fixture.ExitsWith(1, "kubectl helm-remediator retry app --plan "+waiting.Status.PlanID))
	// Deleting the record permits another attempt too.
	harness.Kubectl(t, "delete", "remediation", waiting.Name, "-n", f.Namespace)
	waiting = f.Await(v1alpha1.PhaseAwaitingApproval, waiting)

	f.Annotate(v1alpha1.AbortedAnnotation, waiting.Status.PlanID)
	f.Expect(f.CLI("", "approve", "app", "--plan", "a00000000000", "--yes")).To(fixture.ExitsWith(1, "Its plan is "+waiting.Status.PlanID))
	f.Expect(f.CLI("", "approve", "app", "--plan", waiting.Status.PlanID, "--yes", "--wait", fixture.CLITimeout())).To(fixture.ExitsWith(0, "✔ Recreate Service", "✔ Succeeded"))
	f.Expect(f.Repaired().Status.Approval.Manager).To(Equal(policy.ApprovalManager))
	f.Expect(f.CLI("", "status", "app")).To(fixture.ExitsWith(0, "State:    Ready", "written by "+policy.ApprovalManager))
}

// No pod runs on the second cluster, so the backup claim and its record are made here. No controller sees the release.
func TestCLIListsRemoteBackups(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{Remote: true})
	f.Install(harness.Templates(charts.Service("peers")), harness.Label(fixture.ShardLabel, "none"))
	f.Apply(charts.Edited(harness.Claim("data-backup-a1", "none", charts.RWO, "3Gi"), "{name: data-backup-a1}",
		"{name: data-backup-a1, labels: {"+v1alpha1.RoleLabel+": backup, "+v1alpha1.PlanLabel+": a1}, annotations: {"+v1alpha1.ClaimAnnotation+": data}}"))
	rem := &v1alpha1.Remediation{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "app-a1", Labels: map[string]string{v1alpha1.ReleaseLabel: f.Name, fixture.ShardLabel: "none"}},
		Spec:       v1alpha1.RemediationSpec{Release: f.Name},
	}
	f.Expect(harness.Client.Create(t.Context(), rem)).To(Succeed())
	rem.Status = v1alpha1.RemediationStatus{
		Phase: v1alpha1.PhaseSucceeded, Plan: v1alpha1.Plan{PlanID: "a1"}, ReleaseRecovered: true,
		Backups: []v1alpha1.Backup{{Namespace: f.Target, Name: "data-backup-a1", Claim: "data", CreatedAt: metav1.Now()}},
	}
	f.Expect(harness.Client.Status().Update(t.Context(), rem)).To(Succeed())
	f.Expect(f.CLI("", "status").Out).To(MatchRegexp(`/app-kubeconfig +\S+ +data-backup-a1 +data +\S+/app +3Gi +\w+ +Pending`))

	f.Update(harness.Suspend(true))
	f.Expect(harness.Client.Update(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: f.KubeconfigSecret()},
		Data:       map[string][]byte{"value": harness.SilentKubeconfig(t)},
	})).To(Succeed())
	f.Expect(f.CLI("", "status", "app")).To(And(
		fixture.ExitsWith(0, "no answer in 5s"), HaveField("Out", MatchRegexp(`/app-kubeconfig +\S+ +data-backup-a1 .* Unknown`))))
}
