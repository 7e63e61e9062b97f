package leftover_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func web(container, pod string) string {
	return strings.NewReplacer("image: main", "image: main, "+container, "volumes: []", pod).Replace(remedytest.Web())
}

func service(ports string) string {
	return strings.Replace(remedytest.Service(""), "{port: 80}", ports, 1)
}

func budget(spec string) string {
	return "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {selector: {}, " + spec + "}}"
}

func cronJob(container string) string {
	return `{apiVersion: batch/v1, kind: CronJob, metadata: {name: web}, spec: {schedule: "0 0 1 1 *", jobTemplate: {spec: {template: {spec: {
		restartPolicy: Never, containers: [{name: main, image: main, ` + container + "}]}}}}}}"
}

func add(path, value string) string {
	return fmt.Sprintf(`{"op": "add", "path": %q, "value": %s}`, path, value)
}

const (
	container = "/spec/template/spec/containers/0"
	fromField = "env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]"
	fixed     = `[{"name": "NODE", "value": "fixed"}, {"name": "THEIRS", "value": "stays"}]`
)

func TestLeftoversAreDropped(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kind                     kube.Ref
		name, from, byHand, to   string
		dropped, old, new, stays string
	}{
		"port": {
			kube.Services, "peers", service("{name: http, port: 80}"), add("/spec/ports/0/port", "8080"), service("{name: http, port: 9090}"),
			"spec.ports[port=8080]", "8080", "9090", "",
		},
		"unnamed port": {
			kube.Services, "peers", service("{port: 80}"), add("/spec/ports/0/port", "8080"), service("{port: 9090}"),
			"spec.ports[port=8080]", "8080", "9090", "",
		},
		"env value": {
			kube.Deployments, "web", web("", ""), add(container+"/env", fixed), web(fromField, ""),
			"spec.template.spec.containers[name=main].env[name=NODE].value", "not shown", "spec.nodeName", "THEIRS",
		},
		"probe": {
			kube.Deployments, "web", web("", ""), add(container+"/livenessProbe", `{"httpGet": {"port": 80}}`), web("livenessProbe: {tcpSocket: {port: 80}}", ""),
			"spec.template.spec.containers[name=main].livenessProbe.httpGet", "80", "tcpSocket", "",
		},
		"container port": {
			kube.Deployments, "web", web("ports: [{name: http, containerPort: 80}]", ""), add(container+"/ports/0/containerPort", "81"),
			web("ports: [{name: http, containerPort: 82}]", ""), "spec.template.spec.containers[name=main].ports[containerPort=81]", "81", "82", "",
		},
		"one limit of two": {
			kube.Deployments, "web", web("", ""), add(container+"/resources", `{"limits": {"cpu": "1", "memory": "77Mi"}}`), web("resources: {requests: {cpu: 2}}", ""),
			"spec.template.spec.containers[name=main].resources.limits.cpu", "1", "", "77Mi",
		},
		"budget": {
			kube.Ref{APIVersion: "policy/v1", Kind: "PodDisruptionBudget"}, "web", budget(""), add("/spec/minAvailable", "1"), budget("maxUnavailable: 2"),
			"spec.minAvailable", "1", "maxUnavailable: 2", "",
		},
		"a kind with no row": {
			kube.Ref{APIVersion: "batch/v1", Kind: "CronJob"}, "web", cronJob(""), add("/spec/jobTemplate"+container+"/env", fixed), cronJob(fromField),
			"spec.jobTemplate.spec.template.spec.containers[name=main].env[name=NODE].value", "not shown", "spec.nodeName", "THEIRS",
		},
	} {
		t.Run(name, func(t *testing.T) {
			remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
				r := remedytest.Installed(t, c.from, method)
				r.ByHand(c.kind, c.name, c.byHand)
				before := r.Live(c.kind, c.name)
				plan := r.Plan(c.to)
				r.ExpectCure(v1alpha1.DropField, "One patch")
				r.Expect(plan.Blockers[0].Changes).To(ContainElement(And(
					HaveField("Field", c.dropped), HaveField("Old", ContainSubstring(c.old)), HaveField("New", ContainSubstring(c.new)))))
				r.Expect(plan.Blockers[0].Cause).To(ContainSubstring("kubectl-patch"))

				r.Do("drop-field")
				r.Undo("drop-field")
				r.Expect(r.Live(c.kind, c.name).Object["spec"]).To(Equal(before.Object["spec"]))
				r.Finish()
				r.Expect(r.Live(c.kind, c.name).GetUID()).To(Equal(before.GetUID()))
				r.Expect(json.Marshal(r.Live(c.kind, c.name).Object["spec"])).To(ContainSubstring(c.stays))
			})
		})
	}
}

// A three-way patch clears a volume's other sources by itself.
func TestVolumeSourceUnderServerSideApply(t *testing.T) {
	r := remedytest.Installed(t, web("", "volumes: [{name: v}]"), apitest.ServerSide)
	r.ByHand(kube.Deployments, "web", `{"op": "replace", "path": "/spec/template/spec/volumes/0", "value": {"name": "v", "hostPath": {"path": "/a"}}},`+
		add("/spec/template/spec/volumes/1", `{"name": "theirs", "emptyDir": {}}`)+","+add(container+"/volumeMounts", `[{"name": "theirs", "mountPath": "/t"}]`))
	plan := r.Plan(web("", "volumes: [{name: v, configMap: {name: c}}]"))
	r.ExpectCure(v1alpha1.DropField, "pods are replaced")
	r.Expect(plan.Blockers[0].Fields).To(ConsistOf("spec.template.spec.volumes[name=v].hostPath"))
	r.Finish()
}

func TestCustomResource(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		r := remedytest.New(t)
		r.NS.Create(r.Definition(remedytest.Version("v1", true,
			`properties: {a: {type: string}, b: {type: string}}, x-kubernetes-validations: [{rule: "!(has(self.a) && has(self.b))", message: not both}]`)))
		widgets := r.Widgets("v1")
		r.Install(r.Widget("v1", "w", ""), method)
		r.ByHand(widgets, "w", add("/spec/a", `"x"`))
		r.Expect(r.Plan(r.Widget("v1", "w", "b: z")).Blockers[0].Fields).To(ConsistOf("spec.a"))
		r.ExpectCure(v1alpha1.DropField)
		r.Finish()
	})
}

func planned(t *testing.T, to string) *remedytest.Run {
	r := remedytest.Installed(t, web("", ""))
	r.ByHand(kube.Deployments, "web", add(container+"/env", fixed))
	r.Plan(to)
	return r
}

func TestBesideAnImmutableField(t *testing.T) {
	r := planned(t, strings.ReplaceAll(web(fromField, ""), "tier: old", "tier: new"))
	r.Expect(r.Status.Remedies).To(Equal("drop-field,orphan-workload"))
	r.Finish()
}

func TestNoPodStartsWithNeitherValue(t *testing.T) {
	r := planned(t, web(fromField, ""))
	r.Do("drop-field")
	r.Expect(json.Marshal(r.Live(kube.Deployments, "web").Object["spec"])).To(And(ContainSubstring("spec.nodeName"), Not(ContainSubstring("fixed"))))
}

func TestValueThatMovesIntoASecretIsNotShown(t *testing.T) {
	r := planned(t, web("env: [{name: NODE, valueFrom: {secretKeyRef: {name: s, key: k}}}]", ""))
	r.ExpectCure(v1alpha1.DropField)
	r.Expect(json.Marshal(r.Status)).NotTo(ContainSubstring("fixed"))
}

func TestCommandIsNotShown(t *testing.T) {
	r := remedytest.Installed(t, web("", ""))
	r.ByHand(kube.Deployments, "web", add(container+"/livenessProbe", `{"exec": {"command": ["redis-cli", "-a", "hunter2"]}}`))
	r.Plan(web("livenessProbe: {tcpSocket: {port: 80}}", ""))
	r.ExpectCure(v1alpha1.DropField)
	r.Expect(json.Marshal(r.Status)).NotTo(ContainSubstring("hunter2"))
}

func TestNoLoadBalancerIsLeftOpen(t *testing.T) {
	typed := func(name string) string {
		return strings.Replace(service("{port: 80}"), "ports:", "type: "+name+", ports:", 1)
	}
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		r := remedytest.Installed(t, typed("LoadBalancer"), method)
		r.ByHand(kube.Services, "peers", add("/spec/loadBalancerSourceRanges", `["10.0.0.0/8"]`))
		r.Expect(r.Plan(typed("ClusterIP")).Blockers[0].Fields).To(ConsistOf("spec.loadBalancerSourceRanges", "spec.type"))
		r.Do("drop-field")
		r.Expect(kube.Text(r.Live(kube.Services, "peers"), "spec.type")).To(Equal("ClusterIP"))
		r.Undo("drop-field")
		r.Expect(r.Live(kube.Services, "peers").Object["spec"]).To(And(HaveKeyWithValue("type", "LoadBalancer"), HaveKey("loadBalancerSourceRanges")))
		r.Finish()
	})
}

func TestOthersChangesAreKept(t *testing.T) {
	t.Parallel()
	t.Run("before", func(t *testing.T) {
		r := planned(t, web(fromField, ""))
		r.ByHand(kube.Deployments, "web", add(container+"/image", `"theirs"`))
		r.ExpectFailure("drop-field", "somebody else has changed")
	})
	t.Run("after", func(t *testing.T) {
		r := planned(t, web(fromField, ""))
		r.Do("drop-field")
		r.ByHand(kube.Deployments, "web", add(container+"/args", `["theirs"]`))
		r.ExpectLeft("drop-field", "somebody else has changed")
	})
}

func TestChartThatRendersBothGetsNoPlan(t *testing.T) {
	r := remedytest.Installed(t, budget("minAvailable: 1"))
	r.Release.FailUpgrade(budget("minAvailable: 1, maxUnavailable: 1"))
	r.Expect(r.Look()).To(BeNil())
}

func TestPortThatChangesItsNumberUnderAHostPort(t *testing.T) {
	exposed := func(port string) string { return web("ports: [{hostPort: 10044, containerPort: "+port+"}]", "") }
	r := remedytest.Installed(t, exposed("4990"))
	r.ByHand(kube.Deployments, "web", add(container+"/ports/0/containerPort", "4991"))
	r.Plan(exposed("8000"))
	r.ExpectCure(v1alpha1.DropField)
	r.Finish()
}

// A three-way patch tells ports apart by their number alone.
func TestPortsThatOnlyTheMergeConfuses(t *testing.T) {
	const tcp, udp = "{name: t, port: 53}", "{name: u, port: 53, protocol: UDP}"
	r := remedytest.Installed(t, service(tcp+", "+udp))
	r.Plan(service(udp + ", " + tcp))
	r.ExpectBlocked("spec.upgrade.serverSideApply")
	r.Release.Update(apitest.ServerSide)
	r.Release.Retry()
}
