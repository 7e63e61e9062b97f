package remediate_test

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// merge is what a commit makes of a release, and who checks it.
type merge struct {
	remediate.Proposal
	hr     *helmv2.HelmRelease
	config *rest.Config
}

func parsed(r *remedytest.Run, manifest string) []*kube.Object {
	objects, err := release.Parse(manifest, r.NS.Name)
	r.Expect(err).NotTo(HaveOccurred())
	return objects
}

// foresee previews a manifest, which may hold hooks.
func foresee(t *testing.T, r *remedytest.Run, manifest string, edits ...func(*merge)) *remediate.Plan {
	t.Helper()
	m := &merge{hr: r.Release.Get(), config: rest.CopyConfig(r.NS.Config)}
	m.Objects = parsed(r, manifest)
	m.Hooks = slices.DeleteFunc(slices.Clone(m.Objects), func(obj *kube.Object) bool { return !release.IsHook(obj) })
	m.Objects = slices.DeleteFunc(m.Objects, release.IsHook)
	for _, edit := range edits {
		edit(m)
	}
	inspector, err := inspect.NewInspector(m.config, access.Settings{Mover: remedytest.Mover})
	r.Expect(err).NotTo(HaveOccurred())
	site, err := inspector.Site(t.Context(), m.hr)
	r.Expect(err).NotTo(HaveOccurred())
	plan, err := site.Foresee(t.Context(), m.Proposal, "")
	r.Expect(err).NotTo(HaveOccurred())
	return plan
}

func beClear() OmegaMatcher {
	return WithTransform(func(p *remediate.Plan) []string {
		all := slices.Concat(p.Summary.Problems, p.Summary.Deletions, p.Summary.Outages, p.Unchecked)
		for _, b := range p.Summary.Blockers {
			all = append(all, b.String())
		}
		return all
	}, BeEmpty())
}

// say matches a plan that has one entry in a list, with all of the words.
func say(list string, words ...string) OmegaMatcher {
	var all []OmegaMatcher
	for _, part := range words {
		all = append(all, ContainSubstring(part))
	}
	return HaveField(list, ConsistOf(And(all...)))
}

const problems, deletions, outages, unchecked = "Summary.Problems", "Summary.Deletions", "Summary.Outages", "Unchecked"

func hook(manifest, events, policy string) string {
	annotations := "helm.sh/hook: '" + events + "'"
	if policy != "" {
		annotations += ", helm.sh/hook-delete-policy: '" + policy + "'"
	}
	return strings.Replace(manifest, "metadata: {", "metadata: {annotations: {"+annotations+"}, ", 1)
}

func withKeep(manifest string) string {
	return strings.Replace(manifest, "metadata: {", "metadata: {annotations: {helm.sh/resource-policy: keep}, ", 1)
}

func configMap(metadata, rest string) string {
	return "---\n{apiVersion: v1, kind: ConfigMap, metadata: {" + metadata + "}, " + rest + "}\n"
}

var (
	peers, disk = remedytest.Service(""), remedytest.Claim("data", corev1.ReadWriteOnce, "")
	wholeCommit = func(m *merge) {
		m.HasDependencies, m.Brings = true, func(kind schema.GroupKind) bool { return kind.Group == "brought.example.com" }
		m.BringsNamespace = func(name string) bool { return name == "brought" }
	}
)

func TestHooksThatWouldBeRefused(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		r := remedytest.Installed(t, peers, method)
		invalid := strings.Replace(remedytest.Job(""), "Never", "Always", 1)
		for _, events := range []string{"pre-upgrade", "pre-install, Post-Upgrade"} {
			r.Expect(foresee(t, r, peers+hook(invalid, events, ""))).To(say(problems, "Job", "restartPolicy"))
		}
		for _, events := range []string{"pre-install", "test", "pre-delete", "pre-upgrade,crd-install"} {
			r.Expect(foresee(t, r, peers+hook(invalid, events, ""))).To(beClear(), events)
		}
		r.Expect(foresee(t, r, peers+hook(invalid, "pre-upgrade", ""), func(m *merge) { m.hr.Spec.Upgrade = &helmv2.Upgrade{DisableHooks: true} })).To(beClear())
		tests := func(filters ...helmv2.Filter) func(*merge) {
			return func(m *merge) { m.hr.Spec.Test = &helmv2.Test{Enable: true, Filters: &filters} }
		}
		r.Expect(foresee(t, r, peers+hook(invalid, "test-success", ""), tests())).To(say(problems, "restartPolicy"))
		r.Expect(foresee(t, r, peers+hook(invalid, "test", ""), tests(helmv2.Filter{Name: "other"}))).To(beClear())

		namespace, inside := "---\n{apiVersion: v1, kind: Namespace, metadata: {name: made}}\n", configMap("name: c, namespace: made", "")
		r.Expect(foresee(t, r, peers+namespace+hook(inside, "post-upgrade", ""))).To(beClear())
		r.Expect(foresee(t, r, peers+namespace+hook(inside, "pre-upgrade", ""))).To(say(problems, "namespace made does not exist"))
	})
}

func TestOldHookGetsTheControllersPlan(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		r := remedytest.Installed(t, peers, method)
		old, changed := remedytest.Job(""), remedytest.Job("hostname: other")
		r.NS.Create(hook(old, "pre-upgrade", "hook-failed"))
		r.NS.Eventually("the Job to end", func(g Gomega) { g.Expect(apitest.Get[batchv1.Job](r.NS, "setup").Status.CompletionTime).NotTo(BeNil()) })
		r.Expect(foresee(t, r, peers+hook(changed, "pre-upgrade", ""))).To(beClear())
		if serverSide := r.Release.Get().Spec.Upgrade != nil; serverSide {
			r.Expect(foresee(t, r, peers+hook(old, "pre-upgrade", "hook-failed"))).To(beClear())
		} else {
			r.Expect(foresee(t, r, peers+hook(old, "pre-upgrade", "hook-failed")).Summary.Remedies).To(BeEquivalentTo(v1alpha1.DeleteHook))
			r.Expect(foresee(t, r, peers+hook(configMap("name: c", ""), "pre-upgrade,post-upgrade", "hook-failed"))).To(say(problems, "twice"))
			r.Expect(foresee(t, r, headless+hook(configMap("name: c", ""), "pre-upgrade", "hook-failed")).Summary.Warnings).
				To(ContainElement(ContainSubstring("in the way of any retry")))
		}

		late := foresee(t, r, headless+hook(changed, "post-upgrade", "hook-failed"))
		r.Expect(late.Summary.Warnings).To(ContainElement(ContainSubstring("second plan, with delete-hook")))
		r.Expect(late.Summary.PlanID).To(Equal(foresee(t, r, headless).Summary.PlanID))

		changed = hook(changed, "pre-upgrade", "hook-failed")
		early := foresee(t, r, headless+changed)
		r.Expect(early.Summary.Remedies).To(Equal("recreate-service,delete-hook"))
		r.Release.FailUpgrade(headless)
		r.Release.FailAtHook(`warning: Hook pre-upgrade app/templates/job.yaml failed: jobs.batch "setup" already exists`,
			apitest.Hook{Manifest: changed, Policy: "hook-failed", FailedAt: time.Now()})
		r.Expect(r.Look().PlanID).To(Equal(early.Summary.PlanID))
	})
}

func TestDataThatAHookWouldDelete(t *testing.T) {
	r := remedytest.Installed(t, peers+withKeep(disk), apitest.ServerSide)
	claim := "PersistentVolumeClaim " + r.NS.Name + "/data"
	r.Expect(foresee(t, r, peers+hook(disk, "pre-install", ""))).To(beClear())
	for _, policy := range []string{"", "hook-succeeded"} {
		r.Expect(foresee(t, r, peers+hook(disk, "pre-upgrade", policy))).To(say(deletions, claim, "hook's delete policy"))
	}
	r.Expect(foresee(t, r, peers+disk+hook(disk, "post-upgrade", ""))).To(say(deletions, claim))
	r.Expect(foresee(t, r, peers+disk+hook(remedytest.Claim("scratch", corev1.ReadWriteOnce, ""), "pre-upgrade", ""))).To(beClear())
}

func TestOutageIsForetold(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		selecting := func(tier string) string {
			return remedytest.Workload("Deployment", "web", tier, "") + strings.Replace(peers, "app: web", "app: web, tier: "+tier, 1)
		}
		r := remedytest.Installed(t, selecting("old"), method)
		r.Expect(foresee(t, r, remedytest.Workload("Deployment", "web", "new", "")+peers).Outage).To(Equal(remediate.NoOutage))
		for want, upgrades := range map[remediate.Outage][]helmv2.Upgrade{
			remediate.UntilRemediated: {{Remediation: &helmv2.UpgradeRemediation{Retries: 3}}, {Remediation: &helmv2.UpgradeRemediation{Retries: -1}}},
			remediate.UntilRepaired: {
				{Remediation: &helmv2.UpgradeRemediation{Retries: 3, RemediateLastFailure: new(false)}},
				{Remediation: &helmv2.UpgradeRemediation{Retries: 3}, Strategy: &helmv2.UpgradeStrategy{Name: string(helmv2.ActionStrategyRetryOnFailure)}},
			},
		} {
			for i := range upgrades {
				r.Expect(foresee(t, r, selecting("new"), func(m *merge) { m.hr.Spec.Upgrade = &upgrades[i] }).Outage).To(Equal(want))
			}
		}
		before := foresee(t, r, selecting("new"))
		r.Expect(before).To(And(HaveField("Outage", remediate.UntilRepaired), say(outages, r.NS.Name+"/peers would have no endpoints", "until the repair")))
		after := r.Plan(selecting("new"))
		r.Expect(after.Outages).To(HaveLen(1))
		r.Expect(after.PlanID).To(Equal(before.Summary.PlanID))
		r.Expect(after.Blockers).To(Equal(before.Summary.Blockers))
	})
}

func TestClaimThatNothingWillMount(t *testing.T) {
	mounting := func(manifest string) string {
		return strings.Replace(manifest, "image: main", "image: main, volumeMounts: [{name: data, mountPath: /data}]", 1)
	}
	emptied := func(manifest string) string {
		return strings.Replace(manifest, "persistentVolumeClaim: {claimName: data}", "emptyDir: {}", 1)
	}
	templates := remedytest.Templates(apitest.Standard, "1Gi", "data")
	set, web := mounting(remedytest.Workload("StatefulSet", "db", "old", "", "data")), mounting(remedytest.Web("data"))
	cron := mounting("---\n{apiVersion: batch/v1, kind: CronJob, metadata: {name: c}, spec: {schedule: '0 0 1 1 *', suspend: true, jobTemplate: {spec: {template: {spec: " +
		"{restartPolicy: Never, containers: [{name: main, image: main}], volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}}}}}\n")
	for name, c := range map[string]struct{ byHand, from, to string }{
		"kept, and now a template":  {"", withKeep(disk) + web, mounting(remedytest.Workload("StatefulSet", "web", "old", templates))},
		"hidden by a template":      {"", withKeep(disk) + web, mounting(remedytest.Workload("StatefulSet", "web", "old", templates, "data"))},
		"by hand, and now emptyDir": {disk, set, emptied(set)},
		"a CronJob's":               {disk, cron, emptied(cron)},
	} {
		t.Run(name, func(t *testing.T) {
			r := remedytest.New(t)
			r.NS.Create(c.byHand)
			r.Install(c.from)
			r.Expect(foresee(t, r, c.from)).To(beClear())
			r.Expect(foresee(t, r, c.to)).To(say(deletions, "would start empty", "PersistentVolumeClaim "+r.NS.Name+"/data"))
		})
	}
}

func TestRecordThatHelmCannotStore(t *testing.T) {
	r := remedytest.Installed(t, peers)
	random := rand.NewChaCha8([32]byte{})
	noise := func(size int) []byte {
		data := make([]byte, size)
		_, _ = random.Read(data)
		return data
	}
	var large string
	for i := range 4 {
		large += configMap(fmt.Sprint("name: big-", i), "data: {text: "+base64.StdEncoding.EncodeToString(noise(150_000))+"}")
	}
	r.Expect(foresee(t, r, peers+large)).To(beClear())
	r.Expect(foresee(t, r, peers+large, func(m *merge) { m.Record.Files = map[string][]byte{"dump.bin": noise(300_000)} })).
		To(say(problems, "1 MiB", "goes to the chart's file dump.bin (39", "ConfigMap "+r.NS.Name+"/big-3 (19"))
}

// gadgets returns a definition whose objects have a size of at most limit.
func gadgets(group string, limit int) string {
	return fmt.Sprintf("---\n{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gadgets.%s.example.com}, spec: {group: %[1]s.example.com, "+
		"scope: Namespaced, names: {plural: gadgets, kind: Gadget}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, "+
		"properties: {spec: {type: object, required: [mode], properties: {mode: {type: string, default: a}, size: {type: integer, maximum: %d}}}}}}}]}}\n", group, limit)
}

func gadget(group, spec string) string {
	return "---\n{apiVersion: " + group + ".example.com/v1, kind: Gadget, metadata: {name: g}, spec: {" + spec + "}}\n"
}

func TestDefinitionThatChangesOrGoes(t *testing.T) {
	r := remedytest.New(t)
	group := r.NS.Name
	r.NS.Create(gadgets(group, 5))
	r.NS.Eventually("the kind", func(g Gomega) {
		g.Expect(kube.RefTo(parsed(r, gadget(group, ""))[0]).List(t.Context(), r.NS.Client)).To(BeEmpty())
	})
	r.Install(peers+gadget(group, "size: 3"), apitest.ServerSide)
	folder := func(limit int) func(*merge) {
		return func(m *merge) {
			m.Definitions = parsed(r, gadgets(group, limit))
			m.Definitions[0].SetNamespace("")
		}
	}
	r.Expect(foresee(t, r, peers+gadget(group, "size: 4"), folder(9))).To(beClear())
	r.Expect(foresee(t, r, peers+gadget(group, "size: 7"), folder(5))).To(say(problems, "spec.size"))
	r.Expect(foresee(t, r, peers+gadget(group, "size: 7"), folder(9))).To(say(unchecked, "today's definition refuses it"))
	r.Expect(foresee(t, r, peers+gadget(group, "size: 4"), folder(2))).To(say(unchecked, "spec.size does not fit"))

	r.Expect(r.NS.Client.Delete(t.Context(), parsed(r, gadgets(group, 5))[0])).To(Succeed())
	r.NS.Eventually("the kind to be missed", func(g Gomega) {
		g.Expect(foresee(t, r, peers)).To(say(problems, "deployed revision has Gadget."+group, "no longer serves"))
	})
	r.Expect(foresee(t, r, peers, folder(5))).To(beClear())
}

func TestWhatTheCommitBrings(t *testing.T) {
	r := remedytest.Installed(t, peers, apitest.ServerSide)
	r.Expect(foresee(t, r, peers+gadget("brought", "")+configMap("name: c, namespace: brought", ""), wholeCommit)).To(beClear())
	for says, manifest := range map[string]string{
		"install its definition":          gadget("absent", ""),
		"among the chart's templates":     gadgets("brought", 5) + gadget("brought", ""),
		"namespace absent does not exist": configMap("name: c, namespace: absent", ""),
		"metadata.name":                   configMap("name: Wrong, namespace: brought", ""),
		"no remedy cures":                 configMap("name: c", "date: {}"),
	} {
		r.Expect(foresee(t, r, peers+manifest, wholeCommit)).To(say(problems, says))
	}
	folder := func(m *merge) { m.Definitions = parsed(r, gadgets("new", 5)) }
	r.Expect(foresee(t, r, peers+gadget("new", "size: 5, mode: null"), folder)).To(beClear())
	r.Expect(foresee(t, r, peers+gadget("new", "size: 6, sise: 1"), folder)).To(say(problems, "spec.sise, spec.size"))

	elsewhere := func(create bool) func(*merge) {
		return func(m *merge) {
			m.hr.Spec.TargetNamespace, m.hr.Spec.Install = "target", &helmv2.Install{CreateNamespace: create}
			m.InstallsServerSide = new(true)
		}
	}
	inTarget := configMap("name: c, namespace: target", "")
	r.Expect(foresee(t, r, inTarget, wholeCommit, elsewhere(true))).To(beClear())
	r.Expect(foresee(t, r, inTarget, wholeCommit, elsewhere(false))).To(say(problems, "namespace target does not exist"))
}

func TestInstallAfterAnUninstallIsChecked(t *testing.T) {
	r := remedytest.Installed(t, peers+withKeep(disk))
	renamed := func(m *merge) {
		m.Uninstalls, m.InstallsServerSide = new(flux.Release(m.hr)), new(true)
		m.hr.Spec.ReleaseName = "other"
	}
	r.Expect(foresee(t, r, remedytest.Service(remedytest.Headless)+disk, renamed)).To(beClear())
	r.Expect(foresee(t, r, remedytest.Service("type: Wrong")+disk, renamed)).To(say(problems, "spec.type"))
	r.Expect(foresee(t, r, peers+remedytest.Claim("data", corev1.ReadWriteMany, ""), renamed).Summary.Blockers).To(ConsistOf(HaveField("Name", "data")))
}

func TestWhatCannotBeTriedIsNotClear(t *testing.T) {
	account := func(metadata, rest string) string {
		return "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {" + metadata + "}, " + rest + "}\n"
	}
	r := remedytest.Installed(t, account("name: a", ""))
	r.NS.Create(fmt.Sprintf(`{apiVersion: %[1]s, kind: Role, metadata: {name: r}, rules: [{apiGroups: [""], resources: [secrets], verbs: [get, list]}]}
---
{apiVersion: %[1]s, kind: RoleBinding, metadata: {name: r}, roleRef: {kind: Role, name: r}, subjects: [{kind: User, name: reader}]}`, rbacv1.SchemeGroupVersion))
	reader := func(m *merge) { m.config.Impersonate.UserName = "reader" }
	r.NS.Eventually("the role to hold", func(g Gomega) {
		config := rest.CopyConfig(r.NS.Config)
		config.Impersonate.UserName = "reader"
		inspector, err := inspect.NewInspector(config, access.Settings{})
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(release.Deployed(t.Context(), inspector.Client, flux.Release(r.Release.Get()))).To(HaveLen(1))
	})
	r.Expect(foresee(t, r, account("name: a, labels: {version: b}", ""), reader)).To(And(beClear(), HaveField("Summary.Unchecked", HaveLen(1))))
	r.Expect(foresee(t, r, account("name: a", "secrets: 1"), reader)).To(say(unchecked, "ServiceAccount", "may not check it"))

	apitest.Change(r.NS, r.NS.Name, func(ns *corev1.Namespace) { ns.Labels["pod-security.kubernetes.io/enforce"] = "baseline" })
	pod := func(spec string) string {
		return "---\n{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: c}], " + spec + "}}\n"
	}
	r.Expect(foresee(t, r, account("name: b", "")+pod("serviceAccountName: b"))).To(beClear())
	r.NS.Eventually("the level to hold", func(g Gomega) {
		g.Expect(foresee(t, r, pod("serviceAccountName: a, hostNetwork: true"))).To(say(unchecked, "refused by admission"))
	})
}
