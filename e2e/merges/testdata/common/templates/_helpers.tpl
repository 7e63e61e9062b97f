{{- define "selector" -}}
{app: {{ .Chart.Name }}, release: {{ .Release.Name }}, tier: {{ .Values.tier }}}
{{- end }}

{{- define "claim" -}}
{accessModes: [{{ .Values.accessMode }}], storageClassName: {{ .Values.class }}, resources: {requests: {storage: {{ .Values.size }}}}}
{{- end }}
