{{- /* A template, because Helm never upgrades crds/. Deleting it would delete every Remediation and snapshot. */}}
{{- if .Values.crds.enabled }}
{{- $crd := .Files.Get "files/helm-remediator.dev_remediations.yaml" | fromYaml }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
{{ toYaml $crd }}
{{- end }}
