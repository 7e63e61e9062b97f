apiVersion: apps/v1
kind: Deployment
metadata:
  name: helm-remediator
  labels:
    app.kubernetes.io/name: helm-remediator
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: helm-remediator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: helm-remediator
        app.kubernetes.io/part-of: helm-remediator
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
        helm-remediator.dev/mover-image: helm-remediator:dev
    spec:
      serviceAccountName: helm-remediator
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: helm-remediator:dev
          imagePullPolicy: IfNotPresent
          args:
            - controller
            - --enable-leader-election
            - --mover-image=$(MOVER_IMAGE)
          env:
            - name: MOVER_IMAGE
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['helm-remediator.dev/mover-image']"}
            - name: RUNTIME_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: http-prom, containerPort: 8080}
            - {name: healthz, containerPort: 9440}
          livenessProbe:
            httpGet: {path: /healthz, port: healthz}
          readinessProbe:
            httpGet: {path: /readyz, port: healthz}
            periodSeconds: 2
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
