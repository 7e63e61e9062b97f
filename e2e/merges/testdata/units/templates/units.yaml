{{- range $name, $unit := .Values.units }}
{{- if $unit.enabled }}
{{- with $unit.source }}
---
{{ toYaml . }}
{{- end }}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: {{ $name }}}
spec:
  {{- toYaml $unit.kustomization_spec | nindent 2 }}
  patches:
  - target: {kind: HelmRelease}
    patch: {{ toYaml $unit.helmrelease | toJson }}
  - target: {kind: HelmRelease}
    patch: '[{"op": "replace", "path": "/metadata/name", "value": "{{ $unit.helmrelease.metadata.name }}"}]'
{{- end }}
{{- end }}
