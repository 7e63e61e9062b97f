package schedules

import (
	"fmt"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// stalls are the scenarios that take more than a changed field.
var stalls = []*scenario{{
	name: "recreate-stateless", writes: 24, recreates: true, blocker: ref{"EndpointSlice", "peers"}, field: "addressType",
	viewed: discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"),
	templates: func(c commit) []string {
		return []string{c.stamp("apiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\nmetadata: {name: peers}\naddressType: "+c.pick("IPv4", "IPv6"), "peers")}
	},
}, {
	name: "drop-field", writes: 22, blocker: ref{"Service", "peers"}, field: "spec.ports",
	templates: func(c commit) []string {
		return []string{charts.Edited(c.stamp(charts.Service("peers"), "peers"), "port: 80", "name: http, port: "+c.pick("80", "90"))}
	},
	prepare: func(f *fixture.Fixture) {
		f.Kubectl("patch", "service/peers", "--type=json", "--patch", `[{"op": "replace", "path": "/spec/ports/0/port", "value": 8080}]`)
	},
}, {
	name: "make-way", writes: 22, blocker: ref{"Service", "old"}, field: "spec.ports", heir: ref{"Service", "new"},
	localise: func(s *scenario, _ *fixture.Fixture) {
		port := charts.NodePort()
		s.templates = func(c commit) []string {
			return []string{c.stamp(charts.Exposed(c.pick("old", "new"), port), c.pick("old", "new"))}
		}
	},
}, {
	name: "delete-hook", writes: 22, blocker: ref{"Job", "migrate"}, field: "spec.template.spec",
	templates: func(c commit) []string {
		return []string{c.stamp(charts.Service("peers"), "peers"), c.pick("", charts.Hook("migrate", "echo second"))}
	},
	prepare: func(f *fixture.Fixture) {
		f.Apply(charts.Hook("migrate", "echo first"))
		f.Kubectl("wait", "job/migrate", "--for=condition=Complete", "--timeout="+harness.Timeout.String())
	},
}, {
	name: "rerun-pod", writes: 22, blocker: ref{"Pod", "once"}, field: "spec.containers", viewed: corev1.SchemeGroupVersion.WithKind("Pod"),
	templates: func(c commit) []string {
		return []string{c.stamp(charts.Pod("once", charts.ShellPodSpec("Never", "echo "+c.pick("first", "second"))), "once")}
	},
	prepare: func(f *fixture.Fixture) {
		f.Kubectl("wait", "pod/once", "--for=jsonpath={.status.phase}=Succeeded", "--timeout="+harness.Timeout.String())
	},
}, {
	name: "trim-stored-versions", writes: 24, field: "status.storedVersions",
	viewed: apiextensionsv1.SchemeGroupVersion.WithKind(definitionKind),
	localise: func(s *scenario, f *fixture.Fixture) {
		s.blocker, s.edits = ref{definitionKind, f.WidgetsName()}, []harness.Edit{f.AsAdmin()}
		s.templates = func(c commit) []string {
			return []string{c.stamp(c.pick(charts.Widgets(f.Target, "v1beta1", "v1"), charts.Widgets(f.Target, "v1")), f.WidgetsName())}
		}
	},
	prepare: func(f *fixture.Fixture) {
		f.Kubectl("wait", "--for=condition=Established", "crd/"+f.WidgetsName())
		f.Apply(charts.Widget(f.Target, "v1", "a"))
		storedVersions(f, `"v1beta1", "v1"`)
	},
	repair: func(f *fixture.Fixture) { storedVersions(f, `"v1"`) },
}, {
	name: "recreate-custom", writes: 24, recreates: true, blocker: ref{"Widget", "w"}, field: "spec.zone",
	localise: func(s *scenario, f *fixture.Fixture) {
		f.DefineWidgets()
		s.viewed, s.edits = f.WidgetKind().WithVersion("v1"), []harness.Edit{f.AsAdmin()}
		s.templates = func(c commit) []string {
			return []string{c.stamp(charts.Widget(f.Target, "v1", c.pick("a", "b")), "w")}
		}
	},
}, {
	name: "adopt-object", writes: 20, blocker: ref{"ConfigMap", "found"}, field: "metadata.labels", unstored: true,
	edits: []harness.Edit{func(hr *helmv2.HelmRelease) { hr.Spec.Upgrade.DisableTakeOwnership = true }},
	templates: func(c commit) []string {
		return []string{c.stamp(charts.Service("peers"), "peers"), c.pick("", charts.ConfigMap("found", "a"))}
	},
	prepare: func(f *fixture.Fixture) {
		f.Apply(charts.Edited(charts.ConfigMap("found", "a"), "name: found", "name: found, labels: {by: hand}"))
	},
}, {
	name: "delete-stuck-pod", writes: 22, blocker: ref{"Pod", "db-0"}, field: "metadata.uid", viewed: corev1.SchemeGroupVersion.WithKind("Pod"),
	templates: func(c commit) []string { return []string{c.stamp(charts.Workload("StatefulSet", "db"), "db")} },
	prepare:   (*fixture.Fixture).LeavePodStuck,
	upgrade:   []harness.Edit{fixture.BriefWait},
	repair:    func(f *fixture.Fixture) { f.Kubectl("delete", "pod", "db-0", "--ignore-not-found") },
}, {
	name: "retry-release", writes: 16, blocker: ref{"Service", "peers"}, field: "spec.clusterIP",
	templates: func(c commit) []string {
		return []string{c.stamp(charts.Service("peers", c.pick("", charts.Headless)), "peers")}
	},
	stalled: func(f *fixture.Fixture) { f.Kubectl("delete", "service", "peers") },
}}

func storedVersions(f *fixture.Fixture, list string) {
	f.Kubectl("patch", "crd/"+f.WidgetsName(), "--subresource=status", "--type=merge", "--patch", fmt.Sprintf(`{"status": {"storedVersions": [%s]}}`, list))
}
