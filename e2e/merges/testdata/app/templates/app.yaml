{{- if eq .Values.note "unreadable" }}{{ fail "the note cannot be read" }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {note: {{ .Values.note }}}
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {{ include "selector" . }}
  ports: [{port: 80}]
  {{- if eq .Values.service "headless" }}
  clusterIP: None
  {{- end }}
---
apiVersion: apps/v1
kind: {{ eq .Values.storage "template" | ternary "StatefulSet" "Deployment" }}
metadata: {name: {{ .Release.Name }}}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ include "selector" . }}
  template:
    metadata:
      labels: {{ include "selector" . }}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: {{ .Values.image }}
        volumeMounts: [{name: {{ .Values.claim }}, mountPath: /data}]
  {{- if eq .Values.storage "template" }}
  serviceName: {{ .Release.Name }}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: {{ .Values.retention }}, whenScaled: {{ .Values.retention }}}
  volumeClaimTemplates:
  - metadata: {name: {{ .Values.claim }}}
    spec: {{ include "claim" . }}
  {{- else }}
      volumes:
      - name: {{ .Values.claim }}
        {{- if eq .Values.storage "claim" }}
        persistentVolumeClaim: {claimName: {{ .Release.Name }}-{{ .Values.claim }}}
        {{- else if eq .Values.storage "existing" }}
        persistentVolumeClaim: {claimName: {{ .Chart.Name }}-files}
        {{- else }}
        emptyDir: {}
        {{- end }}
  {{- end }}
{{- if eq .Values.storage "claim" }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-{{ .Values.claim }}
  {{- if eq .Values.policy "keep" }}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
spec: {{ include "claim" . }}
{{- end }}
