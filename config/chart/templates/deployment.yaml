{{- $image := include "helm-remediator.image" . }}
{{- range $suffix, $selector := include "helm-remediator.shards" . | fromJson }}
{{- with $ }}
{{- $name := print (include "helm-remediator.fullname" .) $suffix }}
{{- $labels := dict "app.kubernetes.io/name" (print (include "helm-remediator.name" .) $suffix) }}
{{- $annotations := dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) $labels .Values.deploymentLabels | toYaml | nindent 4 }}
  {{- with .Values.deploymentAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (dict "app.kubernetes.io/part-of" (include "helm-remediator.name" .)) $labels .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "helm-remediator.dev/mover-image" $image) .Values.podAnnotations $annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "helm-remediator.account" . | quote }}
      terminationGracePeriodSeconds: 10
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field, $value := pick .Values "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "volumes" "hostAliases" "dnsConfig" | merge (include "helm-remediator.inherited" . | fromJson) }}
      {{- if $value }}
      {{ $field }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: manager
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{- include "helm-remediator.args" (set (deepCopy .Values) "selector" $selector) | nindent 12 }}
          env:
            - name: MOVER_IMAGE
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['helm-remediator.dev/mover-image']"}
            - name: RUNTIME_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http-prom, containerPort: 8080}
            - {name: healthz, containerPort: 9440}
          livenessProbe:
            httpGet: {path: /healthz, port: healthz}
          readinessProbe:
            httpGet: {path: /readyz, port: healthz}
            periodSeconds: 2
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          {{- with .Values.volumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  {{- omit .Values.podDisruptionBudget "enabled" | default (dict "maxUnavailable" 1) | toYaml | nindent 2 }}
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
