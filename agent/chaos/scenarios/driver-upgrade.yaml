version: 1
name: driver-upgrade
description: Drivers are upgraded two drained nodes at a time, and only a real fault on another node pages
host: gpu09
scope: fleet
steady: {score: 100}
faults:
  - {simulate: drained, hosts: "gpu[07-08]", lasts: 10s}
  - {simulate: driver-unloaded, hosts: "gpu[07-08]", at: 2s, lasts: 7s}
  - {simulate: drained, hosts: "gpu[15-16]", at: 6s}
  - {simulate: driver-unloaded, hosts: "gpu[15-16]", at: 8s}
  - {simulate: driver-unloaded, at: 10s}
expect:
  detected:
    within: 30s
    findings:
      driver_not_loaded: node
    queries: ['count(railwatch_finding{check="driver_not_loaded"}) >= 3']
  paged: {within: 30s, alerts: [RailwatchDriverNotLoaded], mentions: [gpu09]}
  rerouted: {within: 30s, placement: lower}
  watch: 3s
  cleared: {within: 30s}
