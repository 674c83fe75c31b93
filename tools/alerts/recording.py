"""From what targets serve to problems whose identity outlasts missed scrapes and restarts.

Several rules read their own last result. That is their memory, and it costs one sample for each series.
"""

from railwatch.agent.health.finding import Severity

from ..rules import AGENTS, HOST, LAST_SEEN, PROBLEM, REACHABLE, TARGET, record
from . import fabric, silence
from .sources import CHECKS

FINDING = "component:railwatch_finding:last_seen"
OUTBREAK = "host_check:railwatch_outbreak:start"
IDENTITY = f"{HOST}, check, component"

HOLD_MINUTES = 10  # an agent that has just started may take `boot_grace` to find a fault again
OUTBREAK_MINUTES = 5
OUTBREAK_NODES = 5
FLEET_WIDE_NODES = 2

_WINDOW = OUTBREAK_MINUTES * 60
_FLEET_WIDE = "|".join(c.name for c in CHECKS if c.fleet_wide and c.severity is Severity.CRITICAL)
_CRITICAL = f'{PROBLEM}{{severity="critical", host!="", drill=""}}'
# A dead switch has its own page, so the ports behind it make no outbreak.
_UNEXPLAINED = (
    f"({_CRITICAL} unless on ({IDENTITY}) "
    f'({PROBLEM}{{check="port_down"}} and on ({HOST}, device) {fabric.STRANDED}))'
)
_NEW = "host_check:railwatch_problem:new"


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
    # A finding stands while it is served, while its target is silent or has just left, and for a time
    # after a restart, which ends a drill. The newest wording wins. The value is the scrape's time, since
    # the rules may run after a restart on a sample from before it.
    record(
        FINDING,
        f"""
        topk by ({IDENTITY}) (1,
          max by ({TARGET}, host, check, severity, component, device, summary, action, workloads, drill) (
            {_with_host("railwatch_finding_info", "timestamp({})")}
            or {FINDING} and on ({TARGET})
              (present_over_time(up[{HOLD_MINUTES}m]) unless on ({TARGET}) up == 1)
            or {FINDING}{{drill=""}} < on ({TARGET}) group_left ()
              max by ({TARGET}) (process_start_time_seconds > time() - {HOLD_MINUTES} * 60)
          )
        )""",
    ),
    record(
        PROBLEM,
        f"""
        group without (job, instance) ({FINDING})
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
    record(
        _NEW,
        f"""
        group by ({HOST}, check) {_UNEXPLAINED}
        unless on ({HOST}, check) {_CRITICAL} offset {OUTBREAK_MINUTES}m
        unless on ({HOST}, check) {OUTBREAK}""",
    ),
    # A node stays in its outbreak, joins a recent one, or starts one with others. Old faults take no part,
    # so a fleet's usual broken nodes hide nothing. The start is rounded so that Prometheus replicas agree.
    record(
        OUTBREAK,
        f"""
        {OUTBREAK} and on ({HOST}, check) {_UNEXPLAINED}
        or {_NEW} * on (cluster, check) group_left ()
          max by (cluster, check) ({OUTBREAK} > time() - {2 * _WINDOW})
        or {_NEW} * (time() - time() % {_WINDOW}) and on (cluster, check) (
          count by (cluster, check) ({_NEW}) >= {OUTBREAK_NODES}
          or count by (cluster, check) ({_NEW}{{check=~"{_FLEET_WIDE}"}}) >= {FLEET_WIDE_NODES}
        )""",
    ),
)
