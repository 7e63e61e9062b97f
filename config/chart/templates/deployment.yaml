apiVersion: apps/v1
kind: Deployment
metadata:
  name: helm-remediator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: helm-remediator
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: helm-remediator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: helm-remediator
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
        helm-remediator.dev/mover-image: {{ include "helm-remediator.image" .Values.image | quote }}
    spec:
      serviceAccountName: helm-remediator
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $field }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: manager
          image: {{ include "helm-remediator.image" .Values.image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{- include "helm-remediator.args" .Values | nindent 12 }}
          env:
            - name: MOVER_IMAGE
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['helm-remediator.dev/mover-image']"}
            - name: RUNTIME_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: http-prom, containerPort: 8080}
            - {name: healthz, containerPort: 9440}
          livenessProbe:
            httpGet: {path: /healthz, port: healthz}
          readinessProbe:
            httpGet: {path: /readyz, port: healthz}
            periodSeconds: 2
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
