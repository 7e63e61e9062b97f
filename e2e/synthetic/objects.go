package synthetic

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/helm-remediator/helm-remediator/e2e/charts"
)

// Object is one document of the chart.
type Object struct{ apiVersion, kind, name, body string }

const podTemplate = `{metadata: {labels: {app: NAME}}, spec: {serviceAccountName: NAME, containers: [{
    name: main, image: "registry.example.com/platform/component:v1.24.3", args: [--config=/etc/unit/unit.conf],
    envFrom: [{secretRef: {name: NAME}}], ports: [{name: http, containerPort: 8080}],
    resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 512Mi}},
    readinessProbe: {httpGet: {path: /ready, port: http}}, volumeMounts: [{name: config, mountPath: /etc/unit}]}],
    volumes: [{name: config, configMap: {name: NAME}}]}}`

// mix is a chart of 50 objects, none of which runs a pod. In a body, NAME is the object's name, and TOKEN a password of its own.
// An upgrade replaces a text in the first object of a kind.
var mix = []struct {
	count                  int
	apiVersion, kind, body string
	old, upgraded          string
}{
	{count: 6, apiVersion: "v1", kind: "ServiceAccount", body: "automountServiceAccountToken: false"},
	{count: 6, apiVersion: "v1", kind: "Secret", body: "type: Opaque\ndata: {token: TOKEN}"},
	{count: 12, apiVersion: "v1", kind: "ConfigMap", body: "data: {unit.conf: " + strings.Repeat("setting=value;", 70) + "}"},
	{count: 3, apiVersion: "rbac.authorization.k8s.io/v1", kind: "Role", body: `rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]`},
	{
		count: 3, apiVersion: "rbac.authorization.k8s.io/v1", kind: "RoleBinding",
		body: "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: NAME}\nsubjects: [{kind: ServiceAccount, name: NAME}]",
	},
	{
		count: 8, apiVersion: "v1", kind: "Service", old: "type: ClusterIP", upgraded: "type: ClusterIP, clusterIP: None",
		body: "spec: {type: ClusterIP, selector: {app: NAME}, ports: [{name: http, port: 80, targetPort: http}]}",
	},
	{
		count: 6, apiVersion: "apps/v1", kind: "Deployment",
		body: "spec: {replicas: 0, selector: {matchLabels: {app: NAME}}, template: " + podTemplate + "}",
	},
	{
		count: 2, apiVersion: "apps/v1", kind: "StatefulSet", old: "1Gi", upgraded: "2Gi",
		body: "spec: {replicas: 0, serviceName: NAME, selector: {matchLabels: {app: NAME}}, template: " + podTemplate + ", " +
			"volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}",
	},
	{
		count: 1, apiVersion: "batch/v1", kind: "CronJob",
		body: `spec: {suspend: true, schedule: "@daily", jobTemplate: {spec: {template: {spec: ` + charts.ShellPodSpec("Never", "true") + "}}}}",
	},
	{count: 2, apiVersion: "networking.k8s.io/v1", kind: "NetworkPolicy", body: "spec: {podSelector: {matchLabels: {app: NAME}}, ingress: [{ports: [{port: http}]}]}"},
	{count: 1, apiVersion: "policy/v1", kind: "PodDisruptionBudget", body: "spec: {maxUnavailable: 1, selector: {matchLabels: {app: NAME}}}"},
}

// Objects returns the chart's objects, before or after the upgrade.
func (r *Release) Objects(upgraded bool) (objects []Object) {
	for _, kind := range mix {
		for i := range kind.count {
			name := fmt.Sprintf("%s-component-%d", r.HR.Name, i)
			token := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%.16x", sha256.Sum256([]byte(name))))
			body := strings.NewReplacer("NAME", name, "TOKEN", token).Replace(kind.body)
			if upgraded && i == 0 && kind.old != "" {
				body = charts.Edited(body, kind.old, kind.upgraded)
			}
			objects = append(objects, Object{kind.apiVersion, kind.kind, name, body})
		}
	}
	return objects
}

// document's last label keeps kube-proxy from writing rules for the fleet's Services.
func (r *Release) document(o Object) string {
	return fmt.Sprintf(`apiVersion: %[1]s
kind: %[2]s
metadata:
  name: %[3]s
  namespace: %[4]s
  labels:
    app.kubernetes.io/instance: %[5]s
    app.kubernetes.io/managed-by: Helm
    helm.toolkit.fluxcd.io/name: %[5]s
    helm.toolkit.fluxcd.io/namespace: %[4]s
    service.kubernetes.io/service-proxy-name: none
%[6]s
`, o.apiVersion, o.kind, o.name, r.HR.Namespace, r.HR.Name, o.body)
}
