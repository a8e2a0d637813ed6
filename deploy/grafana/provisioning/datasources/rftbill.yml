# Dashboards and alerts know these by uid. For your own servers, change all else.
apiVersion: 1
datasources:
  - name: ClickHouse
    uid: rftbill-clickhouse
    type: grafana-clickhouse-datasource
    isDefault: true
    jsonData:
      host: clickhouse
      port: 9000
      protocol: native
      defaultDatabase: billing
      username: rftbill_grafana
    secureJsonData:
      password: $__file{/secrets/grafana/password}
  - name: Prometheus
    uid: rftbill-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData:
      timeInterval: 10s
