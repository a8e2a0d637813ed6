# Workers exit until this has run, and are restarted.
apiVersion: batch/v1
kind: Job
metadata:
  name: rftbill-setup
spec:
  # A Job cannot be changed. Once it is gone, the next apply runs it again.
  ttlSecondsAfterFinished: 300
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: rftbill
          image: rftbill
          args: [setup]
          envFrom:
            - configMapRef: {name: rftbill}
          env:
            - {name: RFTBILL_CLICKHOUSE_SETUP_LOGIN_FILE, value: /secrets/login}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
      volumes:
        - name: secrets
          secret: {secretName: rftbill-setup}
