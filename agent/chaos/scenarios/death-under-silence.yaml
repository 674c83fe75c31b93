version: 1
name: death-under-silence
description: A node with a job dies while the page for an older fault of its own is silenced
steady: {score: 100}
faults:
  - simulate: gpu-lost:gpu3
  - {simulate: silenced, after_page: true}
  - simulate: agent-killed
expect:
  detected:
    within: 60s
    findings:
      gpu_lost: gpu3
      agent_silent: 'host:*'
  paged: {within: 60s, alerts: [RailwatchGpuLost, RailwatchNodeUnreachable]}
  rerouted: {within: 15s, placement: moves}
  watch: 1s
  cleared: {within: 45s}
