apiVersion: 1
providers:
  - name: damstream
    folder: damstream
    type: file
    options:
      path: /etc/grafana/dashboards
