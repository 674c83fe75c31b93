version: 1
name: job-stalled
description: A pulled cable stalls a job, and one alert names the job, the host and the cable
host: gpu03
scope: fleet
steady:
  score: 100
  queries: ['railwatch_job_gpus{verdict="healthy"}']
faults:
  - simulate: ib-down:mlx5_4
  - {simulate: job-hang, hosts: "gpu[01-06,09-14]"}
expect:
  detected:
    within: 5s
    findings:
      port_down: cable:mlx5_4/1
  paged:
    within: 40s
    alerts: [RailwatchPortDown]
    job_alerts: [RailwatchJobStalled]
    mentions:
      - "gpu03 mlx5_4/1 to leaf-su0-r2 port *: A network port is down"
      - "slurm:*: A job is stalled*gpu03*mlx5_4/1*GPU-hours"
  rerouted: {within: 5s, placement: moves}
  watch: 2s
  cleared: {within: 30s}
