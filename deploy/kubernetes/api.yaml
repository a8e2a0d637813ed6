apiVersion: apps/v1
kind: Deployment
metadata:
  name: rftbill-api
spec:
  replicas: 2
  selector:
    matchLabels: &labels {app.kubernetes.io/name: rftbill, app.kubernetes.io/component: api}
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: rftbill
          image: rftbill
          args: [api, --host, 0.0.0.0, --port, "8000"]
          envFrom:
            - configMapRef: {name: rftbill}
          env:
            - {name: RFTBILL_CLICKHOUSE_API_LOGIN_FILE, value: /secrets/login}
          ports:
            - {name: http, containerPort: 8000}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
      volumes:
        - name: secrets
          secret: {secretName: rftbill-api}
---
apiVersion: v1
kind: Service
metadata:
  name: rftbill-api
spec:
  selector: {app.kubernetes.io/name: rftbill, app.kubernetes.io/component: api}
  ports:
    - {name: http, port: 80, targetPort: http}
