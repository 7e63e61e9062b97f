package harness

import (
	"fmt"
	"strings"
)

// Claim is the YAML of a claim.
func Claim(name, class, accessMode, size string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %s}
spec:
  storageClassName: %s
  accessModes: [%s]
  resources: {requests: {storage: %s}}
`, name, class, accessMode, size)
}

// Writer is the YAML of a Deployment and a Service, both with this name, for a writer that records
// to each of the claims. Its pod has the label app=NAME and passes the restricted level.
func Writer(name string, claims ...string) string {
	var dirs, mounts, volumes []string
	for _, claim := range claims {
		dirs = append(dirs, "/"+claim)
		mounts = append(mounts, fmt.Sprintf("{name: %[1]s, mountPath: /%[1]s}", claim))
		volumes = append(volumes, fmt.Sprintf("{name: %[1]s, persistentVolumeClaim: {claimName: %[1]s}}", claim))
	}
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 5
      securityContext:
        runAsNonRoot: true
        runAsUser: 10000
        runAsGroup: 10000
        fsGroup: 10000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: writer
        image: %[2]s
        args: [%[3]s]
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 1, timeoutSeconds: 5}
        volumeMounts: [%[4]s]
      volumes: [%[5]s]
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec:
  selector: {app: %[1]s}
  ports: [{port: 80, targetPort: 8080}]
`, name, WriterImage, strings.Join(dirs, ", "), strings.Join(mounts, ", "), strings.Join(volumes, ", "))
}
