//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// serviceYAML is a Service with further lines of spec. It selects no pod.
func serviceYAML(name string, spec ...string) string {
	text := fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata: {name: %s}\nspec:\n  selector: {app: none}\n  ports: [{port: 80}]\n", name)
	for _, line := range spec {
		text += "  " + line + "\n"
	}
	return text
}

const headless = "clusterIP: None"

// statefulSetYAML is a StatefulSet of writers, with a Service of the same name that reaches the first one.
// Each template is a claim template's name, class, access mode and size, separated by spaces.
func statefulSetYAML(name string, replicas int, templates ...string) string {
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

// shellPodSpec is a pod spec, on one line, that runs a script with the claims mounted under their names.
func shellPodSpec(restartPolicy, script string, claims ...string) string {
	var mounts, volumes []string
	for _, claim := range claims {
		mounts = append(mounts, fmt.Sprintf("{name: %[1]s, mountPath: /%[1]s}", claim))
		volumes = append(volumes, fmt.Sprintf("{name: %[1]s, persistentVolumeClaim: {claimName: %[1]s}}", claim))
	}
	return fmt.Sprintf("{restartPolicy: %s, terminationGracePeriodSeconds: 1, automountServiceAccountToken: false, "+
		"containers: [{name: shell, image: %s, command: [sh, -c, %q], volumeMounts: [%s]}], volumes: [%s]}",
		restartPolicy, harness.BusyboxImage, script, strings.Join(mounts, ", "), strings.Join(volumes, ", "))
}

const idleScript = "trap exit TERM; sleep 100000 & wait"

func podYAML(name, spec string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: %s}\nspec: %s\n", name, spec)
}

func jobYAML(name, script string, claims ...string) string {
	return fmt.Sprintf("apiVersion: batch/v1\nkind: Job\nmetadata: {name: %s}\nspec:\n  template: {spec: %s}\n",
		name, shellPodSpec("Never", script, claims...))
}

// workloadYAML is a Deployment or DaemonSet of idle pods with the label app=NAME.
func workloadYAML(kind, name string, claims ...string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: %[1]s
metadata: {name: %[2]s}
spec:
  selector: {matchLabels: {app: %[2]s}}
  template:
    metadata: {labels: {app: %[2]s}}
    spec: %[3]s
`, kind, name, shellPodSpec("Always", idleScript, claims...))
}

// withLabel adds a label, given as "key: value", to a workload's selector and its pods.
func withLabel(workload, name, label string) string {
	return edited(workload, "abels: {app: "+name+"}", "abels: {app: "+name+", "+label+"}")
}

func configMapYAML(name, value string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\nimmutable: true\ndata: {key: %q}\n", name, value)
}

// dataChart is a writer, "web", on the claim "data", and whatever else is given.
func dataChart(class, accessMode string, more ...string) harness.Chart {
	return harness.Templates(append(more, harness.Claim("data", class, accessMode, "1Gi"), harness.Writer("web", "data"))...)
}
