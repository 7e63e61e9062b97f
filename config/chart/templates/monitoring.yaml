{{- if .Values.monitoring.enabled }}
{{- range $path, $_ := .Files.Glob "files/prometheus-*.yaml" }}
  {{- $object := $.Files.Get $path | fromYaml }}
  {{- $_ := set $object.metadata "namespace" $.Release.Namespace }}
  {{- with $.Values.monitoring.labels }}
    {{- $_ := set $object.metadata "labels" . }}
  {{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
