# Serves the ConfigMap "charts" as a Helm repository, so that the demo needs no registry.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: charts
spec:
  selector:
    matchLabels: {app: charts}
  template:
    metadata:
      labels: {app: charts}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsNonRoot: true
        runAsUser: 10000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: busybox
          image: busybox
          command: [httpd, -f, -p, "8080", -h, /charts]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: charts, mountPath: /charts}]
      volumes:
        - name: charts
          configMap: {name: charts}
