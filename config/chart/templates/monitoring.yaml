{{- if .Values.monitoring.enabled }}
{{- $monitor := .Files.Get "files/prometheus-monitor.yaml" | fromYaml }}
{{- $_ := set $monitor.spec.selector.matchLabels "app.kubernetes.io/part-of" (include "helm-remediator.name" .) }}
{{- $rules := .Files.Get "files/prometheus-rules.yaml" | fromYaml }}
{{- $group := first $rules.spec.groups }}
{{- range $selector := include "helm-remediator.shards" . | fromJson }}
  {{- if $selector }}
    {{- $rule := ($.Files.Get "files/alerts.yaml" | fromYamlArray | first).value }}
    {{- $_ := set $rule "expr" (printf "absent(helm_remediator_info{selector=%q})" $selector) }}
    {{- $_ := set $group "rules" (append $group.rules $rule) }}
  {{- end }}
{{- end }}
{{- range $object := list $monitor $rules }}
  {{- $_ := set $object "metadata" (dict "name" (include "helm-remediator.fullname" $) "namespace" $.Release.Namespace) }}
  {{- with $.Values.monitoring.labels }}
    {{- $_ := set $object.metadata "labels" . }}
  {{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
