{{- define "helm-remediator.image" -}}
{{ .repository }}:{{ .tag }}{{ with .digest }}@{{ . }}{{ end }}
{{- end }}

{{/* A map as a flag takes it: a=1,b=2 */}}
{{- define "helm-remediator.pairs" -}}
{{- $pairs := list }}
{{- range $key, $value := . }}{{ $pairs = append $pairs (printf "%s=%v" $key $value) }}{{ end }}
{{- join "," $pairs }}
{{- end }}

{{- define "helm-remediator.args" -}}
{{- $args := list "controller" "--enable-leader-election" "--mover-image=$(MOVER_IMAGE)" }}
{{- $flags := dict
  "default-service-account" (ternary .lockdown.defaultServiceAccount "" (eq .lockdown.enabled true))
  "events-addr" .eventsAddr
  "mover-requests" (include "helm-remediator.pairs" .mover.requests)
  "mover-limits" (include "helm-remediator.pairs" .mover.limits)
  "mover-node-selector" (include "helm-remediator.pairs" .mover.nodeSelector)
  "mover-tolerations" (join "," .mover.tolerations)
  "mover-pull-secrets" (join "," .mover.pullSecrets) }}
{{- range $flag, $value := $flags }}
  {{- if $value }}{{ $args = append $args (printf "--%s=%s" $flag $value) }}{{ end }}
{{- end }}
{{- concat $args (.extraArgs | default list) | toYaml }}
{{- end }}
