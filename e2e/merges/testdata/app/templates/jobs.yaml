{{- if ne .Values.job "none" }}
apiVersion: batch/v1
kind: Job
metadata: {name: {{ .Release.Name }}-setup}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: job, image: "job:v1", command: [{{ .Values.job }}]}]
{{- end }}
{{- if eq .Values.hook "claim" }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-dumps
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
{{- else if ne .Values.hook "none" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  annotations:
    helm.sh/hook: {{ eq .Values.hook "leftover" | ternary "pre-install,pre-upgrade" "pre-upgrade" }}
    helm.sh/hook-delete-policy: {{ eq .Values.hook "leftover" | ternary "hook-failed" "before-hook-creation" }}
spec:
  template:
    spec:
      restartPolicy: {{ eq .Values.hook "invalid" | ternary "Always" "Never" }}
      containers: [{name: job, image: {{ .Values.image | quote }}}]
{{- end }}
