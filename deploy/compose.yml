# Prometheus and Grafana for a box that has neither, beside the gpuwatch service:
#
#   GRAFANA_PASSWORD=... docker compose -f deploy/compose.yml up -d
#
# gpuwatch itself stays on the host, where it can see every process. See docs/fleet.md.
name: gpuwatch

x-server: &server
  restart: unless-stopped
  # gpuwatch listens on the host's 127.0.0.1, which no other network mode can reach.
  network_mode: host
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

services:
  prometheus:
    <<: *server
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --web.listen-address=127.0.0.1:9090
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --storage.tsdb.retention.size=10GB
    volumes:
      - ./prometheus:/etc/prometheus:ro,z
      - prometheus:/prometheus

  grafana:
    <<: *server
    image: grafana/grafana:13.2.3
    depends_on: [prometheus]
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      # Every user of the box can reach its loopback, so there is no default password.
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the Grafana user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/gpuwatch/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    volumes:
      - ../grafana:/etc/grafana/gpuwatch:ro,z
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro,z
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro,z
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  grafana:
