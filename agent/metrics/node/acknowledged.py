"""What a person has acknowledged: planned work, and faults that the node is to run with."""

from ...health.finding import AcceptedFault
from ...health.maintenance import Maintenance
from ..model import Scope
from .scopes import NODE

_MAINTENANCE: Scope[Maintenance] = Scope(
    ("source",), lambda snapshot: [((each.source,), each) for each in [snapshot.report.maintenance] if each]
)
_ACCEPTED: Scope[AcceptedFault] = Scope(
    ("check", "component"),
    lambda snapshot: [((each.check, each.component), each) for each in snapshot.report.accepted],
)

METRICS = (
    _MAINTENANCE.gauge("maintenance", "1 while the node is under `railwatch maintenance`.", lambda _: 1),
    NODE.gauge(
        "maintenance_end_timestamp_seconds",
        "When that maintenance ends by itself.",
        lambda snapshot: snapshot.report.maintenance.until if snapshot.report.maintenance else None,
    ),
    _ACCEPTED.gauge("accepted_fault", "1 for each fault that `railwatch accept` keeps silent.", lambda _: 1),
)
