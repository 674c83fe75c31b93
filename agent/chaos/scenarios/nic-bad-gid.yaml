version: 1
name: nic-bad-gid
description: An active port has an empty GID
steady: {score: 100}
faults:
  - simulate: ib-bad-gid:mlx5_0
expect:
  detected:
    within: 15s
    findings:
      port_bad_gid: cable:mlx5_0/1
  paged: {alerts: []}
  rerouted: {within: 15s, placement: lower}
  cleared: {within: 20s}
