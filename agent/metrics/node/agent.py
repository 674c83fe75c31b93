"""The agent and its collectors."""

from ....collectors.readings.node import CollectorState, CollectorStatus
from ...snapshot import AgentUsage, Snapshot
from ..model import Labels, Scope
from .scopes import NODE


def _ages(snapshot: Snapshot) -> dict[str, float]:
    return {
        status.name: max(0.0, round(snapshot.time - status.last_success, 3))
        for status in snapshot.readings.collectors
        if status.last_success is not None
    }


def _usage(snapshot: Snapshot) -> list[tuple[Labels, AgentUsage]]:
    return [((), snapshot.usage)] if snapshot.usage else []


_COLLECTOR: Scope[CollectorStatus] = Scope(
    ("collector",), lambda snapshot: [((status.name,), status) for status in snapshot.readings.collectors]
)
_USAGE = Scope((), _usage)
_PROCESS = Scope((), _usage, prefix="process_")

METRICS = (
    NODE.info(
        "agent_info",
        "The agent's version, its node's name, and where its data comes from: live, simulated or replay.",
        version=lambda snapshot: snapshot.version,
        host=lambda snapshot: snapshot.host,
        origin=lambda snapshot: snapshot.origin,
    ),
    NODE.gauge("snapshot_timestamp_seconds", "When these values were put together.", lambda s: s.time),
    NODE.gauge(
        "history_saved",
        "0 while the history is in memory alone, because its file cannot be written.",
        lambda snapshot: snapshot.history_saved,
    ),
    _COLLECTOR.gauge(
        "collector_up",
        "Whether the collector's last read succeeded. railwatch_collector_state says why not.",
        lambda status: status.state is CollectorState.OK,
    ),
    _COLLECTOR.gauge(
        "collector_state",
        "1 for the collector's state: ok, absent (nothing to read on this node), failed, stale or released.",
        lambda status: {status.state: 1},
        by="state",
    ),
    _COLLECTOR.gauge(
        "collector_duration_seconds", "How long the collector's last read took.", lambda s: s.duration
    ),
    _COLLECTOR.gauge(
        "collector_last_success_timestamp_seconds",
        "When the collector last succeeded.",
        lambda status: status.last_success,
    ),
    NODE.gauge(
        "collector_age_seconds",
        "Time from the collector's last success to this snapshot. Some run only once a minute.",
        _ages,
        by="collector",
    ),
    _COLLECTOR.counter(
        "collector_failures_total", "Reads that failed or timed out.", lambda status: status.failures
    ),
    _USAGE.counter(
        "otlp_exports_total",
        "Pushes of OTLP metrics, by result: success or failure.",
        lambda usage: usage.otlp_exports,
        by="result",
    ),
    _USAGE.counter(
        "otlp_log_records_total",
        "OTLP log records, by result: sent, or dropped by a full queue or by the receiver.",
        lambda usage: usage.otlp_log_records,
        by="result",
    ),
    _PROCESS.gauge("start_time_seconds", "When the agent started.", lambda usage: usage.start_time),
    _PROCESS.counter(
        "cpu_seconds_total", "CPU time of the agent, without its workers.", lambda u: u.cpu_seconds
    ),
    _PROCESS.gauge(
        "resident_memory_bytes",
        "Resident memory of the agent, without its workers.",
        lambda u: u.resident_bytes,
    ),
)
