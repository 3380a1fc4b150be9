apiVersion: 1
providers:
  - name: cuelight
    folder: cuelight
    type: file
    options:
      path: /etc/cuelight/dashboards # Mount dashboards/json here.
