{{- $optIns := dict "rbacObjects" "files/rbac-objects.yaml" "allKinds" "files/all-kinds.yaml" }}
{{- range $value, $_ := $optIns }}
  {{- if and $.Values.lockdown.enabled (get $.Values $value) }}
    {{- fail (printf "%s has no effect with lockdown.enabled: give the right to the release's service account" $value) }}
  {{- end }}
{{- end }}
{{- /* make generate copies files/ from the kustomize manifests. */}}
{{- range $path := list "files/rbac.yaml" "files/rbac-users.yaml" }}
{{- range $.Files.Get $path | replace "\r" "" | splitList "\n---\n" }}
  {{- $object := fromYaml . }}
  {{- $repairs := eq $object.metadata.name "helm-remediator-repair" }}
  {{- if not (hasPrefix "Cluster" $object.kind) }}
    {{- $_ := set $object.metadata "namespace" $.Release.Namespace }}
  {{- end }}
  {{- range $object.subjects }}
    {{- $_ := set . "namespace" $.Release.Namespace }}
  {{- end }}
  {{- range $value, $file := $optIns }}
    {{- if and (get $.Values $value) $repairs $object.rules }}
      {{- range $.Files.Get $file | fromYamlArray }}
        {{- $_ := set $object "rules" (append $object.rules .value) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- if and $.Values.workloadIdentity (eq $object.metadata.name "helm-remediator") $object.rules }}
    {{- range $.Files.Get "files/workload-identity.yaml" | fromYamlArray }}
      {{- $_ := set $object "rules" (append $object.rules .value) }}
    {{- end }}
  {{- end }}
  {{- if not (and $repairs $.Values.lockdown.enabled) }}
---
{{ toYaml $object }}
  {{- end }}
{{- end }}
{{- end }}
