{{- /* make generate copies files/ from the kustomize manifests. Here they get the chart's names, and what the values add. */}}
{{- $values := .Values }}
{{- $files := list "rbac" "rbac-users" }}
{{- range $file, $on := dict "rbac-diagnose" $values.diagnoseOnly "rbac-volumes" (not $values.watchAllNamespaces) "approvers" $values.approvers.enabled }}
  {{- if $on }}{{ $files = append $files $file }}{{ end }}
{{- end }}
{{- $additions := dict
  "helm-remediator" (dict "impersonate" (and $values.diagnoseOnly $values.lockdown.enabled) "workload-identity" $values.workloadIdentity)
  "helm-remediator-repair" (dict "rbac-objects" $values.rbacObjects "all-kinds" $values.allKinds) }}
{{- $dropped := dict "helm-remediator-repair" (or $values.lockdown.enabled $values.diagnoseOnly) "helm-remediator-diagnose" $values.lockdown.enabled }}
{{- $account := include "helm-remediator.account" . }}

{{- range $file := $files }}
{{- range $.Files.Get (printf "files/%s.yaml" $file) | replace "\r" "" | splitList "\n---\n" }}
  {{- $object := fromYaml . }}
  {{- $was := $object.metadata.name }}
  {{- $name := print (include "helm-remediator.fullname" $) (trimPrefix "helm-remediator" $was) }}
  {{- $_ := set $object.metadata "name" $name }}
  {{- with $object.roleRef }}{{ $_ := set . "name" $name }}{{ end }}
  {{- range $object.subjects }}{{ $_ := set . "name" $account }}{{ $_ := set . "namespace" $.Release.Namespace }}{{ end }}

  {{- if eq $object.kind "ClusterRole" }}
    {{- if and $values.diagnoseOnly (eq $was "helm-remediator") }}
      {{- $_ := set $object "rules" ($.Files.Get "files/role-diagnose.yaml" | fromYaml).rules }}
    {{- else if and $values.diagnoseOnly (eq $was "helm-remediator-volumes") }}
      {{- $_ := set (first $object.rules) "verbs" (list "get") }}
    {{- end }}
    {{- range $addition, $on := get $additions $was | default dict }}
      {{- range $on | ternary ($.Files.Get (printf "files/%s.yaml" $addition) | fromYamlArray) list }}
        {{- $_ := set $object "rules" (append $object.rules .value) }}
      {{- end }}
    {{- end }}
  {{- else if eq $object.kind "ValidatingAdmissionPolicyBinding" }}
    {{- $_ := set $object.spec "policyName" $name }}
  {{- else if eq $object.kind "ValidatingAdmissionPolicy" }}
    {{- range $object.spec.matchConditions }}
      {{- $_ := set . "expression" (printf "request.userInfo.username == 'system:serviceaccount:%s:%s'" $.Release.Namespace $account) }}
    {{- end }}
  {{- end }}

  {{- $namespaces := hasPrefix "Role" $object.kind | ternary (list $.Release.Namespace) (list "") }}
  {{- if and (eq $object.kind "ClusterRoleBinding") (not $values.watchAllNamespaces) (ne $was "helm-remediator-volumes") }}
    {{- $_ := set $object "kind" "RoleBinding" }}
    {{- $namespaces = prepend (eq $was "helm-remediator" | ternary list $values.targetNamespaces) $.Release.Namespace | uniq }}
  {{- end }}
  {{- if or (hasPrefix "Validating" $object.kind) (and (contains "Role" $object.kind) (include "helm-remediator.rbac" $) (not (get $dropped $was))) }}
    {{- range $namespaces }}
      {{- if . }}{{ $_ := set $object.metadata "namespace" . }}{{ end }}
---
{{ toYaml $object }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
