apiVersion: 1
providers:
  - name: slotpool
    folder: slotpool
    type: file
    options: { path: /etc/grafana/dashboards }
