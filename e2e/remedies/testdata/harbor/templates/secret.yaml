apiVersion: v1
kind: Secret
{{ include "harbor.metadata" (dict "name" "core" "Values" .Values) }}
stringData:
  key: random-{{ randAlphaNum 16 }}
