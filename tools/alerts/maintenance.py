"""Which hosts are in maintenance, and which problems are therefore planned and raise no alert."""

from ..rules import AGENTS, ALERTING, HOST, IDENTITY, PROBLEM, REACHABLE, TARGET, record
from . import fabric, jobs, silence

MAINTENANCE = "host:railwatch_maintenance:active"
PLANNED = "component:railwatch_problem:planned"
_END = "host:railwatch_maintenance:end"
_GRACE_SECONDS = 240  # a repaired switch's finding outlasts its fault by 180

HOST_RULES = (
    # A node that is off cannot say that it is in maintenance, nor that this has ended.
    record(
        _END,
        f"""
        max by ({HOST}) (
          railwatch_maintenance_end_timestamp_seconds * on ({TARGET}) group_left (host) {AGENTS}
        )
        or {_END} > time() and on ({HOST}) {REACHABLE} == 0""",
    ),
    # A scheduler's word stands for up to an hour without a cluster service to repeat it.
    record(
        MAINTENANCE,
        f"""
        group by ({HOST}, source) (
          railwatch_maintenance * on ({TARGET}) group_left (host) {AGENTS}
          or {_END}
          or railwatch_cluster_host_maintenance
          or {MAINTENANCE}{{source!~"|operator"}}
            and on (cluster) present_over_time(railwatch_cluster_ready[1h])
            unless on (cluster) railwatch_cluster_ready == 1
        )""",
    ),
)

# Slurm's word comes only once the jobs have ended. If it came just after the last scrape, they ended in good
# order before a reboot: Slurm takes 5 minutes to give up on a dead node's.
_DEATH_UNDER_JOB = f"""
          {PROBLEM}{{check="{silence.UNREACHABLE.name}"}} and on ({HOST}) {silence.TENANTS}{{workload!=""}}
          unless on ({HOST}) (
            {MAINTENANCE}{{source="slurm"}} offset {silence.BUSY_MINUTES - 2}m
            unless on ({HOST}) {ALERTING}{{check="{silence.UNREACHABLE.name}"}}
          )
        """
_DEAD = f'{PROBLEM}{{check="switch_down"}}'
_IDLE_LEAVES = (
    f"(group by (cluster, switch) ({fabric.STRANDED}) "
    f"unless group by (cluster, switch) ({fabric.STRANDED} unless on ({HOST}) {MAINTENANCE}))"
)

# Planned are a host's problems in maintenance, but for its death under a job; and a dead leaf whose hosts
# are all in maintenance. The value is when that last held: what is left over at the end has time to clear.
PLANNED_RULE = record(
    PLANNED,
    f"""
    time() * group by ({IDENTITY}) (
      {PROBLEM}{{check!~"{jobs.CHECKS}"}} and on ({HOST}) {MAINTENANCE}
        unless on ({IDENTITY}) ({_DEATH_UNDER_JOB})
      or {_DEAD} and on (cluster, component)
        label_replace({_IDLE_LEAVES}, "component", "$1", "switch", "(.*)")
      or {PROBLEM}{{check="switch_down", component="fabric"}} and on (cluster) railwatch_switch_up == 0
        unless on (cluster) (railwatch_switch_up == 0 unless on (cluster, switch) {_IDLE_LEAVES})
    )
    or {PLANNED} and on ({IDENTITY}) {PROBLEM} unless {PLANNED} < time() - {_GRACE_SECONDS}""",
)
