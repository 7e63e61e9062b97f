{{- range $name := list "registry" "jobservice" }}
{{- $metadata := include "harbor.metadata" (dict "name" $name "Values" $.Values) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
{{ $metadata }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  storageClassName: {{ $.Values.storageClass }}
  accessModes: [{{ $.Values.accessMode }}]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: Service
{{ $metadata }}
spec:
  selector: {app: harbor, component: {{ $name }}}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
{{ $metadata }}
spec:
  replicas: 1
  {{- with $.Values.strategy }}
  strategy: {type: {{ . }}}
  {{- end }}
  selector:
    matchLabels: {app: harbor, component: {{ $name }}}
  template:
    metadata:
      labels: {app: harbor, component: {{ $name }}}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 5
      securityContext:
        runAsNonRoot: true
        runAsUser: 10000
        fsGroup: 10000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ $name }}
          image: test.local/writer:1
          args: [/storage]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          readinessProbe:
            httpGet: {path: /ready, port: 8080}
            periodSeconds: 1
            timeoutSeconds: 5
          volumeMounts: [{name: storage, mountPath: /storage}]
      volumes:
        - name: storage
          persistentVolumeClaim: {claimName: harbor-{{ $name }}}
{{- end }}
