# Its log is the records that the registry has acknowledged.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: client
spec:
  selector:
    matchLabels: {app: client}
  template:
    metadata:
      labels: {app: client}
    spec:
      {{- include "pod" . | nindent 6 }}
          command:
            - sh
            - -c
            - |
              n=0
              while sleep 0.1; do
                n=$((n + 1))
                timeout 2 wget -q -O - "http://${HARBOR_REGISTRY_PORT#tcp://}/cgi-bin/record?$n" 2>/dev/null
              done
