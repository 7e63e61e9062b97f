package config

import (
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

func decode[T any](t *testing.T, text string) (into T) {
	t.Helper()
	NewWithT(t).Expect(yaml.UnmarshalStrict([]byte(text), &into)).To(Succeed())
	return into
}

func TestValuesBecomeFlags(t *testing.T) {
	t.Parallel()
	args := podOf(t, chart(t, "helm4", namespace, `
paused: true
pprof: true
permittedRemedies: [recreate-service, migrate-pvc]
eventsAddr: http://notification-controller.flux-system/
extraArgs: ["--watch-label-selector=!sharding.fluxcd.io/key"]
lockdown: {enabled: true, defaultServiceAccount: tenant}
mover:
  requests: {cpu: 1, memory: 1Gi}
  limits: {memory: 2Gi}
  labels: {team: storage, tier: "1.10"}
  annotations: {example.com/note: "a=b, c: d"}
  priorityClassName: low
  allowRoot: false
  nodeSelector: {disk: ssd, kubernetes.io/os: linux}
  tolerations: ["storage=only:NoSchedule", spot]
  pullSecrets: [one, two]
`)).Spec.Containers[0].Args
	NewWithT(t).Expect(args).To(ConsistOf("controller", "--enable-leader-election", "--mover-image=$(MOVER_IMAGE)",
		"--paused", "--pprof", "--permitted-remedies=recreate-service,migrate-pvc",
		"--default-service-account=tenant", "--events-addr=http://notification-controller.flux-system/",
		"--mover-requests=cpu=1,memory=1Gi", "--mover-limits=memory=2Gi", "--mover-node-selector=disk=ssd,kubernetes.io/os=linux",
		"--mover-label=team=storage", "--mover-label=tier=1.10", "--mover-annotation=example.com/note=a=b, c: d",
		"--mover-priority-class=low", "--no-root-movers",
		"--mover-tolerations=storage=only:NoSchedule,spot", "--mover-pull-secrets=one,two", "--watch-label-selector=!sharding.fluxcd.io/key"))
	help(t, args...)
}

func TestValuesReachThePod(t *testing.T) {
	t.Parallel()
	const asInAPod = `
imagePullSecrets: [{name: ours}]
nodeSelector: {pool: system}
tolerations: [{key: system, operator: Exists}]
affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname}]}}
topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]
priorityClassName: system-cluster-critical
volumes: [{name: ca, configMap: {name: ca}}]
hostAliases: [{ip: 192.0.2.1, hostnames: [edge.example]}]
dnsConfig: {searches: [example.com]}
`
	for _, helm := range helms {
		g := NewWithT(t)
		deployment := typed[appsv1.Deployment](t, chart(t, helm, namespace, asInAPod+`
replicas: 2
env: [{name: HTTPS_PROXY, value: "http://proxy.example:3128"}]
volumeMounts: [{name: ca, mountPath: /etc/ssl/certs}]
deploymentLabels: {owner: platform, app.kubernetes.io/name: other}
deploymentAnnotations: {example.com/reload: "true"}
podLabels: {tier: "1.10", app.kubernetes.io/name: other}
podAnnotations: {prometheus.io/scrape: "false"}
podSecurityContext: {runAsUser: null, runAsGroup: null, fsGroup: 1000680000}
securityContext: {runAsUser: 1000680000}
`), "Deployment/helm-remediator")
		const name = "app.kubernetes.io/name"
		pod, manager := deployment.Spec.Template, deployment.Spec.Template.Spec.Containers[0]
		g.Expect(deployment.Spec.Replicas).To(HaveValue(BeEquivalentTo(2)))
		g.Expect(deployment.Labels).To(Equal(map[string]string{name: "helm-remediator", "owner": "platform"}))
		g.Expect(deployment.Annotations).To(Equal(map[string]string{"example.com/reload": "true"}))
		g.Expect(deployment.Spec.Selector.MatchLabels).To(Equal(map[string]string{name: "helm-remediator"}))
		g.Expect(pod.Labels).To(Equal(map[string]string{name: "helm-remediator", partOf: "helm-remediator", "tier": "1.10"}))
		g.Expect(pod.Annotations).To(HaveKeyWithValue("prometheus.io/scrape", "false"))
		expectPodImage(t, pod, "helm-remediator:dev")
		g.Expect(manager.Env).To(ContainElement(corev1.EnvVar{Name: "HTTPS_PROXY", Value: "http://proxy.example:3128"}))
		g.Expect(manager.VolumeMounts).To(ConsistOf(corev1.VolumeMount{Name: "ca", MountPath: "/etc/ssl/certs"}))
		g.Expect(manager.SecurityContext).To(BeComparableTo(decode[*corev1.SecurityContext](t,
			"{runAsUser: 1000680000, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}")))
		pod.Spec.Containers = nil
		g.Expect(pod.Spec).To(BeComparableTo(decode[corev1.PodSpec](t, asInAPod+`
serviceAccountName: helm-remediator
terminationGracePeriodSeconds: 10
securityContext: {runAsNonRoot: true, fsGroup: 1000680000, seccompProfile: {type: RuntimeDefault}}
`)), helm)
	}
}

func TestGlobalValuesAreDefaults(t *testing.T) {
	t.Parallel()
	const global = "global: {imagePullSecrets: [plain, {name: named}], priorityClassName: high, rbac: {create: false}}\n"
	for _, helm := range helms {
		g, all := NewWithT(t), chart(t, helm, namespace, global)
		g.Expect(all).NotTo(HaveKey(ContainSubstring("Role")))
		g.Expect(podOf(t, all).Spec).To(And(
			HaveField("PriorityClassName", "high"), HaveField("ImagePullSecrets", HaveExactElements(HaveField("Name", "plain"), HaveField("Name", "named")))))
		g.Expect(podOf(t, chart(t, helm, namespace, global+"imagePullSecrets: [{name: ours}]\npriorityClassName: low")).Spec).To(And(
			HaveField("PriorityClassName", "low"), HaveField("ImagePullSecrets", HaveExactElements(HaveField("Name", "ours")))))
	}
}

func TestValuesNameTheImage(t *testing.T) {
	t.Parallel()
	const mirror = "global: {imageRegistry: 'mirror.example:5000/'}\n"
	for values, want := range map[string]string{
		"image: {repository: a.example/hr, tag: v2, digest: '" + digest + "'}": "a.example/hr:v2@" + digest,
		"image: {tag: '1.10'}": "helm-remediator:1.10",
		mirror:                 "mirror.example:5000/helm-remediator:dev",
		mirror + "image: {repository: a.example/team/hr}":  "mirror.example:5000/team/hr:dev",
		mirror + "image: {repository: 'registry:5000/hr'}": "mirror.example:5000/hr:dev",
		mirror + "image: {repository: team/hr}":            "mirror.example:5000/team/hr:dev",
	} {
		expectImage(t, chart(t, "helm4", namespace, values), want)
	}
	out, err := tool(t, "", "helm3", "template", "./chart", "--set", "image.tag=1.10")
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	expectImage(t, parse(t, out), "helm-remediator:1.10")
}

func TestEachShardHasItsDisruptionBudget(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{"": "maxUnavailable: 1", "minAvailable: 50%": "minAvailable: 50%", "maxUnavailable: 0": "maxUnavailable: 0"} {
		all := chart(t, "helm4", namespace, "{shards: [a], podDisruptionBudget: {enabled: true, "+values+"}}")
		for _, name := range []string{"helm-remediator", "helm-remediator-a"} {
			spec := decode[policyv1.PodDisruptionBudgetSpec](t, want)
			spec.Selector = typed[appsv1.Deployment](t, all, "Deployment/"+name).Spec.Selector
			NewWithT(t).Expect(typed[policyv1.PodDisruptionBudget](t, all, "PodDisruptionBudget/"+name).Spec).To(BeComparableTo(spec))
		}
	}
}

func TestNameOverridesReachEveryReference(t *testing.T) {
	t.Parallel()
	g, all := NewWithT(t), chart(t, "helm4", "team", `
nameOverride: fixer
fullnameOverride: team-fixer
serviceAccount: {name: robot, annotations: {example.com/role: fixer}}
crds: {enabled: false}
diagnoseOnly: true
approvers: {enabled: true}
networkPolicy: {enabled: true}
podDisruptionBudget: {enabled: true}
monitoring: {enabled: true, labels: {release: prometheus}}
`)
	g.Expect(all["ServiceAccount/robot"].GetAnnotations()).To(Equal(map[string]string{"example.com/role": "fixer"}))
	delete(all, "ServiceAccount/robot")
	for key, obj := range all {
		g.Expect(obj.GetName()).To(HavePrefix("team-fixer"), key)
		if obj.GetKind() == "ValidatingAdmissionPolicyBinding" {
			g.Expect(all).To(HaveKey("ValidatingAdmissionPolicy/" + typed[admissionv1.ValidatingAdmissionPolicyBinding](t, all, key).Spec.PolicyName))
		}
	}
	g.Expect(bindings(t, all, "team", "robot")).To(ConsistOf("team-fixer in all", "team-fixer-diagnose in all", "team-fixer-leader-election in team"))
	g.Expect(typed[admissionv1.ValidatingAdmissionPolicy](t, all, "ValidatingAdmissionPolicy/team-fixer-diagnose").Spec.MatchConditions).To(
		ConsistOf(HaveField("Expression", "request.userInfo.username == 'system:serviceaccount:team:robot'")))

	pod := typed[appsv1.Deployment](t, all, "Deployment/team-fixer").Spec.Template
	g.Expect(pod.Spec.ServiceAccountName).To(Equal("robot"))
	g.Expect(pod.Labels).To(Equal(map[string]string{"app.kubernetes.io/name": "fixer", partOf: "fixer"}))
	g.Expect(typed[networkingv1.NetworkPolicy](t, all, "NetworkPolicy/team-fixer").Spec.PodSelector.MatchLabels).To(Equal(map[string]string{partOf: "fixer"}))
	g.Expect(all["PodMonitor/team-fixer"].Object["spec"]).To(HaveKeyWithValue("selector", HaveKeyWithValue("matchLabels", map[string]any{partOf: "fixer"})))
	for _, kind := range []string{"PodMonitor", "PrometheusRule"} {
		g.Expect(all[kind+"/team-fixer"].GetLabels()).To(HaveKeyWithValue("release", "prometheus"))
	}
}

func TestSiteBringsItsOwnRBAC(t *testing.T) {
	t.Parallel()
	all := chart(t, "helm4", namespace, "{diagnoseOnly: true, rbac: {create: false}, serviceAccount: {create: false, name: robot}}")
	g := NewWithT(t)
	g.Expect(all).To(And(HaveKey(diagnosePolicy), Not(HaveKey(MatchRegexp(`Role|ServiceAccount`)))))
	g.Expect(podOf(t, all).Spec.ServiceAccountName).To(Equal("robot"))
}

func TestNetworkPolicyAdmitsOnlyItsPeers(t *testing.T) {
	t.Parallel()
	for from, want := range map[string]string{
		"[]":                                "null",
		"[{ipBlock: {cidr: 192.0.2.0/24}}]": "[{from: [{ipBlock: {cidr: 192.0.2.0/24}}], ports: [{port: http-prom, protocol: TCP}]}]",
	} {
		all := chart(t, "helm4", namespace, "networkPolicy: {enabled: true, from: "+from+"}")
		NewWithT(t).Expect(typed[networkingv1.NetworkPolicy](t, all, "NetworkPolicy/helm-remediator").Spec.Ingress).To(
			Equal(decode[[]networkingv1.NetworkPolicyIngressRule](t, want)))
	}
}

// A word that the controller refuses would leave the old pod running, with no limit.
func TestChartKnowsEveryRemedy(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	var schema struct {
		Properties struct {
			PermittedRemedies struct {
				Items struct{ Enum []v1alpha1.Remedy }
			}
		}
	}
	text, err := os.ReadFile("chart/values.schema.json")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(yaml.Unmarshal(text, &schema)).To(Succeed())
	g.Expect(schema.Properties.PermittedRemedies.Items.Enum).To(ConsistOf(append(v1alpha1.Remedies(), v1alpha1.RestoreBackup)))
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	const namespaced = "watchAllNamespaces: false, targetNamespaces: [shop]"
	for _, c := range [][2]string{
		{"lockdown: {enable: true}", "enable"},
		{"lockdown: {enabled: 'true'}", "enabled"},
		{"lockdown: {enabled: true, defaultServiceAccount: ''}", "defaultServiceAccount"},
		{"lockdown: {defaultServiceAccount: tenant}", "no effect without lockdown.enabled"},
		{"{global: {rbac: {create: false}}, allKinds: true}", "allKinds has no effect without rbac.create"},
		{"eventsAddr: notification-controller", "eventsAddr"},
		{"image: {tag: 1.10}", "tag"},
		{"mover: {labels: {tier: 1.10}}", "tier"},
		{"global: {imageRegistry: 'https://mirror.example'}", "imageRegistry"},
		{"permittedRemedies: [recreate-services]", "permittedRemedies"},
		{"shards: [a, a]", "shards"},
		{"shards: [" + strings.Repeat("a", 48) + "]", "too long for a label"},
		{"{shards: [a], extraArgs: [--watch-label-selector=a=b]}", "all shards the same releases"},
		{"{lockdown: {enabled: true}, rbacObjects: true}", "rbacObjects has no effect with lockdown.enabled"},
		{"{lockdown: {enabled: true}, allKinds: true}", "allKinds has no effect with lockdown.enabled"},
		{"{lockdown: {enabled: true}, " + namespaced + "}", "targetNamespaces has no effect with lockdown.enabled"},
		{"{diagnoseOnly: true, allKinds: true}", "allKinds has no effect with diagnoseOnly"},
		{"{rbac: {create: false}, workloadIdentity: true}", "workloadIdentity has no effect without rbac.create"},
		{"{rbac: {create: false}, " + namespaced + "}", "targetNamespaces has no effect without rbac.create"},
		{"targetNamespaces: [shop]", "targetNamespaces has no effect with watchAllNamespaces"},
		{"serviceAccount: {create: false, annotations: {a: b}}", "no effect without serviceAccount.create"},
		{"podDisruptionBudget: {enabled: true, minAvailable: 1, maxUnavailable: 1}", "not both"},
	} {
		_, err := tryChart(t, "helm3", namespace, c[0])
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(c[1])), c[0])
	}
}
