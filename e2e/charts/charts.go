// Package charts holds the YAML templates from which tests make their charts.
package charts

import (
	"fmt"
	"strings"

	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// Service is a Service with further lines of spec. It selects no pod.
func Service(name string, spec ...string) string {
	text := fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata: {name: %s}\nspec:\n  selector: {app: none}\n  ports: [{port: 80}]\n", name)
	for _, line := range spec {
		text += "  " + line + "\n"
	}
	return text
}

// Headless is a line of a Service's spec.
const Headless = "clusterIP: None"

// StatefulSet is a StatefulSet of writers, with a Service of the same name that reaches the first one.
// Each template is a claim template's name, class, access mode and size, separated by spaces.
func StatefulSet(name string, replicas int, templates ...string) string {
	var dirs, mounts, claims []string
	for _, template := range templates {
		part := strings.Fields(template)
		dirs = append(dirs, "/"+part[0])
		mounts = append(mounts, fmt.Sprintf("{name: %[1]s, mountPath: /%[1]s}", part[0]))
		claims = append(claims, fmt.Sprintf(
			"{metadata: {name: %s}, spec: {storageClassName: %s, accessModes: [%s], resources: {requests: {storage: %s}}}}",
			part[0], part[1], part[2], part[3]))
	}
	return fmt.Sprintf(`apiVersion: apps/v1
kind: StatefulSet
metadata: {name: %[1]s}
spec:
  replicas: %[2]d
  serviceName: %[1]s
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 5
      containers:
      - name: writer
        image: %[3]s
        args: [%[4]s]
        readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 1, timeoutSeconds: 5}
        volumeMounts: [%[5]s]
      securityContext: {runAsUser: 10000, fsGroup: 10000, fsGroupChangePolicy: OnRootMismatch}
  volumeClaimTemplates: [%[6]s]
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec:
  selector: {statefulset.kubernetes.io/pod-name: %[1]s-0}
  ports: [{port: 80, targetPort: 8080}]
`, name, replicas, harness.WriterImage, strings.Join(dirs, ", "), strings.Join(mounts, ", "), strings.Join(claims, ", "))
}

// ShellPodSpec is a pod spec, on one line, that runs a script with the claims mounted under their names.
func ShellPodSpec(restartPolicy, script string, claims ...string) string {
	var mounts, volumes []string
	for _, claim := range claims {
		mounts = append(mounts, fmt.Sprintf("{name: %[1]s, mountPath: /%[1]s}", claim))
		volumes = append(volumes, fmt.Sprintf("{name: %[1]s, persistentVolumeClaim: {claimName: %[1]s}}", claim))
	}
	return fmt.Sprintf("{restartPolicy: %s, terminationGracePeriodSeconds: 1, automountServiceAccountToken: false, "+
		"containers: [{name: shell, image: %s, command: [sh, -c, %q], volumeMounts: [%s]}], volumes: [%s]}",
		restartPolicy, harness.BusyboxImage, script, strings.Join(mounts, ", "), strings.Join(volumes, ", "))
}

// IdleScript runs until its pod is stopped.
const IdleScript = "trap exit TERM; sleep 100000 & wait"

// Pod is a bare pod with a spec on one line.
func Pod(name, spec string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: %s}\nspec: %s\n", name, spec)
}

// Job runs a script once, with the claims mounted under their names.
func Job(name, script string, claims ...string) string {
	return fmt.Sprintf("apiVersion: batch/v1\nkind: Job\nmetadata: {name: %s}\nspec:\n  template: {spec: %s}\n",
		name, ShellPodSpec("Never", script, claims...))
}

// Hook is a Job that runs once before each upgrade, and that Helm deletes only if it has succeeded.
func Hook(name, script string, claims ...string) string {
	return fmt.Sprintf("apiVersion: batch/v1\nkind: Job\nmetadata: {name: %s, annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: hook-succeeded}}\n"+
		"spec: {backoffLimit: 0, template: {spec: %s}}\n", name, ShellPodSpec("Never", script, claims...))
}

// Workload is a Deployment or DaemonSet of idle pods with the label app=NAME.
func Workload(kind, name string, claims ...string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: %[1]s
metadata: {name: %[2]s}
spec:
  selector: {matchLabels: {app: %[2]s}}
  template:
    metadata: {labels: {app: %[2]s}}
    spec: %[3]s
`, kind, name, ShellPodSpec("Always", IdleScript, claims...))
}

// WithLabel adds a label, given as "key: value", to a workload's selector and its pods.
func WithLabel(workload, name, label string) string {
	return Edited(workload, "abels: {app: "+name+"}", "abels: {app: "+name+", "+label+"}")
}

// ConfigMap is immutable, and has the one key "key".
func ConfigMap(name, value string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\nimmutable: true\ndata: {key: %q}\n", name, value)
}

// Data is a writer, "web", on the claim "data", and whatever else is given.
func Data(class, accessMode string, more ...string) harness.Chart {
	return harness.Templates(append(more, harness.Claim("data", class, accessMode, "1Gi"), harness.Writer("web", "data"))...)
}

// Midway is a chart whose change needs both a migration and a new Service.
func Midway(changed bool) harness.Chart {
	if changed {
		return Data(provisioner.Shared, RWX, Service("peers", Headless))
	}
	return Data(provisioner.Shared, RWO, Service("peers"))
}

// SharedClaim is a claim of 1Gi in the class that offers every access mode.
func SharedClaim(name, accessMode string) string {
	return harness.Claim(name, provisioner.Shared, accessMode, "1Gi")
}

// RWO and RWX are access modes, for YAML and for typed fields alike.
const (
	RWO = "ReadWriteOnce"
	RWX = "ReadWriteMany"
)

// Edited applies pairs of old and new text to a template, and fails if one does not occur.
func Edited(template string, pairs ...string) string {
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(template, pairs[i]) {
			panic(fmt.Sprintf("%q is not in:\n%s", pairs[i], template))
		}
		template = strings.ReplaceAll(template, pairs[i], pairs[i+1])
	}
	return template
}

// Binding is a RoleBinding or ClusterRoleBinding of a cluster role.
func Binding(kind, name, role, subject string) string {
	return fmt.Sprintf(`apiVersion: rbac.authorization.k8s.io/v1
kind: %s
metadata: {name: %s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %s}
subjects: [%s]
`, kind, name, role, subject)
}

// SmallData and LargeData are claim templates for StatefulSet.
const (
	SmallData = "data " + provisioner.Standard + " " + RWO + " 1Gi"
	LargeData = "data " + provisioner.Standard + " " + RWO + " 2Gi"
)

// GrowingData returns a claim template for StatefulSet whose class can expand.
func GrowingData(size string) string {
	return "data " + provisioner.Expandable + " " + RWO + " " + size
}
