# On top of compose.yaml: watch this node. It needs the NVIDIA Container Toolkit.
#
# The agent must be in the host's network. So that it can still listen on loopback alone, the others join it.
x-on-loopback: &on-loopback
  network_mode: host
  extra_hosts: {agent: 127.0.0.1, cluster: 127.0.0.1, prometheus: 127.0.0.1, alertmanager: 127.0.0.1}

services:
  agent:
    <<: *on-loopback
    ports: !reset []
    environment: !override
      RAILWATCH_LISTEN: 127.0.0.1:9450
      NVIDIA_MIG_MONITOR_DEVICES: all
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu, utility]}]
    user: "0:0"
    pid: host
    cap_add: [SYSLOG, SYS_ADMIN, DAC_OVERRIDE]
    devices: ["/dev/kmsg:/dev/kmsg:r"]
    # A mount and a rule, because `devices` fails on a node with no InfiniBand. 231 is the major of umad.
    device_cgroup_rules: ["c 231:* rw"]
    volumes:
      - /dev/infiniband:/dev/infiniband
      - /etc/passwd:/etc/passwd:ro
      - /sys/fs/cgroup:/sys/fs/cgroup:ro
      - state:/var/lib/railwatch
      # For RoCE, where lldpd runs:
      # - /run/lldpd.socket:/run/lldpd.socket

  cluster:
    <<: *on-loopback
    ports: !reset []
    environment: {RAILWATCH_LISTEN: "127.0.0.1:9451"}

  prometheus:
    <<: *on-loopback
    ports: !reset []
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --web.external-url=http://localhost:9090
      - --web.user-assets=/etc/railwatch/alerts/site
      - --web.listen-address=127.0.0.1:9090

  alertmanager:
    <<: *on-loopback
    ports: !reset []
    command:
      - --config.file=/etc/railwatch/alerts/alertmanager.yml
      - --web.external-url=http://localhost:9093
      - --cluster.listen-address=
      - --web.listen-address=127.0.0.1:9093

  grafana:
    <<: *on-loopback
    ports: !reset []
    environment: {GF_SERVER_HTTP_ADDR: 127.0.0.1}

volumes:
  state:
