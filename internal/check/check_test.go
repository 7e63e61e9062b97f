package check_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

var (
	service, headless = remedytest.Service(""), remedytest.Service(remedytest.Headless)
	exclusive         = remedytest.Claim("data", corev1.ReadWriteOnce, "")
	shared            = remedytest.Claim("data", corev1.ReadWriteMany, "")
)

func annotated(hr, key, value string) string {
	return strings.Replace(hr, "{name: app}", "{name: app, annotations: {"+key+": '"+value+"'}}", 1)
}

func TestPlanBeforeTheMergeIsTheOneAfterIt(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		from, to := exclusive+service+remedytest.Web("data"), shared+headless+remedytest.Web("data")
		s := installed(t, from, method)
		s.Expect(s.check(helmRelease(""), s.chart(from))).To(exits(0, "1 release: 1 clear."))
		before := s.only(s.check(helmRelease(""), s.chart(to), "-o", "json"))
		s.Expect(before).To(And(HaveField("Blockers", HaveLen(2)), HaveField("Waits", ContainSubstring("does not cover"))))
		s.Expect(s.check(helmRelease(""), s.chart(to))).To(exits(3, "Remedy:   migrate-pvc", "stops Deployment web", before.PlanID))
		for key, value := range map[string]string{v1alpha1.ApproveAnnotation: before.PlanID, v1alpha1.AllowAnnotation: "migrate-pvc, recreate-service"} {
			s.Expect(s.check(annotated(helmRelease(""), key, value), s.chart(to))).To(exits(3, "without asking: "+key))
		}
		s.release.FailUpgrade(to)
		s.Expect(s.run("", "plan", "app")).To(exits(0, "Plan "+before.PlanID))
	})
}

func TestDataThatWouldGo(t *testing.T) {
	set := func(name, spec string) string {
		return remedytest.Workload("StatefulSet", name, "old", remedytest.Templates(apitest.Standard, "1Gi", "data")+", "+spec)
	}
	const deleting = "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}"
	kept := strings.Replace(exclusive, "name: data", "name: data, annotations: {helm.sh/resource-policy: keep}", 1)
	for name, c := range map[string]struct{ from, to, says string }{
		"claim dropped":             {exclusive + remedytest.Web("data"), set("web", ""), "/data would be deleted"},
		"claim renamed":             {exclusive + service, strings.Replace(exclusive, "name: data", "name: new", 1) + service, "/data would be deleted"},
		"claim kept":                {kept + service, service, ""},
		"set renamed":               {set("db", "") + service, set("new", "") + service, "nothing in the chart would use PersistentVolumeClaim data-db-0"},
		"set that deletes":          {set("db", deleting) + service, service, "whenDeleted: Delete, which deletes PersistentVolumeClaim data-db-0"},
		"set that is scaled":        {set("db", "replicas: 2, "+deleting), set("db", "replicas: 1, "+deleting), "which deletes PersistentVolumeClaim data-db-1."},
		"set whose size is dropped": {set("db", "replicas: 2, "+deleting), set("db", deleting), "which deletes PersistentVolumeClaim data-db-1."},
		"set whose claim is in use": {set("db", "") + service, remedytest.Web("data-db-0") + service, ""},
		"namespace":                 {service + "---\n{apiVersion: v1, kind: Namespace, metadata: {name: dropped-by-a-chart}}", service, "Namespace dropped-by-a-chart would be deleted"},
		"definition":                {service + definition("dropped", "v1"), service, "every object of its kind"},
	} {
		t.Run(name, func(t *testing.T) {
			s, want := installed(t, c.from), exits(0)
			if c.says != "" {
				want = exits(4, "would lose data", c.says)
			}
			s.Expect(s.check(helmRelease(""), s.chart(c.to))).To(want)
			s.Expect(s.run(c.to, "plan", "app", "--manifest", "-")).To(want)
		})
	}
}

// definition stores its last version.
func definition(group string, versions ...string) string {
	for i, name := range versions {
		versions[i] = remedytest.Version(name, i == len(versions)-1, "")
	}
	return "---\n{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets." + group + ".example.com}, spec: {group: " +
		group + ".example.com, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [" + strings.Join(versions, ", ") + "]}}\n"
}

func TestOtherTargetIsAnUninstall(t *testing.T) {
	s := installed(t, exclusive)
	for _, spec := range []string{"releaseName: other", "targetNamespace: other", "storageNamespace: other"} {
		s.Expect(s.check(helmRelease(spec), s.chart(exclusive))).To(exits(4, "would uninstall it", "/data would be deleted"), spec)
	}
	renamed := s.chart(exclusive, "Chart.yaml", "{apiVersion: v2, name: other, version: 2.0.0}")
	s.Expect(s.check(helmRelease(""), renamed)).To(exits(4, "would uninstall it"))
	s.Expect(s.check(helmRelease("upgrade: {chartNameChangeStrategy: InPlaceUpdate}"), renamed)).To(exits(0))
}

func TestUninstallLeavesASetsClaimsBehind(t *testing.T) {
	set := func(name string) string {
		return remedytest.Workload("StatefulSet", name, "old", remedytest.Templates(apitest.Standard, "1Gi", "data"))
	}
	s := installed(t, set("app"))
	s.Expect(s.check(helmRelease("releaseName: other"), s.chart(set("other")))).To(exits(4, "would use PersistentVolumeClaim data-app-0"))
	s.Expect(s.check(helmRelease("releaseName: other"), s.chart(set("app")))).To(exits(0, "would uninstall it"))
}

func TestCRDsFolderFollowsItsPolicy(t *testing.T) {
	s := installed(t, service)
	s.Create(definition(s.Name, "v1beta1"))
	chart := s.chart(service, "crds/widgets.yaml", definition(s.Name, "v1"))
	s.Expect(s.check(helmRelease("upgrade: {crds: CreateReplace}"), chart)).To(exits(4, "being stored as v1beta1", "crds folder"))
	s.Expect(s.check(helmRelease("upgrade: {serverSideApply: enabled}"), chart)).To(exits(4, "being stored as v1beta1"))
	s.Expect(s.check(helmRelease("upgrade: {crds: Create}"), chart)).To(exits(0))
	s.Expect(s.check(helmRelease("upgrade: {crds: Skip, serverSideApply: enabled}"), chart)).To(exits(0))
}

func TestNewObjectsAreChecked(t *testing.T) {
	s := installed(t, exclusive)
	s.Expect(s.check(helmRelease(""), s.chart(exclusive+remedytest.Service("type: Wrong")))).To(exits(4, "spec.type"))
	for says, object := range map[string]string{
		"cannot unmarshal number": "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {port: 80}}",
		"does not exist":          "{apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: absent}}",
		"in batch/v1beta1":        "{apiVersion: batch/v1beta1, kind: CronJob, metadata: {name: c}}",
		"install its definition":  "{apiVersion: absent.example.com/v1, kind: Widget, metadata: {name: w}}",
	} {
		s.Expect(s.check(helmRelease(""), s.chart(exclusive+"---\n"+object))).To(exits(4, says))
	}
	widget := exclusive + "---\n{apiVersion: absent.example.com/v1, kind: Widget, metadata: {name: w}}"
	s.Expect(s.check(helmRelease(""), s.chart(widget, "crds/w.yaml", definition("absent", "v1")))).To(exits(0))
	s.Expect(s.check(helmRelease("dependsOn: [{name: operator}]"), s.chart(widget))).To(exits(0, "fails until it does"))
	s.Create(service)
	s.Expect(s.check(helmRelease("upgrade: {disableTakeOwnership: true}"), s.chart(exclusive+service))).To(exits(4, "adopt-object"))
}

func TestPinsClearTheWay(t *testing.T) {
	selecting := func(tier string) string {
		return remedytest.Workload("Deployment", "web", tier, "") + strings.Replace(service, "app: web", "app: web, tier: "+tier, 1)
	}
	set := func(size string) string {
		return remedytest.Workload("StatefulSet", "db", "old", remedytest.Templates(apitest.Standard, size, "data"))
	}
	class := func(name string) string {
		return remedytest.Claim("data", corev1.ReadWriteOnce, "storageClassName: "+name)
	}
	for name, c := range map[string]struct {
		from, to, values, named string
		patches                 int
	}{
		"claim":     {exclusive, remedytest.Claim("data", " {{ .Values.disk.mode }} ", ""), "{disk: {mode: ReadWriteMany}, decoy: ReadWriteMany}", `disk.mode: "ReadWriteOnce"`, 1},
		"no class":  {class(apitest.Standard), class("null"), "{}", "", 1},
		"service":   {service, headless, "{}", "", 1},
		"templates": {set("1Gi"), set(" {{ .Values.size }} "), "{size: 2Gi}", `size: "1Gi"`, 1},
		"selector":  {selecting("old"), selecting("new"), "{}", "", 2},
		"job":       {remedytest.Job(""), remedytest.Job("hostname: other"), "{}", "", 1},
		"sealed":    {remedytest.Sealed("ConfigMap", "a"), remedytest.Sealed("ConfigMap", "b"), "{}", "", 1},
	} {
		t.Run(name, func(t *testing.T) {
			remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
				s := installed(t, c.from, method)
				chart := s.chart(c.to, "values.yaml", c.values)
				pins := s.only(s.check(helmRelease(""), chart, "--pin", "-o", "json")).Pins
				if name == "no class" && len(pins) == 0 {
					// Server-side apply has the class defaulted again.
					s.Expect(s.release.Get().GetUpgrade().ServerSideApply).NotTo(BeEmpty())
					return
				}
				s.Expect(pins).To(ConsistOf(HaveField("Patches", HaveLen(c.patches))))
				s.Expect(strings.Join(pins[0].Values, "|")).To(Equal(c.named))
				patches, err := json.Marshal(pins[0].Patches)
				s.Expect(err).NotTo(HaveOccurred())
				s.Expect(s.check(helmRelease("postRenderers: [{kustomize: {patches: "+string(patches)+"}}]"), chart)).To(exits(0))
			})
		})
	}
}

func TestNoPinNamesWhatTheUpgradeDeletes(t *testing.T) {
	governed := func(name string) string {
		return strings.Replace(headless, "peers", name, 1) + remedytest.Workload("StatefulSet", "db", "old", "serviceName: "+name)
	}
	s := installed(t, governed("before"))
	s.Expect(s.check(helmRelease(""), s.chart(governed("after")), "--pin")).To(exits(3, "would go on naming Service before"))
}

func TestSecretIsNotPinned(t *testing.T) {
	s := installed(t, remedytest.Sealed("Secret", "hunter2"))
	s.release.FailUpgrade(remedytest.Sealed("Secret", "hunter3"))
	r := s.run("", "plan", "app", "--pin")
	s.Expect(r).To(exits(0, "has no patch"))
	s.Expect(r.Out).NotTo(MatchRegexp("hunter|aHVudGVy"))
}

func TestMarkdownKeepsTextAsText(t *testing.T) {
	s := installed(t, service)
	r := s.check(helmRelease(""), s.chart("{{ fail \"\\n```\\n/merge <img src=x> @all\" }}"), "-o", "markdown")
	s.Expect(s.check(helmRelease(""), s.chart(headless), "-o", "markdown")).To(exits(3, "\n  metadata:\n    annotations:\n"))
	s.Expect(r).To(exits(1, "1 not checked"))
	s.Expect(r.Out).To(MatchRegexp("(?s)\n``````text\n.*/merge <img src=x> @all\n``````\n$"))
}

func TestExampleAccountChecksAndCannotWrite(t *testing.T) {
	const user = "system:serviceaccount:flux-system:helm-remediator-check"
	set := func(size string) string {
		return remedytest.Workload("StatefulSet", "db", "old", remedytest.Templates(apitest.Standard, size, "files"))
	}
	const binding = "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: b}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: r}}\n"
	s := installed(t, exclusive+service+remedytest.Web("data")+set("1Gi")+binding, apitest.ServerSide)
	example, err := os.ReadFile("../../config/examples/check/rbac.yaml")
	s.Expect(err).NotTo(HaveOccurred())
	s.Create(string(example))
	config := rest.CopyConfig(s.Config)
	config.Impersonate.UserName = user
	as, err := client.New(config, client.Options{})
	s.Expect(err).NotTo(HaveOccurred())
	s.Namespace.Eventually("the policy to hold", func(g Gomega) {
		written := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, GenerateName: "written-"}}
		g.Expect(as.Create(t.Context(), written)).To(MatchError(ContainSubstring("may only make dry runs")))
	})
	chart := s.chart(shared + headless + remedytest.Web("data") + set("2Gi") + binding)
	s.Expect(s.only(s.check(helmRelease(""), chart, "-o", "json", "--as", user))).To(And(
		HaveField("Problems", BeEmpty()), HaveField("PlanID", s.only(s.check(helmRelease(""), chart, "-o", "json")).PlanID), HaveField("Blockers", HaveLen(3))))
}
