# railwatch on a simulated node, with Prometheus, Alertmanager and Grafana. It needs no GPU.
# node.yaml turns it to the real node. MONITORING_DIR may name a directory from `railwatch export`.
name: railwatch

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-railwatch: &railwatch
  <<: *confined
  image: railwatch
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]

services:
  agent:
    <<: *railwatch
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [agent]
    environment:
      RAILWATCH_SIMULATE: ${MACHINE:-dgx-h100}
      RAILWATCH_FAULT: ${FAULT:-}
    ports: ["127.0.0.1:9450:9450"]

  cluster:
    <<: *railwatch
    command: [cluster, "--agents=agent:9450"]
    depends_on: [agent]
    volumes: ["cluster:/var/lib/railwatch-cluster"]
    ports: ["127.0.0.1:9451:9451"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --web.external-url=http://localhost:9090
      - --web.user-assets=/etc/railwatch/alerts/site
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ${MONITORING_DIR:-../..}/alerts:/etc/railwatch/alerts:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/railwatch/alerts/alertmanager.yml
      - --web.external-url=http://localhost:9093
      - --cluster.listen-address=
    volumes:
      - ${MONITORING_DIR:-../..}/alerts:/etc/railwatch/alerts:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.1
    environment:
      PROMETHEUS_URL: http://prometheus:9090
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/railwatch/railwatch-fleet.json
    volumes:
      - ${MONITORING_DIR:-../..}/dashboards/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ${MONITORING_DIR:-../..}/dashboards/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ${MONITORING_DIR:-../..}/dashboards:/var/lib/grafana/dashboards/railwatch:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

volumes:
  cluster:
  prometheus:
  alertmanager:
  grafana:
