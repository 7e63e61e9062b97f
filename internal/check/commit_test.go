package check_test

import (
	"fmt"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

const (
	erased   = "PersistentVolumeClaim NS/data would be deleted"
	settings = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {key: value}}\n"
)

func with(manifest, key, value string) string {
	return strings.Replace(manifest, "metadata: {", "metadata: {annotations: {"+key+": '"+value+"'}, ", 1)
}

func TestRemovedRelease(t *testing.T) {
	apps := kustomization("apps", "")
	r := installed(t, exclusive+remedytest.Web("data")).inGit(files{"root/all.yaml": apps, "apps/app.yaml": app, "apps/more.yaml": settings})
	r.Expect(r.check(files{"README.md": "words"})).To(exits(0, "2 Kustomizations: 2 unchanged. 1 release: 1 unchanged."))
	r.Expect(r.check(files{"apps/app.yaml": "", "apps/moved.yaml": app})).To(exits(0, "1 release: 1 unchanged."))
	r.Expect(r.check(files{"apps/app.yaml": ""})).To(exits(4, erased, "helm.sh/resource-policy: keep", "accept-deletion of Kustomization NS/apps"))
	r.Expect(r.check(files{"root/all.yaml": settings})).To(exits(4, erased, "accept-deletion of Kustomization NS/root"))
	renamed := strings.Replace(helmRelease("interval: 1h, releaseName: app"), "{name: app}", "{name: other}", 1)
	r.Expect(r.check(files{"apps/app.yaml": renamed}, "--chart", "other="+r.chart(exclusive))).To(exits(4, erased))
	r.Expect(r.check(files{"apps/copy.yaml": renamed}, "--chart", "other="+r.chart(exclusive+remedytest.Web("data")))).To(exits(4, "names the same Helm release", "2 releases: 2 blocked"))
	r.Expect(r.document(files{"apps/more.yaml": ""}).Kustomizations[0].Pruned).To(ConsistOf("ConfigMap NS/settings"))

	for entry, code := range map[string]int{"PersistentVolumeClaim/NS/data": 0, "data": 4} {
		r.Expect(r.check(files{"root/all.yaml": with(apps, v1alpha1.AcceptDeletionAnnotation, entry), "apps/app.yaml": ""})).To(exits(code, erased))
	}
	r.Expect(r.check(files{"root/all.yaml": kustomization("apps", "prune: false"), "apps/app.yaml": ""})).To(exits(4, erased, "before its own new spec"))

	r.release.Update(func(hr *helmv2.HelmRelease) { hr.Spec.Suspend = true })
	r.Expect(r.check(files{"apps/app.yaml": ""})).To(exits(0, "leave the release installed"))
	r.release.Update(apitest.Annotation(v1alpha1.HoldAnnotation, "app-1"), apitest.Annotation("kustomize.toolkit.fluxcd.io/ssa", "Ignore"))
	r.Expect(r.check(files{"apps/app.yaml": ""})).To(exits(4, erased))
}

func TestWhatIsNotPruned(t *testing.T) {
	claim := func(name string) string { return remedytest.Claim(name, corev1.ReadWriteOnce, "") }
	all := map[string]string{
		"off": kustomization("unpruned", "prune: false"), "orphan": kustomization("orphan", "deletionPolicy: Orphan"), "marked": kustomization("marked", ""),
		"delete": kustomization("delete", "prune: false, deletionPolicy: Delete"), "suspended": kustomization("suspended", "suspend: true"),
	}
	first := files{"unpruned/a.yaml": claim("a"), "orphan/a.yaml": claim("b"), "delete/a.yaml": claim("data"), "suspended/a.yaml": claim("c"),
		"marked/a.yaml": with(claim("d"), "kustomize.toolkit.fluxcd.io/prune", "disabled")}
	for name, text := range all {
		first["root/"+name+".yaml"] = text
	}
	r := newSite(t).inGit(first)
	r.Expect(r.check(files{"unpruned/a.yaml": "", "marked/a.yaml": "", "delete/a.yaml": ""})).To(exits(0, "3 clear", "would not delete them: PersistentVolumeClaim NS/d."))
	r.Expect(r.check(files{"root/off.yaml": "", "root/orphan.yaml": "", "root/marked.yaml": "", "root/suspended.yaml": ""})).To(exits(0, "4 removed"))
	r.Expect(r.check(files{"root/delete.yaml": ""})).To(exits(4, erased))
	r.Expect(r.check(files{"orphan/a.yaml": ""})).To(exits(4, "NS/b would be deleted", "prune: disabled"))
	r.Expect(r.check(files{"suspended/a.yaml": ""})).To(exits(4, "NS/c would be deleted", "as if it were resumed"))
	// Flux goes by the live object, and helm.sh/resource-policy means nothing to it.
	apitest.Change(r.Namespace, "b", func(c *corev1.PersistentVolumeClaim) {
		c.Annotations = map[string]string{"helm.sh/resource-policy": "keep"}
	})
	r.Expect(r.check(files{"orphan/a.yaml": ""})).To(exits(4))
	apitest.Change(r.Namespace, "b", func(c *corev1.PersistentVolumeClaim) { c.Labels["kustomize.toolkit.fluxcd.io/name"] = "other" })
	r.Expect(r.check(files{"orphan/a.yaml": ""})).To(exits(4), "the Kustomization may take the claim back before the merge")
	apitest.Change(r.Namespace, "c", func(c *corev1.PersistentVolumeClaim) { c.Labels["kustomize.toolkit.fluxcd.io/name"] = "other" })
	r.Expect(r.check(files{"suspended/a.yaml": ""})).To(exits(0))
}

func TestMoveBetweenKustomizations(t *testing.T) {
	r := installed(t, exclusive).inGit(files{
		"root/all.yaml": kustomization("first", "") + kustomization("second", "dependsOn: [{name: first}]") + kustomization("other", ""),
		"second/a.yaml": app, "first/a.yaml": "", "other/a.yaml": "",
	})
	chart := "--chart=app=" + r.chart(exclusive)
	r.Expect(r.check(files{"second/a.yaml": "", "first/a.yaml": app}, chart)).To(exits(0))
	r.Expect(r.check(files{"second/a.yaml": "", "other/a.yaml": app}, chart)).To(exits(4, erased, "To move HelmRelease NS/app safely"))
	rest := kustomization("first", "") + kustomization("other", "")
	r.Expect(r.check(files{"root/all.yaml": rest + app}, chart)).To(exits(0), "the parent takes the release over before it prunes")
	r.Expect(r.check(files{"root/all.yaml": rest + kustomization("renamed", "path: second")}, chart)).To(exits(4, erased))
	r.Expect(r.check(files{"root/all.yaml": rest + kustomization("second", "dependsOn: [{name: first}, {name: other}]"), "second/a.yaml": "", "other/a.yaml": app}, chart)).To(
		exits(4, erased, "before its own new spec"))
	r.Expect(r.check(files{"other/a.yaml": app}, chart)).To(exits(0))
	r.Expect(r.check(files{"other/a.yaml": helmRelease("interval: 2h")}, chart)).To(exits(1, "is applied by both"))
	skipped := with(app, "kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent")
	r.Expect(r.check(files{"second/a.yaml": "", "first/a.yaml": skipped}, chart)).To(exits(4, erased), "Flux would not relabel the release")
}

func TestSettingsReachTheRelease(t *testing.T) {
	variables := func(ip string) string {
		return "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: variables}, data: {IP: '" + ip + "'}}\n"
	}
	apps := func(spec string) string {
		return kustomization("apps", "postBuild: {substituteFrom: [{kind: ConfigMap, name: variables}]}"+spec)
	}
	r := installed(t, service, apitest.Values(`{"ip":"auto"}`)).inGit(files{
		"root/a.yaml": kustomization("a-config", ""), "root/b.yaml": apps(""), "a-config/v.yaml": variables("auto"),
		"apps/app.yaml": helmRelease("interval: 1h0m0s, values: {ip: '${IP}'}"),
	})
	chart := "app=" + r.chart(remedytest.Service(`{{ if ne .Values.ip "auto" }}clusterIP: {{ .Values.ip }}{{ end }}`))
	patch := `, patches: [{target: {kind: HelmRelease}, patch: '[{"op": "add", "path": "/spec/values/ip", "value": "None"}]'}]`
	r.Expect(r.check(nil, "--chart", chart)).To(exits(0))
	r.Expect(r.check(files{"a-config/v.yaml": ""}, "--chart", chart)).To(exits(1, "Kustomization NS/apps: not checked", "variables"))
	r.Expect(r.check(files{"a-config/v.yaml": strings.Replace(variables("x"), "IP", "OTHER", 1)}, "--chart", chart)).To(exits(1, "IP", "Define the variable"))
	byVariable, byPatch := r.document(files{"a-config/v.yaml": variables("None")}, "--chart", chart), r.document(files{"root/b.yaml": apps(patch)}, "--chart", chart)

	given := r.site.check(helmRelease("values: {ip: '${IP}'}"), strings.TrimPrefix(chart, "app="))
	r.Expect(given).To(exits(1, "changes HelmRelease", "--checkout"))
	r.Expect(r.site.check(helmRelease("values: {ip: '$${IP}'}"), strings.TrimPrefix(chart, "app="))).To(exits(1, "--checkout"))
	r.Expect(r.site.check(helmRelease("values: {ip: None}"), strings.TrimPrefix(chart, "app="))).To(exits(3))
	patched := strings.ReplaceAll(apps(patch), "NS", r.Name)
	r.Expect(r.site.check(helmRelease("values: {ip: auto}")+patched, strings.TrimPrefix(chart, "app="))).To(exits(1, "changes HelmRelease", "--checkout"))

	r.release.FailUpgrade(headless)
	r.Expect(byVariable.Releases[0].PlanID).To(And(HaveLen(12), Equal(byPatch.Releases[0].PlanID)))
	r.Expect(r.run("", "plan", "app")).To(exits(0, "Plan "+byPatch.Releases[0].PlanID))
}

func TestValuesAndSpecMayArriveApart(t *testing.T) {
	values := func(text string) string {
		return "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: values}, data: {values.yaml: '" + text + "'}}\n"
	}
	reading := func(inline string) string {
		return helmRelease("interval: 1h0m0s, valuesFrom: [{kind: ConfigMap, name: values}], values: {" + inline + "}")
	}
	for dependsOn, want := range map[string]OmegaMatcher{"": exits(4, erased, "before its new values"), "dependsOn: [{name: config}]": exits(0)} {
		t.Run(dependsOn, func(t *testing.T) {
			r := installed(t, exclusive+service).inGit(files{
				"root/all.yaml": kustomization("config", "") + kustomization("apps", dependsOn), "config/v.yaml": values("{}"), "apps/app.yaml": reading("persist: true"),
			})
			chart := r.chart(service + "{{ if .Values.persist }}\n" + exclusive + "{{ end }}")
			r.Expect(r.check(files{"config/v.yaml": values("persist: true"), "apps/app.yaml": reading("")}, "--chart", "app="+chart)).To(want)
		})
	}
}

func TestObjectsOfAKustomization(t *testing.T) {
	set := func(template, spec string) string {
		return remedytest.Workload("StatefulSet", "db", "old", remedytest.Templates(apitest.Standard, "1Gi", template)+", "+spec)
	}
	const deleting = "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}, replicas: "
	r := newSite(t).inGit(files{"root/claim.yaml": exclusive, "root/service.yaml": service, "root/set.yaml": set("files", deleting+"2"), "root/web.yaml": remedytest.Web("data")})
	r.Settle()
	force := func(manifest string) string { return with(manifest, "kustomize.toolkit.fluxcd.io/force", "enabled") }
	widget := "---\n{apiVersion: NS.example.com/v1, kind: Widget, metadata: {name: w}}\n"
	for name, c := range map[string]struct {
		changed files
		want    OmegaMatcher
	}{
		"claim":           {files{"root/claim.yaml": shared}, exits(4, "PersistentVolumeClaim NS/data", "spec.accessModes", "Do not set force")},
		"forced claim":    {files{"root/claim.yaml": force(shared)}, exits(4, erased, "because of force")},
		"skipped claim":   {files{"root/claim.yaml": with(shared, "kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent")}, exits(0, "1 unchanged")},
		"service":         {files{"root/service.yaml": headless}, exits(4, "spec.clusterIP", "force: enabled")},
		"forced service":  {files{"root/service.yaml": force(headless)}, exits(0, "deleted and created again")},
		"forced typo":     {files{"root/service.yaml": force(remedytest.Service("type: Wrong"))}, exits(4, "spec.type")},
		"unknown field":   {files{"root/more.yaml": kustomization("more", "wrong: 1"), "more/a.yaml": ""}, exits(4, "correct it in Git")},
		"mutable field":   {files{"root/service.yaml": remedytest.Service("sessionAffinity: ClientIP")}, exits(0, "1 clear")},
		"scaled down":     {files{"root/set.yaml": set("files", deleting+"1")}, exits(4, "files-db-1")},
		"set removed":     {files{"root/set.yaml": ""}, exits(0, "NS/files-db-0 stays with its data")},
		"set renamed":     {files{"root/set.yaml": strings.ReplaceAll(set("files", "replicas: 2"), "db", "new")}, exits(4, "start empty", "NS/files-db-0")},
		"forced template": {files{"root/set.yaml": force(set("other", "replicas: 2"))}, exits(4, "start empty", "NS/files-db-0")},
		"no key":          {files{"root/more.yaml": kustomization("more", "decryption: {provider: sops, secretRef: {name: age}}"), "more/a.yaml": ""}, exits(4, "Secret NS/age")},
		"health check": {files{"root/service.yaml": kustomization("more", "healthChecks: [{apiVersion: v1, kind: Service, namespace: NS, name: peers}]"), "more/a.yaml": ""},
			exits(4, "healthChecks names Service NS/peers")},
		"claim unmounted": {files{"root/web.yaml": remedytest.Web()}, exits(4, "start empty", "NS/data")},
		"unknown kind":    {files{"root/w.yaml": widget}, exits(4, "does not serve")},
		"new kind":        {files{"root/w.yaml": widget + definition("NS", "v1")}, exits(0, "its definition comes with this commit")},
		"broken":          {files{"root/kustomization.yaml": "resources: [absent.yaml]"}, exits(1, "building ./root", "absent.yaml")},
	} {
		r.Expect(r.check(c.changed)).To(c.want, name)
	}
}

func TestNamespaces(t *testing.T) {
	free := func(name string) string {
		return strings.Replace(kustomization(name, ""), "targetNamespace: NS, ", "", 1)
	}
	namespace := func(name string) string {
		return "---\n{apiVersion: v1, kind: Namespace, metadata: {name: NS-" + name + "}}\n"
	}
	in := func(name, manifest string) string {
		return strings.Replace(manifest, "metadata: {", "metadata: {namespace: NS-"+name+", ", 1)
	}
	set := remedytest.Workload("StatefulSet", "db", "old", remedytest.Templates(apitest.Standard, "1Gi", "files"))
	r := newSite(t).inGit(files{
		"root/all.yaml": free("apps"), "apps/a.yaml": namespace("a") + namespace("b"),
		"apps/b.yaml": in("a", with(exclusive, "kustomize.toolkit.fluxcd.io/prune", "disabled")), "apps/c.yaml": in("b", settings), "apps/d.yaml": namespace("c") + in("c", set),
	})
	r.Expect(r.check(files{"apps/a.yaml": namespace("b"), "apps/b.yaml": ""})).To(exits(4, "PersistentVolumeClaim NS-a/data would be deleted with its namespace"))
	r.Expect(r.check(files{"apps/a.yaml": namespace("a"), "apps/c.yaml": ""})).To(exits(0, "Namespace NS-b"))
	r.Expect(r.check(files{"apps/a.yaml": namespace("a")})).To(exits(4, "ConfigMap NS-b/settings", "It needs the namespace NS-b"))
	apitest.Existing(t, r.Name+"-c").Settle()
	r.Expect(r.check(files{"apps/d.yaml": namespace("c") + in("b", set)})).To(exits(4, "start empty", "NS-c/files-db-0"))
	r.Expect(r.check(files{"apps/new.yaml": in("new", service)})).To(exits(4, "namespace that does not exist"))
	r.Expect(r.check(files{"apps/new.yaml": namespace("new") + in("new", service)})).To(exits(0))
	r.Expect(r.check(files{"apps/new.yaml": namespace("new") + in("new", remedytest.Service("type: Wrong"))})).To(exits(4, "spec.type"))
}

func TestUnitsThatAChartMakes(t *testing.T) {
	s := newSite(t)
	unit := func(spec string) string { return strings.ReplaceAll(kustomization("unit", spec), "NS", s.Name) }
	s.release = s.Install(unit(""))
	r := s.inGit(files{"root/app.yaml": app, "unit/claim.yaml": exclusive})
	r.apply(r.git.Clone(), "unit")
	check := func(template string) result { return r.check(nil, "--chart", "app="+r.chart(template)) }
	r.Expect(check(unit(""))).To(exits(0, "2 Kustomizations: 2 unchanged"))
	r.Expect(check(settings)).To(exits(4, erased, "HelmRelease NS/app would delete it"))
	r.Expect(check(unit(`patches: [{target: {name: data}, patch: '[{"op": "add", "path": "/spec/accessModes", "value": ["ReadWriteMany"]}]'}]`))).To(exits(4, "spec.accessModes"))
}

func TestRootThatAppliesItself(t *testing.T) {
	r := newSite(t).inGit(files{"root/self.yaml": kustomization("root", "")})
	r.Expect(r.check(files{"root/self.yaml": kustomization("root", "commonMetadata: {labels: {a: b}}"), "root/more.yaml": settings})).To(exits(0, "1 clear"))
}

func TestFailureThatUninstalls(t *testing.T) {
	s := installed(t, exclusive+service)
	const uninstall = "upgrade: {remediation: {retries: 1, strategy: uninstall}}"
	s.Expect(s.check(helmRelease(uninstall), s.chart(exclusive+headless))).To(exits(4, "would lose data", s.Name+"/data would be deleted. To prevent the uninstall"))
	s.Expect(s.check(helmRelease(uninstall), s.chart(exclusive+service))).To(exits(0))
}

func TestCycles(t *testing.T) {
	r := newSite(t).inGit(files{"root/all.yaml": kustomization("a", "") + kustomization("b", "dependsOn: [{name: a}]"), "a/a.yaml": "", "b/b.yaml": ""})
	b := kustomization("b", "dependsOn: [{name: a}]")
	r.Expect(r.check(files{"root/all.yaml": kustomization("a", "dependsOn: [{name: b}]") + b})).To(exits(1, "cycle", "NS/a waits for Kustomization NS/b"))
	r.Expect(r.check(files{"root/all.yaml": b})).To(exits(4, "depends on Kustomization NS/a, which will not exist"))
	endless := kustomization("'${NAME}x'", "path: a, postBuild: {substitute: {NAME: '${NAME}x'}}")
	r.Expect(r.check(files{"root/all.yaml": kustomization("a", "postBuild: {substitute: {NAME: a}}") + b, "a/a.yaml": endless})).To(exits(1, "cycle", "NS/ax makes"))
}

func TestEncryptedAndSecretValues(t *testing.T) {
	sealed := func(text string) string {
		return "{apiVersion: v1, kind: Secret, metadata: {name: values}, stringData: {values.yaml: 'ENC[AES256_GCM,data:" + text + "]'}, sops: {mac: m}}"
	}
	s := installed(t, service)
	s.Create("{apiVersion: v1, kind: Secret, metadata: {name: variables}, stringData: {WORD: hunter2x}}")
	reading := helmRelease("interval: 1h0m0s, valuesFrom: [{kind: Secret, name: values}]")
	r := s.inGit(files{
		"root/all.yaml":    kustomization("apps", "decryption: {provider: sops}, postBuild: {substituteFrom: [{kind: Secret, name: variables}]}"),
		"apps/secret.yaml": sealed("a"), "apps/app.yaml": reading,
	})
	r.Expect(r.check(nil)).To(exits(0, "2 unchanged", "1 release: 1 unchanged"))
	r.Expect(r.check(files{"apps/more.yaml": settings})).To(exits(0, "1 release: 1 unchanged"))
	r.Expect(r.check(files{"apps/secret.yaml": sealed("b")})).To(exits(1, "Secret NS/values is encrypted, and the commit may change it"))
	more := kustomization("apps", "decryption: {provider: sops}, postBuild: {substitute: {NEW: x}, substituteFrom: [{kind: Secret, name: variables}]}")
	r.Expect(r.check(files{"root/all.yaml": more})).To(exits(0, "1 release: 1 unchanged"))
	leak := strings.Replace(reading, "interval:", "values: {type: '${WORD}'}, interval:", 1)
	for _, answer := range []result{
		r.check(files{"apps/app.yaml": leak}, "--chart", "app="+r.chart(remedytest.Service("type: {{ .Values.type }} "))),
		r.check(files{"apps/more.yaml": strings.Replace(remedytest.Service("type: '${WORD}'"), "peers", "other", 1)}),
	} {
		r.Expect(answer).To(And(exits(4, "spec.type"), Not(exits(4, "hunter2x"))))
	}
	r.Expect(r.check(files{"apps/app.yaml": leak}, "--chart", "app="+r.chart(service), "--show-render")).To(And(exits(0, "type: (hidden)"), Not(exits(0, "hunter2x"))))
	r.Expect(r.site.check(helmRelease("values: {a: 'ENC[AES256_GCM,data:x]'}"), r.chart(service))).To(exits(1, "is encrypted"))
}

func TestSecretValueInAnotherUnitsConfigMap(t *testing.T) {
	s := installed(t, service)
	s.Create("{apiVersion: v1, kind: Secret, metadata: {name: variables}, stringData: {WORD: hunter2x}}")
	r := s.inGit(files{
		"root/all.yaml": kustomization("config", "postBuild: {substituteFrom: [{kind: Secret, name: variables}]}"), "root/app.yaml": app,
		"config/a.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {values.yaml: 'type: ${WORD}'}}",
	})
	reading := files{"root/app.yaml": helmRelease("interval: 1h, valuesFrom: [{kind: ConfigMap, name: plain}]")}
	answer := r.check(reading, "--chart", "app="+r.chart(remedytest.Service("type: {{ .Values.type }} ")))
	r.Expect(answer).To(And(exits(4, "spec.type"), Not(exits(4, "hunter2x"))))
}

func TestCustomResources(t *testing.T) {
	s := installed(t, service)
	widgets := definition(s.Name, "v1")
	tenants := strings.NewReplacer("widgets", "tenants", "Widget", "Tenant", "Namespaced", "Cluster").Replace(widgets)
	s.Create(widgets + tenants)
	object := func(kind, name, label string) string {
		return "---\n{apiVersion: NS.example.com/v1, kind: " + kind + ", metadata: {name: " + name + ", labels: {a: " + label + "}}}\n"
	}
	s.Namespace.Eventually("the kinds to be served", func(g Gomega) {
		for _, kind := range []string{"Widget", "Tenant"} {
			g.Expect(s.Client.RESTMapper().RESTMapping(schema.GroupKind{Group: s.Name + ".example.com", Kind: kind})).Error().NotTo(HaveOccurred())
		}
	})
	reading := helmRelease("interval: 1h0m0s, valuesFrom: [{kind: Secret, name: made}]")
	r := s.inGit(files{
		"root/w.yaml": object("Widget", "w", "b"), "root/app.yaml": reading, "root/t.yaml": object("Tenant", "t", "b"), "root/v.yaml": object("Widget", "v", "b"),
		"root/kinds.yaml": kustomization("kinds", ""), "kinds/widgets.yaml": widgets,
	})
	ownedBy := func(kind, name, manifest string) {
		owner, err := kube.Ref{APIVersion: s.Name + ".example.com/v1", Kind: kind, Namespace: s.Name, Name: name}.Get(t.Context(), r.flux)
		s.Expect(err).NotTo(HaveOccurred())
		reference := fmt.Sprintf("metadata: {ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s}], ", owner.GetAPIVersion(), kind, name, owner.GetUID())
		s.Create(strings.ReplaceAll(strings.Replace(manifest, "metadata: {", reference, 1), "NS", s.Name))
	}
	ownedBy("Widget", "w", "{apiVersion: v1, kind: Secret, metadata: {name: made}}")
	ownedBy("Widget", "v", kustomization("made", "suspend: true, path: kinds"))
	ownedBy("Tenant", "t", exclusive)
	ownedBy("Tenant", "t", "{apiVersion: v1, kind: Namespace, metadata: {name: NS-tenant}}")
	ownedBy("Tenant", "t", object("Widget", "owned", "b"))
	s.Create(strings.Replace(exclusive, "name: data", "name: data, namespace: "+s.Name+"-tenant", 1))
	r.Expect(r.check(files{"root/w.yaml": object("Widget", "w", "c")})).To(exits(1, "Widget NS/w, which makes Secret NS/made"))
	r.Expect(r.check(files{"root/v.yaml": object("Widget", "v", "c")})).To(exits(1, "Widget NS/v, which makes Kustomization NS/made"))
	r.Expect(r.check(files{"root/w.yaml": "", "root/app.yaml": ""})).To(exits(0))
	r.Expect(r.check(files{"root/t.yaml": ""})).To(exits(4, "and with it PersistentVolumeClaim NS/data", "NS-tenant/data would be deleted with its namespace"))
	r.Expect(r.check(files{"root/w.yaml": "", "root/v.yaml": "", "root/app.yaml": "", "kinds/widgets.yaml": ""})).To(exits(4, "NS/owned"))
	unserved := strings.Replace(definition("NS", "v1", "v2"), "served: true", "served: false", 1)
	r.Expect(r.check(files{"kinds/widgets.yaml": unserved})).To(exits(4, "Kustomization NS/root: blocked", "Widget in NS.example.com/v1"))

	elsewhere := "{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: fleet}, spec: {interval: 1h, url: '" + r.git.URL() + "', ref: {branch: next}}}"
	r.git.Git("switch", "--create", "next")
	r.git.Commit(files{"root/source.yaml": elsewhere})
	r.git.Git("switch", "main")
	r.Expect(r.check(files{"root/source.yaml": elsewhere})).To(exits(1, "gets another URL or ref"))
}

func TestWhatFailsAlreadyDoesNotFailEveryCommit(t *testing.T) {
	s := installed(t, service)
	s.Create(settings)
	r := s.inGit(files{"root/all.yaml": kustomization("apps", "suspend: true, postBuild: {substituteFrom: [{kind: ConfigMap, name: settings}]}"), "apps/a.yaml": ""})
	s.Expect(s.Client.Delete(t.Context(), apitest.Get[corev1.ConfigMap](s.Namespace, "settings"))).To(Succeed())
	r.Expect(r.check(files{"README.md": "words"})).To(exits(0, "this commit does not change it"))
	r.Expect(r.check(files{"root/all.yaml": kustomization("apps", "postBuild: {substituteFrom: [{kind: ConfigMap, name: settings}]}")})).To(exits(1, "settings"))
}

func TestCheckoutFlags(t *testing.T) {
	s := newSite(t)
	for says, args := range map[string][]string{
		"needs a folder": {"--checkout", ""}, "takes no release": {"--checkout", ".", "app"}, "no -f": {"--checkout", ".", "-f", "a"},
		"--source needs": {"--source", "a/b", "app"}, "pass a repository": nil,
	} {
		s.Expect(s.run("", append([]string{"check"}, args...)...)).To(exits(1, says))
	}
}
