# Leave this file out if Grafana already has a Prometheus: each dashboard lets you choose one.
apiVersion: 1

datasources:
  - name: Prometheus
    uid: gpuwatch-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 15s  # the scrape interval, from which Grafana works out its steps
