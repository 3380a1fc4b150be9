# For deploy/compose. The dashboards take any data source of these two types.
apiVersion: 1
datasources:
  - name: Prometheus
    uid: cuelight-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 1s # The scrape interval, from which Grafana works out $__rate_interval.
  - name: ClickHouse
    uid: cuelight-clickhouse
    type: grafana-clickhouse-datasource
    jsonData:
      host: clickhouse
      port: 8123
      protocol: http
      username: default
      defaultDatabase: cuelight
    secureJsonData:
      password: $CLICKHOUSE_PASSWORD
