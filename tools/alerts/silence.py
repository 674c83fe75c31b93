"""Problems that an agent cannot report, because they are its own silence."""

from railwatch.agent.health.finding import Severity

from ..rules import ADDRESS, AGENTS, HOST, LAST_SEEN, TARGET
from .alert import own_check

TENANTS = "instance_workload:railwatch_workload:last_known"
BUSY_MINUTES = 5
IDLE_MINUTES = 20  # a GPU server can take a quarter of an hour to boot
STALE_MINUTES = 5

TARGETS_DOWN = "promtool query instant PROMETHEUS_URL 'up == 0'"
_PING = "ping -c 3 HOST"
_CLEARS = "At the next good scrape, or when the node is taken out of service discovery."

UNREACHABLE = own_check(
    "node_unreachable",
    Severity.CRITICAL,
    title="A node with jobs cannot be reached",
    meaning=f"No scrape has succeeded for {BUSY_MINUTES} minutes, and the node was not known to be idle.",
    confirm=_PING,
    action="If the node answers, restart its agent. If not, read the BMC's event log and power-cycle it.",
    clears=_CLEARS,
)
IDLE_UNREACHABLE = own_check(
    "idle_node_unreachable",
    Severity.WARNING,
    title="An idle node cannot be reached",
    meaning=f"No scrape has succeeded for {IDLE_MINUTES} minutes, which is too long for a reboot. "
    "It had no jobs.",
    confirm=_PING,
    action="Bring the node or its agent back, or take it out of service discovery.",
    clears=_CLEARS,
)
STALE = own_check(
    "snapshot_stale",
    Severity.WARNING,
    title="The agent serves old values",
    meaning=f"The agent answers, but has taken no sample for {STALE_MINUTES} minutes, "
    "so new faults go unseen.",
    confirm="railwatch status",
    action="Save the agent's log, and restart it.",
    clears="At the next sample.",
)


def _by_host(series: str) -> str:
    """The greatest of each host, with its target's labels."""
    return f"topk by ({HOST}) (1, max without ({ADDRESS}) ({series}))"


def _silent(minutes: int) -> str:
    last_seen = _by_host(f"0 * up + on ({TARGET}) group_left (host) topk by ({TARGET}) (1, {LAST_SEEN})")
    return f"{last_seen} < time() - {minutes} * 60"


# Each expression gives the time at which the problem began.
SINCE = (
    (UNREACHABLE, f"{_silent(BUSY_MINUTES)}\nand on ({HOST}) {TENANTS}"),
    (IDLE_UNREACHABLE, f"{_silent(IDLE_MINUTES)}\nunless on ({HOST}) {TENANTS}"),
    (
        STALE,  # compared with itself, not with the time, so a node's wrong clock does not raise it
        _by_host(f"""
          (
            last_over_time(railwatch_snapshot_timestamp_seconds[3m])
            == last_over_time(railwatch_snapshot_timestamp_seconds[3m] offset {STALE_MINUTES}m)
          )
          * on ({TARGET}) group_left (host) group by ({TARGET}, host) ({LAST_SEEN})
        """),
    ),
)

# A series with no workload stands for a node whose workloads cannot be read: it may have some.
TENANTS_EXPR = f"""
    group by ({TARGET}, host, workload) (
      railwatch_workload_info * on ({TARGET}) group_left (host) {AGENTS}
      or railwatch_agent_info unless on ({TARGET}) railwatch_collector_up{{collector="workloads"}} == 1
      or {TENANTS} and on ({TARGET}) up == 0
    )"""
