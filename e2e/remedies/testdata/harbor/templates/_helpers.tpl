{{- define "harbor.metadata" -}}
metadata:
  name: harbor-{{ .name }}
  labels:
    app: harbor
    {{- with .Values.tier }}
    tier: {{ . }}
    {{- end }}
{{- end }}
