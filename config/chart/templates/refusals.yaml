{{- /* Combinations that would install, and then not do what they say. */}}
{{- with .Values }}
{{- range $value, $on := pick . "rbacObjects" "allKinds" }}
  {{- if and $on $.Values.lockdown.enabled }}
    {{- fail (printf "%s has no effect with lockdown.enabled: give the right to the release's service account" $value) }}
  {{- else if and $on $.Values.diagnoseOnly }}
    {{- fail (printf "%s has no effect with diagnoseOnly, which repairs nothing" $value) }}
  {{- end }}
{{- end }}
{{- range $value, $on := pick . "rbacObjects" "allKinds" "workloadIdentity" "targetNamespaces" }}
  {{- if and $on (not (include "helm-remediator.rbac" $)) }}
    {{- fail (printf "%s has no effect without rbac.create: put the right into your own roles" $value) }}
  {{- end }}
{{- end }}
{{- if and (ne .lockdown.defaultServiceAccount "default") (not .lockdown.enabled) }}
  {{- fail "lockdown.defaultServiceAccount has no effect without lockdown.enabled" }}
{{- end }}
{{- if and .targetNamespaces .watchAllNamespaces }}
  {{- fail "targetNamespaces has no effect with watchAllNamespaces" }}
{{- end }}
{{- if and .targetNamespaces .lockdown.enabled }}
  {{- fail "targetNamespaces has no effect with lockdown.enabled: give the rights to the release's service account" }}
{{- end }}
{{- range $suffix, $_ := include "helm-remediator.shards" $ | fromJson }}
  {{- $label := print (include "helm-remediator.name" $) $suffix }}
  {{- if gt (len $label) 63 }}
    {{- fail (printf "%s is too long for a label: shorten nameOverride or the shard's name" $label) }}
  {{- end }}
{{- end }}
{{- if and .shards (regexMatch "--watch-label-selector" (join " " .extraArgs)) }}
  {{- fail "--watch-label-selector in extraArgs would give all shards the same releases" }}
{{- end }}
{{- if and .serviceAccount.annotations (not .serviceAccount.create) }}
  {{- fail "serviceAccount.annotations has no effect without serviceAccount.create" }}
{{- end }}
{{- if and (hasKey .podDisruptionBudget "minAvailable") (hasKey .podDisruptionBudget "maxUnavailable") }}
  {{- fail "podDisruptionBudget takes minAvailable or maxUnavailable, not both" }}
{{- end }}
{{- end }}
