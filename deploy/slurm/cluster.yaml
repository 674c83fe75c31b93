# /etc/railwatch/cluster.yaml beside Slurm. The drop-in slurm-writer.conf makes one replica the writer.
agents: gpu[001-128]
scan: auto

slurm_topology: /var/lib/railwatch-slurm/topology.conf
slurm_reconfigure: true
slurm_drain: true

# Remove this once the log shows what you want.
dry_run: [topology, drain]

# A repaired node stays drained until it has passed a test under load. It needs HealthCheckProgram.
#require_verify: true
