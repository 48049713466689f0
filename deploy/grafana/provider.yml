apiVersion: 1
providers:
  - name: Sitewarden
    type: file
    options:
      path: /etc/grafana/dashboards
