//go:build e2e

package platform

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// site is an installation of our chart in the namespace of a test's release, for that namespace's shard.
type site struct{ *fixture.Fixture }

func newSite(t *testing.T, values string) site {
	s := site{fixture.UnderOneHelm(t, harness.Options{})}
	s.install(values)
	return s
}

func (s site) install(values string) {
	s.T.Cleanup(func() { s.helm("uninstall", "ours", "--ignore-not-found") })
	s.configure(values)
}

func (s site) helm(args ...string) {
	s.T.Helper()
	out, err := exec.Command("helm4", append(args, "-n", s.Namespace)...).CombinedOutput()
	s.Expect(err).NotTo(HaveOccurred(), string(out))
}

// configure returns once the old controller has gone. In the values, SHARD stands for the namespace.
func (s site) configure(values string) {
	s.T.Helper()
	if !strings.Contains(values, "shards:") {
		values += "\nextraArgs: [--watch-label-selector=" + fixture.ShardLabel + "=SHARD]"
	}
	file := filepath.Join(s.T.TempDir(), "values.yaml")
	s.Expect(os.WriteFile(file, []byte(strings.ReplaceAll(values, "SHARD", s.Namespace)), 0o600)).To(Succeed())
	s.helm("upgrade", "--install", "ours", filepath.Join(harness.ProjectDir, "config", "chart"), "--values", file,
		"--set", "crds.enabled=false,image.tag=dev,fullnameOverride="+s.Namespace)
	harness.Kubectl(s.T, "-n", s.Namespace, "rollout", "status", "deployment/"+s.Namespace, "--timeout="+harness.Timeout.String())
}

// asController runs kubectl with the installation's account.
func (s site) asController(args ...string) error {
	_, err := harness.TryKubectl(append([]string{"-n", s.Namespace, "--as=system:serviceaccount:" + s.Namespace + ":" + s.Namespace}, args...)...)
	return err
}

func (s site) awaitMessage(part string) {
	s.T.Helper()
	s.WaitUntil("the plan to say "+part, func(g Gomega) {
		g.Expect(s.Remediations()).To(ContainElement(HaveField("Status.Message", ContainSubstring(part))))
	})
}

func TestSiteGoesFromDiagnosisToRepair(t *testing.T) {
	fixture.NeedsPolicies(t)
	s := newSite(t, "diagnoseOnly: true")
	chart := func(mode string, service ...string) harness.Chart {
		return harness.Templates(harness.Writer("web", "data"), harness.Claim("data", provisioner.Shared, mode, "1Gi"), charts.Service("peers", service...))
	}
	s.Install(chart(charts.RWO), s.OwnShard(), fixture.Allow("migrate-pvc, recreate-service"))
	before, changes := s.Baseline(), s.Changes()
	s.Publish(chart(charts.RWX, charts.Headless))
	s.awaitMessage("--diagnose-only")
	s.Expect(s.Await(v1alpha1.PhaseAwaitingApproval).Status).To(And(HaveField("Blockers", HaveLen(2)), HaveField("Unchecked", BeEmpty())))
	s.Expect(s.CLI("", "approve", s.Get().Name, "--yes")).To(fixture.ExitsWith(1, "--diagnose-only"))
	s.Expect(s.asController("patch", "deployment/web", `--patch={"spec":{"replicas":0}}`)).To(MatchError(ContainSubstring("only diagnoses")))
	s.Kubectl("create", "rolebinding", "left-over", "--clusterrole=edit", "--serviceaccount="+s.Namespace+":"+s.Namespace)
	s.WaitUntil("the policy to hold for a subresource", func(g Gomega) {
		g.Expect(s.asController("scale", "deployment/web", "--replicas=1")).To(MatchError(ContainSubstring("only diagnoses")))
	})
	s.Kubectl("delete", "rolebinding", "left-over")
	s.Expect(s.asController("delete", "pvc/data", "--dry-run=server")).To(MatchError(ContainSubstring("cannot delete")))

	s.configure("permittedRemedies: [recreate-service]")
	s.Expect(s.Await(v1alpha1.PhaseBlocked).Status.Message).To(fixture.Containing("migrate-pvc", "--permitted-remedies"))

	s.configure("paused: true")
	s.awaitMessage("--paused")
	s.Expect(changes()).To(BeEmpty())

	s.configure("")
	s.Repaired()
	before.Intact()
}

func TestSiteWithHouseRules(t *testing.T) {
	s := newSite(t, "watchAllNamespaces: false\nmover: {allowRoot: false}")
	s.Expect(s.asController("get", "secrets", "-n", "kube-system")).To(MatchError(ContainSubstring("forbidden")))
	s.Expect(s.asController("get", "helmchart", "absent", "-n", "kube-system")).To(MatchError(ContainSubstring("NotFound")), "a chart may be elsewhere")
	s.Apply("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: " + s.Namespace + "}, value: 7}")
	t.Cleanup(func() { harness.Kubectl(t, "delete", "priorityclass", s.Namespace) })
	s.ForbidCreates("pods", "'"+v1alpha1.RoleLabel+"' in object.metadata.labels && (!('team' in object.metadata.labels) || object.spec.priority != 7 || "+
		"object.spec.securityContext.runAsUser == 0)")

	writer := strings.Replace(harness.Writer("web", "data"), "automountServiceAccountToken", "priorityClassName: "+s.Namespace+"\n      automountServiceAccountToken", 1)
	before := s.StartOwnMigrationOf(writer, provisioner.Shared, "1Gi", nil)
	s.Expect(s.Await(v1alpha1.PhaseBlocked).Status.Message).To(ContainSubstring(fixture.Forbidden))

	s.configure("watchAllNamespaces: false\nmover: {allowRoot: false, labels: {team: storage}}")
	s.Repaired()
	before.Intact()
}

func TestSiteDiagnosesAsTheTenant(t *testing.T) {
	fixture.NeedsPolicies(t)
	s := newSite(t, "diagnoseOnly: true\nlockdown: {enabled: true}")
	s.Kubectl("create", "rolebinding", "tenant", "--clusterrole=admin", "--serviceaccount="+s.Namespace+":default")
	s.Install(harness.Templates(charts.Service("peers")), s.OwnShard(), fixture.Allow("recreate-service"))
	changes := s.Changes()
	s.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	s.awaitMessage("--diagnose-only")
	s.Expect(s.Await(v1alpha1.PhaseAwaitingApproval).Status).To(And(HaveField("Remedies", "recreate-service"), HaveField("Unchecked", BeEmpty())))
	s.Expect(s.asController("get", "service/peers")).To(MatchError(ContainSubstring("forbidden")))
	s.Expect(changes()).To(BeEmpty())
}

func TestSiteRepairsInATargetNamespace(t *testing.T) {
	s := site{fixture.UnderOneHelm(t, harness.Options{SeparateTarget: true})}
	s.install("watchAllNamespaces: false\ntargetNamespaces: [" + s.Target + "]")
	s.Install(harness.Templates(charts.Service("peers")), s.OwnShard(), fixture.Allow("recreate-service"))
	s.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	s.Expect(s.Repaired().Status).To(And(HaveField("Blockers", ConsistOf(HaveField("Namespace", s.Target))), HaveField("Warnings", BeEmpty())))
}

func TestSiteWithTwoShards(t *testing.T) {
	s := newSite(t, "watchAllNamespaces: false\nshards: [SHARD]")
	s.Install(harness.Templates(charts.Service("peers")), s.OwnShard(), fixture.Allow("recreate-service"))
	s.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	s.Repaired()

	var selectors []string
	for _, pod := range s.Pods(map[string]string{"app.kubernetes.io/part-of": "helm-remediator"}) {
		get := func(path string) (string, error) {
			return harness.TryKubectl("get", "--raw", "/api/v1/namespaces/"+s.Namespace+"/pods/"+pod.Name+":8080/proxy"+path)
		}
		s.Expect(pod.Status.Phase).To(Equal(corev1.PodRunning))
		metrics, err := get("/metrics")
		s.Expect(err).NotTo(HaveOccurred())
		_, info, _ := strings.Cut(metrics, `helm_remediator_info{selector="`)
		selector, _, _ := strings.Cut(info, `"`)
		selectors = append(selectors, selector)
		s.Expect(get("/debug/pprof/")).Error().To(MatchError(ContainSubstring("NotFound")))
	}
	s.Expect(selectors).To(ConsistOf("!"+fixture.ShardLabel, fixture.ShardLabel+"="+s.Namespace))
	s.Expect(strings.Fields(s.Kubectl("get", "leases", "-o=jsonpath={.items[*].spec.holderIdentity}"))).To(HaveLen(2))
}

// The policy holds for the whole cluster, in which the other tests act as its administrator.
func TestSiteLimitsWhoApproves(t *testing.T) {
	fixture.NeedsPolicies(t)
	s := newSite(t, "approvers: {enabled: true}")
	s.Kubectl("create", "rolebinding", "on-call", "--clusterrole="+s.Namespace+"-on-call", "--user=night")
	s.Kubectl("create", "role", "edit", "--verb=get,update,patch,delete", "--resource=helmreleases,remediations")
	s.Kubectl("create", "rolebinding", "edit", "--role=edit", "--user=developer")
	s.Install(harness.Templates(charts.Service("peers")), s.OwnShard())
	s.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	id, name := s.Await(v1alpha1.PhaseAwaitingApproval).Status.PlanID, s.Get().Name

	approval := v1alpha1.ApproveAnnotation + "=" + id
	for _, c := range []struct {
		user, refusal string
		command       []string
	}{
		{"developer", "need the verb approve", []string{"annotate", approval}},
		{"developer", "need the verb approve", []string{"annotate", v1alpha1.AllowAnnotation + "=recreate-service"}},
		{"night", "must be signed", []string{"annotate", approval}},
		{"night", "your own user name", []string{"annotate", approval, v1alpha1.ApprovedByAnnotation + "=" + id + " day"}},
		{"night", "must be signed", []string{"annotate", approval, v1alpha1.ApproveByHandAnnotation + "=a1", v1alpha1.ApprovedByAnnotation + "=a1 night"}},
		{"night", "your own user name", []string{"annotate", v1alpha1.ApproveByHandAnnotation + "=" + id + " day", v1alpha1.ApprovedByAnnotation + "=" + id + " day night"}},
		{"night", "you may only approve", []string{"annotate", v1alpha1.AllowAnnotation + "=recreate-service"}},
		{"night", "you may only approve", []string{"patch", "--type=merge", `--patch={"spec":{"values":{"image":"other"}}}`}},
	} {
		args := append([]string{"-n", s.Namespace, "--as", c.user, c.command[0], "helmrelease", name}, c.command[1:]...)
		s.Expect(harness.TryKubectl(args...)).Error().To(MatchError(ContainSubstring(c.refusal)), "%v", c)
	}

	annotate := func(user string, annotations ...string) (string, error) {
		return harness.TryKubectl(append([]string{"-n", s.Namespace, "--as", user, "annotate", "helmrelease", name}, annotations...)...)
	}
	s.Expect(annotate("night", v1alpha1.ApproveAnnotation+"=a1", v1alpha1.ApprovedByAnnotation+"=a1 night")).Error().NotTo(HaveOccurred())
	s.Expect(annotate("night", v1alpha1.ApproveAnnotation+"-")).Error().NotTo(HaveOccurred())
	s.WaitUntil("the signature to follow its approval", func(g Gomega) { g.Expect(s.Get().Annotations).NotTo(HaveKey(v1alpha1.ApprovedByAnnotation)) })

	s.Expect(s.CLI("", "status", name, "--as=night")).To(And(fixture.ExitsWith(0, id), HaveField("Err", BeEmpty())))
	s.Expect(s.CLI("", "abort", name, "--as=night", "--wait", fixture.CLITimeout())).To(fixture.ExitsWith(0))
	first := s.Await(v1alpha1.PhaseAborted)
	aborted := "remediation/" + first.Name
	s.Expect(harness.TryKubectl("-n", s.Namespace, "--as=developer", "delete", aborted)).Error().To(MatchError(ContainSubstring("permits another attempt")))
	s.Expect(harness.TryKubectl("-n", s.Namespace, "--as=developer", "label", aborted, v1alpha1.ReleaseLabel+"-")).Error().To(MatchError(ContainSubstring("labels and owners")))
	s.Expect(s.asController("delete", aborted, "--dry-run=server")).To(Succeed())

	s.Expect(annotate("developer", v1alpha1.RetryAnnotation+"="+id)).Error().To(MatchError(ContainSubstring("need the verb approve")))
	s.Expect(s.CLI("", "retry", name, "--yes", "--as=night", "--wait", fixture.CLITimeout())).To(fixture.ExitsWith(0, "Approved plan"))
	done := s.Repaired(first)
	s.Expect(done.Status.Approval.User).To(Equal("night"))
	s.Expect(harness.TryKubectl("-n", s.Namespace, "--as=developer", "delete", "remediation", done.Name)).Error().To(MatchError(ContainSubstring("verb approve")))
	s.Expect(s.Story()).To(ContainElement(ContainSubstring("signed by user night")))
}
