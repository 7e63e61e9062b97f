{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Files.Get "files/network-policy.yaml" | fromYaml }}
{{- $_ := set $policy "metadata" (dict "name" (include "helm-remediator.fullname" .) "namespace" .Release.Namespace) }}
{{- $_ := set $policy.spec.podSelector.matchLabels "app.kubernetes.io/part-of" (include "helm-remediator.name" .) }}
{{- $_ := set (first $policy.spec.ingress) "from" .Values.networkPolicy.from }}
{{- /* A rule with no peer would admit everybody. */}}
{{- if not .Values.networkPolicy.from }}{{ $_ := unset $policy.spec "ingress" }}{{ end }}
{{ toYaml $policy }}
{{- end }}
