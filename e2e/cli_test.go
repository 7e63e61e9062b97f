//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// cliResult is how a run of the command line ended.
type cliResult struct {
	Code     int
	Out, Err string
}

// cli runs the built program as a kubectl plugin, in the HelmRelease's namespace.
func (f *fixture) cli(stdin string, args ...string) cliResult {
	f.t.Helper()
	dir := f.t.TempDir()
	f.Expect(os.Symlink(filepath.Join(harness.ProjectDir, "bin", "helm-remediator"), filepath.Join(dir, "kubectl-helm_remediator"))).To(Succeed())
	var out, errOut strings.Builder
	cmd := exec.CommandContext(f.t.Context(), "kubectl", append(append([]string{"helm-remediator"}, args...), "-n", f.Namespace)...)
	cmd.Env = append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &out, &errOut
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		f.Expect(err).NotTo(HaveOccurred())
	}
	f.t.Logf("$ kubectl helm-remediator %s\n%s%s", strings.Join(args, " "), &out, &errOut)
	f.Expect(out.String() + errOut.String()).NotTo(ContainSubstring("\x1b"))
	return cliResult{cmd.ProcessState.ExitCode(), out.String(), errOut.String()}
}

func exitsWith(code int, parts ...string) OmegaMatcher {
	return And(HaveField("Code", code), WithTransform(func(r cliResult) string { return r.Out + r.Err }, containing(parts...)))
}

func cliTimeout() string { return "--timeout=" + harness.Timeout.String() }

func TestCLIFromPreviewToRepair(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	before, after := serviceYAML("peers"), serviceYAML("peers", headless)
	f.Install(harness.Templates(before))

	f.Kubectl("create", "role", "reader", "--verb=get,list", "--resource=helmreleases,secrets")
	f.Kubectl("create", "rolebinding", "reader", "--role=reader", "--user=reader")
	version := f.service("peers").ResourceVersion
	f.Expect(f.cli("", "plan", "app")).To(exitsWith(0, "no failed install or upgrade"))
	f.Expect(f.cli(before, "plan", "app", "--manifest=-", "-o=json")).To(exitsWith(0, `"blockers": []`))
	f.Expect(f.cli(edited(after, "port: 80", "port: 0"), "plan", "app", "--manifest=-")).To(exitsWith(4, "spec.ports[0].port"))
	f.Expect(f.cli("kind: [unclosed", "plan", "app", "--manifest=-")).To(exitsWith(1, "document 1"))
	f.Expect(f.cli(after, "plan", "app", "--manifest=-", "--as=reader")).To(exitsWith(4, "/peers cannot be checked"), "what cannot be seen does not pass")
	preview := f.cli("\ufeff"+strings.ReplaceAll(after, "\n", "\r\n"), "plan", "hr/app", "--manifest=-", "-o=json")
	f.Expect(preview).To(exitsWith(3, `"verdict": "Repairable"`))
	f.Expect(f.service("peers").ResourceVersion).To(Equal(version))
	f.Expect(f.remediations()).To(BeEmpty())

	f.Publish(harness.Templates(after))
	waiting := f.await(v1alpha1.PhaseAwaitingApproval)
	var previewed v1alpha1.Plan
	f.Expect(json.Unmarshal([]byte(preview.Out), &previewed)).To(Succeed())
	f.Expect(previewed.PlanID).To(Equal(waiting.Status.PlanID))
	f.Expect(f.cli("", "plan", "app")).To(exitsWith(0, "+ None", "recreate-service",
		"kubectl helm-remediator approve app --wait -n "+f.Namespace, v1alpha1.ApproveAnnotation+`: "`+waiting.Status.PlanID+`"`))
	f.Expect(f.cli("", "status")).To(exitsWith(0, "AwaitingApproval", "Needs recreate-service"))
	f.Expect(f.cli("y\n", "approve", "app")).To(exitsWith(1, "no terminal"))

	f.Expect(f.cli("", "abort", "app", "--wait", cliTimeout())).To(exitsWith(0, "Aborted"))
	f.Expect(f.cli("", "approve", "app", "--yes")).To(exitsWith(1, "kubectl delete remediation "+waiting.Name))
	harness.Kubectl(t, "delete", "remediation", waiting.Name, "-n", f.Namespace)
	f.await(v1alpha1.PhaseAwaitingApproval, waiting)

	f.Annotate(v1alpha1.AbortedAnnotation, waiting.Status.PlanID)
	f.Expect(f.cli("", "approve", waiting.Name, "--yes", "--wait", cliTimeout())).To(exitsWith(0, "✔ Recreate Service", "✔ Succeeded"))
	f.Expect(f.repaired().Status.Approval.Manager).To(Equal(controller.ApprovalManager))
	f.Expect(f.cli("", "status", "app")).To(exitsWith(0, "State:    Ready", "written by "+controller.ApprovalManager))
}

// No pod runs on the second cluster, so the backup claim and its record are made here. No controller sees the release.
func TestCLIListsRemoteBackups(t *testing.T) {
	f := underOneHelm(t, harness.Options{Remote: true})
	f.Install(harness.Templates(serviceYAML("peers")), harness.Label(shardLabel, "none"))
	f.Apply(edited(harness.Claim("data-backup-a1", "none", rwo, "3Gi"), "{name: data-backup-a1}",
		"{name: data-backup-a1, labels: {"+v1alpha1.RoleLabel+": backup, "+v1alpha1.PlanLabel+": a1}, annotations: {"+v1alpha1.ClaimAnnotation+": data}}"))
	rem := &v1alpha1.Remediation{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "app-a1", Labels: map[string]string{v1alpha1.ReleaseLabel: f.Name}},
		Spec:       v1alpha1.RemediationSpec{Release: f.Name},
	}
	f.Expect(harness.Client.Create(t.Context(), rem)).To(Succeed())
	rem.Status = v1alpha1.RemediationStatus{
		Phase: v1alpha1.PhaseSucceeded, Plan: v1alpha1.Plan{PlanID: "a1"}, ReleaseRecovered: true,
		Backups: []v1alpha1.Backup{{Namespace: f.Target, Name: "data-backup-a1", Claim: "data", CreatedAt: metav1.Now()}},
	}
	f.Expect(harness.Client.Status().Update(t.Context(), rem)).To(Succeed())
	f.Expect(f.cli("", "status").Out).To(MatchRegexp(`data-backup-a1 +data +app +3Gi +\w+ +Pending, remote`))

	f.Update(harness.Suspend(true))
	f.Expect(harness.Client.Update(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: f.KubeconfigSecret()},
		Data:       map[string][]byte{"value": harness.SilentKubeconfig(t)},
	})).To(Succeed())
	f.Expect(f.cli("", "status", "app")).To(exitsWith(0, "Unknown, remote", "no answer in 5s"))
}
