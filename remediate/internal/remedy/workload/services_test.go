package workload_test

import (
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func front(selector string) string {
	return "---\n{apiVersion: v1, kind: Service, metadata: {name: front}, spec: {selector: {" + selector + "}, ports: [{port: 80}]}}\n"
}

var newWeb = remedytest.Workload("Deployment", "web", "new", "")

const preUpgradeJob = `{"hooks": [{"kind": "Job", "name": "migrate", "events": ["pre-upgrade"]}]}`

// rolledBack fails an upgrade, and gives the Service its old selector again, as Flux's rollback does.
func rolledBack(r *remedytest.Run, to string) {
	old := apitest.Get[corev1.Service](r.NS, "front").Spec.Selector
	r.Release.FailUpgrade(to)
	apitest.Change(r.NS, "front", func(s *corev1.Service) { s.Spec.Selector = old })
}

func expectFront(r *remedytest.Run, tier string) {
	r.Expect(apitest.Get[corev1.Service](r.NS, "front").Spec.Selector).To(Equal(map[string]string{"tier": tier}))
	r.Expect(r.NS.Pods()).To(HaveEach(HaveField("Labels", HaveKeyWithValue("tier", tier))))
}

func TestOwnServiceFollowsItsPods(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Deployment", "StatefulSet"} {
		t.Run(kind, func(t *testing.T) {
			remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
				r := remedytest.Installed(t, front("tier: old")+remedytest.Workload(kind, "web", "old", ""), method)
				rolledBack(r, front("tier: new")+remedytest.Workload(kind, "web", "new", ""))
				r.Release.Amend(preUpgradeJob)
				steps := r.Look().Steps
				r.Expect(r.Status.Blockers).To(ConsistOf(HaveField("Impact", ContainSubstring("get the chart's selector as soon as the pods are relabelled: front."))))
				next := slices.IndexFunc(steps, func(s v1alpha1.Step) bool { return remedytest.Is(s, "recreate") }) + 1
				r.Expect(steps[next].ID).To(HavePrefix("patch/Service/"), "nothing keeps the Service waiting")

				r.DoUpTo("unlock")
				expectFront(r, "new")
				r.Abort()
				expectFront(r, "old")
				r.Look()
				r.Finish()
				expectFront(r, "new")
			})
		})
	}
}

func TestServiceKeepsWhatOthersSelect(t *testing.T) {
	r := remedytest.Installed(t, front("tier: old")+remedytest.Web())
	r.ByHand(kube.Services, "front", `{"op": "add", "path": "/spec/selector/app", "value": "web"}`)
	rolledBack(r, front("tier: new")+newWeb)
	r.Look()
	r.DoUpTo("unlock")
	r.Expect(apitest.Get[corev1.Service](r.NS, "front").Spec.Selector).To(Equal(map[string]string{"app": "web", "tier": "new"}))
}

func TestServiceOfTwoWorkloadsIsPatchedOnce(t *testing.T) {
	chart := func(tier string) string {
		return front("tier: "+tier) + remedytest.Workload("Deployment", "web", tier, "") + remedytest.Workload("StatefulSet", "db", tier, "")
	}
	r := remedytest.Installed(t, chart("old"))
	rolledBack(r, chart("new"))
	r.Expect(slices.DeleteFunc(r.Look().Steps, func(s v1alpha1.Step) bool { return !remedytest.Is(s, "patch") })).To(HaveLen(1))
	r.Finish()
}

func TestServiceThatWouldStayWithoutPodsBlocks(t *testing.T) {
	t.Parallel()
	kept := strings.Replace(front("tier: old"), "name: front", "name: front, annotations: {helm.sh/resource-policy: keep}", 1)
	for name, c := range map[string]struct{ foreign, from, to string }{
		"not in the chart":        {front("tier: old"), "", newWeb},
		"label that Helm drops":   {front("tier: old"), "", strings.ReplaceAll(newWeb, "tier:", "layer:")},
		"old selector in chart":   {"", front("tier: old"), front("tier: old") + newWeb},
		"dropped, and kept":       {"", kept, newWeb},
		"label of a single pod":   {front("tier: old, role: leader"), "", newWeb},
		"wrong selector in chart": {"", front("tier: old"), front("tier: old, app: web") + newWeb},
	} {
		t.Run(name, func(t *testing.T) {
			r := remedytest.Installed(t, c.from+remedytest.Web())
			r.NS.Create(c.foreign)
			r.ByHand(kube.Pods, r.NS.Pods()[0].Name, `{"op": "add", "path": "/metadata/labels/role", "value": "leader"}`)
			r.Plan(c.to)
			r.ExpectBlocked("Service front would lose these pods for good")

			if c.foreign != "" {
				apitest.Change(r.NS, "front", func(s *corev1.Service) { s.Spec.Selector = map[string]string{"app": "web"} })
				r.Look()
				r.ExpectCure(v1alpha1.OrphanWorkload)
			}
		})
	}
}

func TestServiceThatKeepsItsPodsIsLeftAlone(t *testing.T) {
	r := remedytest.Installed(t, remedytest.Service("")+remedytest.Web())
	r.NS.Create(front("tier: other"))
	plan := r.Plan(remedytest.Service("") + newWeb)
	r.Expect(plan.Blockers).To(ConsistOf(HaveField("Impact", "Its pods are relabelled and keep running.")))
}

func TestServiceThatOnlyHelmCanMend(t *testing.T) {
	t.Parallel()
	for name, to := range map[string]string{
		"renamed":                strings.Replace(front("tier: new"), "front", "other", 1) + newWeb,
		"recreated":              strings.Replace(front("tier: new"), "ports:", remedytest.Headless+", ports:", 1) + newWeb,
		"label from the rollout": front("tier: new, extra: a") + strings.Replace(newWeb, "{labels: {", "{labels: {extra: a, ", 1),
	} {
		t.Run(name, func(t *testing.T) {
			r := remedytest.Installed(t, front("tier: old")+remedytest.Web())
			rolledBack(r, to)
			r.Expect(r.Look().Blockers).To(ContainElement(HaveField("Impact", ContainSubstring("lose their endpoints until Helm updates them: front."))))
			r.Expect(r.Status.Blocked()).To(BeFalse())

			r.Release.Amend(preUpgradeJob)
			r.Expect(r.Look().Blockers).To(ContainElement(HaveField("Advice", ContainSubstring("while the pre-upgrade hook migrate runs"))))
		})
	}
}
