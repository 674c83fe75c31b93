"""From what targets serve to problems whose identity outlasts missed scrapes, restarts and new addresses.

Several rules read their own last result. That is their memory, and it costs one sample for each series.
"""

from ..rules import (
    ADDRESS,
    AGENTS,
    ALERTING,
    HOST,
    IDENTITY,
    LAST_SEEN,
    PROBLEM,
    REACHABLE,
    TARGET,
    TEXT,
    record,
)
from . import fabric, jobs, maintenance, outbreak, silence

FINDING = "component:railwatch_finding:last_seen"
_WEB = "host:railwatch_web:address"

HOLD_MINUTES = 10  # an agent that has just started may take `boot_grace` to find a fault again

_PROBLEMS = f"group without () ({PROBLEM})"


def _with_host(metric: str, value: str = "{}") -> str:
    """An agent names its host once. The cluster service names one on each finding that has one."""
    unnamed, every = value.format(metric + '{host=""}'), value.format(metric)
    return f"{unnamed} * on ({TARGET}) group_left (host) {AGENTS} or on ({TARGET}, check, component) {every}"


RULES = (
    # An agent is remembered for as long as its target is discovered, so no job's name is needed.
    record(
        LAST_SEEN,
        f"""
        topk by ({TARGET}) (1,
          max by ({TARGET}, host) (timestamp(railwatch_agent_info))
          or last_over_time({LAST_SEEN}[1h]) and on ({TARGET}) up == 0
        )""",
    ),
    record(
        REACHABLE,
        f"max by ({HOST}) (up * on ({TARGET}) group_left (host) group by ({TARGET}, host) ({LAST_SEEN}))",
    ),
    record(silence.TENANTS, silence.TENANTS_EXPR),
    *maintenance.HOST_RULES,
    # A finding stands while it is served, while its target is silent, not ready or has just left, and for
    # a time after a restart, which ends a drill. The newest wording wins. The value is the scrape's time,
    # since the rules may run after a restart on a sample from before it. Nothing is held in maintenance.
    record(
        FINDING,
        f"""
        topk by ({IDENTITY}) (1,
          max without () (
            {_with_host("railwatch_finding_info", "timestamp({})")}
            or {jobs.FINDINGS}
            or (
              {FINDING} and on ({TARGET}) (
                present_over_time(up[{HOLD_MINUTES}m]) unless on ({TARGET}) up == 1
                or railwatch_cluster_ready == 0
              )
              or {FINDING}{{drill=""}} < on ({TARGET}) group_left ()
                max by ({TARGET}) (process_start_time_seconds > time() - {HOLD_MINUTES} * 60)
            ) unless on ({HOST}) {maintenance.MAINTENANCE}
          )
        )""",
    ),
    record(
        PROBLEM,
        f"""
        group without ({ADDRESS}) ({FINDING})
        * on ({IDENTITY}) group_left () (
          min by ({IDENTITY}) ({_with_host("railwatch_finding_since_timestamp_seconds")})
          or min by ({IDENTITY}) ({PROBLEM})
          or min by ({IDENTITY}) ({FINDING})
        )""",
    ),
    *(
        record(
            PROBLEM,
            since,
            check=check.name,
            severity=check.severity,
            component="node",
            device="node",
            summary=check.meaning,
            action=check.action,
        )
        for check, since in silence.SINCE
    ),
    fabric.STRANDED_RULE,
    maintenance.PLANNED_RULE,
    # The cluster service's page also shows a node that is dead. Only a plain address gets into a command.
    record(
        _WEB,
        f"""
        topk by ({HOST}) (1, label_replace(
          group by ({HOST}) ({PROBLEM})
            * on (cluster) group_left (instance) topk by (cluster) (1, railwatch_cluster_info)
          or on ({HOST}) group by ({HOST}, instance) ({FINDING} or {LAST_SEEN} and on ({HOST}) {PROBLEM})
          or on ({HOST}) group by ({HOST}) ({PROBLEM}),
          "web", "$1", "instance", `([\\w.:\\[\\]-]+)`
        ))""",
    ),
    # An alert keeps the target's labels that it began with, so that no change of one makes it fire anew.
    # The cluster service may know a cable's far end, or that its switch is dead, where the agent does not.
    # Its next scrape is worth waiting for: Prometheus sends new annotations only once a minute.
    record(
        ALERTING,
        f"""
        topk by ({IDENTITY}) (1, {ALERTING} or on ({IDENTITY}) {_PROBLEMS})
        * on ({IDENTITY}) group_left (severity, device, drill, {TEXT}) topk by ({IDENTITY}) (1, {_PROBLEMS})
        * on ({IDENTITY}) group_left (peer, action)
          topk by ({IDENTITY}) (1, railwatch_cluster_host_finding_info or on ({IDENTITY}) {_PROBLEMS})
        * on ({HOST}) group_left (web) topk by ({HOST}) (1, {_WEB})
        unless on ({IDENTITY}) {maintenance.PLANNED}
        unless on ({IDENTITY}) (
          {PROBLEM}{{component=~"cable:.+", peer=""}}
          and on (cluster) max_over_time(railwatch_cluster_ready[2m]) == 1
          unless on ({IDENTITY}) (railwatch_cluster_host_finding_info or {ALERTING} or {PROBLEM} offset 30s)
        )""",
    ),
    *outbreak.RULES,
)
