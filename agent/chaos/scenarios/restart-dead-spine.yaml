version: 1
name: restart-dead-spine
description: The cluster service restarts while a spine is dead, and its one page stands
scope: fleet
steady: {score: 100}
faults:
  - simulate: switch-down:spine-1
  - {simulate: cluster-down, after_page: true, lasts: 2s}
expect:
  detected:
    within: 30s
    findings:
      switch_down: 'switch:*'
  paged: {within: 15s, alerts: [RailwatchSwitchDown], stands: true, mentions: ["spine-1: A switch is down"]}
  rerouted: {within: 15s, placement: lower}
  watch: 12s  # longer than a finding outlasts its fault
  cleared: {within: 30s}
