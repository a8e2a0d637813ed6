# A worker keeps nothing on disk, so it needs no StatefulSet. Replicas beyond the partition count sit idle.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rftbill-worker
spec:
  replicas: 2
  selector:
    matchLabels: &labels {app.kubernetes.io/name: rftbill, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9108"}
    spec:
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: rftbill
          image: rftbill
          args: [worker]
          envFrom:
            - configMapRef: {name: rftbill}
          env:
            - {name: RFTBILL_CLICKHOUSE_WORKER_LOGIN_FILE, value: /secrets/login}
            - {name: RFTBILL_METRICS_HOST, value: 0.0.0.0}
            - {name: RFTBILL_METRICS_PORT, value: "9108"}
          ports:
            - {name: metrics, containerPort: 9108}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
      volumes:
        - name: secrets
          secret: {secretName: rftbill-worker}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rftbill-worker
spec:
  maxUnavailable: 1
  # In an outage no worker is ready, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: rftbill, app.kubernetes.io/component: worker}
