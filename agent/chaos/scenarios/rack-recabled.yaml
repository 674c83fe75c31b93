version: 1
name: rack-recabled
description: A rack in maintenance has a leaf switched off and a cable pulled, and nothing pages
host: gpu01
scope: fleet
steady: {score: 100}
faults:
  - {simulate: maintenance, hosts: "gpu[01-08]"}
  - {simulate: "switch-down:leaf-su0-r2", at: 2s, lasts: 7s}
  - {simulate: "ib-down:mlx5_0", at: 2s, lasts: 7s}
expect:
  detected:
    within: 15s
    findings:
      switch_down: 'switch:*'
      port_down: 'cable:mlx5_[04]/1'
  rerouted: {within: 15s, placement: lower}
  watch: 3s
  cleared: {within: 30s}
