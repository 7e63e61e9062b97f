{{- range $name := list "harbor-registry" "harbor-jobservice" }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
spec:
  {{- with $.Values.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  accessModes: [{{ $.Values.accessMode }}]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector: {app: {{ $name }}}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: {{ $name }}}
  template:
    metadata:
      labels: {app: {{ $name }}}
    spec:
      {{- include "pod" $ | nindent 6 }}
          command: [httpd, -f, -p, "8080", -h, /www]
          volumeMounts:
            - {name: storage, mountPath: /storage}
            - {name: programs, mountPath: /www/cgi-bin}
      volumes:
        - name: storage
          persistentVolumeClaim: {claimName: {{ $name }}}
        - name: programs
          configMap: {name: harbor, defaultMode: 0555}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: harbor
data:
  record: |
    #!/bin/sh
    echo "$QUERY_STRING" >>/storage/records && printf 'Content-Type: text/plain\r\n\r\n%s\n' "$QUERY_STRING"
