{{- define "helm-remediator.name" -}}
{{ .Values.nameOverride | default "helm-remediator" }}
{{- end }}

{{- define "helm-remediator.fullname" -}}
{{ .Values.fullnameOverride | default (include "helm-remediator.name" .) }}
{{- end }}

{{- define "helm-remediator.account" -}}
{{ .Values.serviceAccount.name | default (include "helm-remediator.fullname" .) }}
{{- end }}

{{- define "helm-remediator.image" -}}
{{- $repository := .Values.image.repository }}
{{- with .Values.global.imageRegistry }}
  {{- /* A first part is a registry if it has a dot or a port. */}}
  {{- $repository = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $repository "") }}
{{- end }}
{{- $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* Not empty if roles and bindings are made. */}}
{{- define "helm-remediator.rbac" -}}
{{ if and .Values.rbac.create (dig "rbac" "create" true .Values.global) }}true{{ end }}
{{- end }}

{{/* The pod's fields that global has defaults for. Some charts list pull secrets as plain names. */}}
{{- define "helm-remediator.inherited" -}}
{{- $secrets := list }}
{{- range .Values.imagePullSecrets | default .Values.global.imagePullSecrets }}
  {{- $secrets = append $secrets (kindIs "string" . | ternary (dict "name" .) .) }}
{{- end }}
{{- dict "imagePullSecrets" $secrets "priorityClassName" (.Values.priorityClassName | default .Values.global.priorityClassName) | toJson }}
{{- end }}

{{/* Each controller's label selector, by the end of its name. */}}
{{- define "helm-remediator.shards" -}}
{{- $shards := dict "" (empty .Values.shards | ternary "" "!sharding.fluxcd.io/key") }}
{{- range .Values.shards }}{{ $_ := set $shards (print "-" .) (print "sharding.fluxcd.io/key=" .) }}{{ end }}
{{- toJson $shards }}
{{- end }}

{{/* A map as a flag takes it: a=1,b=2 */}}
{{- define "helm-remediator.pairs" -}}
{{- $pairs := list }}
{{- range $key, $value := . }}{{ $pairs = append $pairs (printf "%s=%v" $key $value) }}{{ end }}
{{- join "," $pairs }}
{{- end }}

{{- define "helm-remediator.args" -}}
{{- $args := list "controller" "--enable-leader-election" "--mover-image=$(MOVER_IMAGE)" }}
{{- $switches := dict
  "--diagnose-only" .diagnoseOnly
  "--paused" .paused
  "--pprof" .pprof
  "--no-root-movers" (not .mover.allowRoot)
  "--watch-all-namespaces=false" (not .watchAllNamespaces) }}
{{- range $flag, $on := $switches }}
  {{- if $on }}{{ $args = append $args $flag }}{{ end }}
{{- end }}
{{- $flags := dict
  "default-service-account" (ternary .lockdown.defaultServiceAccount "" (eq .lockdown.enabled true))
  "events-addr" .eventsAddr
  "permitted-remedies" (join "," .permittedRemedies)
  "watch-label-selector" .selector
  "mover-requests" (include "helm-remediator.pairs" .mover.requests)
  "mover-limits" (include "helm-remediator.pairs" .mover.limits)
  "mover-priority-class" .mover.priorityClassName
  "mover-node-selector" (include "helm-remediator.pairs" .mover.nodeSelector)
  "mover-tolerations" (join "," .mover.tolerations)
  "mover-pull-secrets" (join "," .mover.pullSecrets) }}
{{- range $flag, $value := $flags }}
  {{- if $value }}{{ $args = append $args (printf "--%s=%s" $flag $value) }}{{ end }}
{{- end }}
{{- range $flag, $pairs := dict "mover-label" .mover.labels "mover-annotation" .mover.annotations }}
  {{- range $key, $value := $pairs }}{{ $args = append $args (printf "--%s=%s=%s" $flag $key $value) }}{{ end }}
{{- end }}
{{- concat $args (.extraArgs | default list) | toYaml }}
{{- end }}
