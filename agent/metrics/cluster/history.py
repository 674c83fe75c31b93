"""The history's totals over the last 30 days."""

from ...history.query import Rank
from ..model import ScopeOf
from .snapshot import ClusterSnapshot

_SERVICE: ScopeOf[ClusterSnapshot, ClusterSnapshot] = ScopeOf((), lambda s: [((), s)])
_CHECK: ScopeOf[ClusterSnapshot, Rank] = ScopeOf(
    ("check",), lambda s: [((each.name,), each) for each in s.reliability.checks]
)
_HOST: ScopeOf[ClusterSnapshot, Rank] = ScopeOf(
    ("host",), lambda s: [((each.name,), each) for each in s.reliability.hosts]
)
_PART: ScopeOf[ClusterSnapshot, Rank] = ScopeOf(
    ("part", "host", "device"),
    lambda s: [((each.name, each.host or "", each.device or ""), each) for each in s.reliability.parts],
)

METRICS = (
    _SERVICE.gauge(
        "cluster_history_saved",
        "0 while the history is in memory alone, because its file cannot be written.",
        lambda snapshot: snapshot.history_saved,
    ),
    _CHECK.gauge(
        "history_incidents",
        "Incidents of the last 30 days, by kind: critical, warning, or excused whatever their severity.",
        lambda rank: {
            "critical": rank.critical,
            "warning": rank.incidents - rank.critical,
            "excused": rank.excused,
        },
        by="kind",
    ),
    _CHECK.gauge(
        "history_out_of_service_seconds",
        "Time that hosts were out of service in the last 30 days, by the check that began it.",
        lambda rank: rank.out_of_service_seconds,
    ),
    _CHECK.gauge(
        "history_held_gpu_seconds",
        "GPU time that jobs held under the critical incidents of the last 30 days.",
        lambda rank: rank.gpu_seconds,
    ),
    _HOST.gauge(
        "history_host_out_of_service_seconds",
        "The same time out of service, for the 100 hosts with the most.",
        lambda rank: rank.out_of_service_seconds,
    ),
    _HOST.gauge(
        "history_host_critical_incidents", "Their critical incidents without an excuse.", lambda r: r.critical
    ),
    _PART.gauge(
        "history_part_incidents",
        "Incidents without an excuse in the last 30 days, for the 20 parts with the most.",
        lambda rank: rank.incidents or None,
    ),
)
