apiVersion: 1
providers:
  - name: rftbill
    folder: rftbill
    type: file
    options:
      path: /etc/grafana/dashboards
