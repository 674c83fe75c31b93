"""What the health checks found."""

from ...health.finding import Finding, Status
from ..model import Scope
from .scopes import NODE

_STATUS_CODES = {Status.OK: 0, Status.WARNING: 1, Status.CRITICAL: 2, Status.UNKNOWN: 3}

_FINDING: Scope[Finding] = Scope(
    ("check", "severity", "component", "drill"),
    lambda snapshot: [
        ((f.check, f.severity, f.component, f.drill or ""), f) for f in snapshot.report.findings
    ],
)

METRICS = (
    NODE.gauge(
        "health_status",
        "The node's health, as `railwatch check` exits: 0 ok, 1 warning, 2 critical, 3 could not tell.",
        lambda snapshot: _STATUS_CODES[snapshot.report.status],
    ),
    _FINDING.gauge("finding", "1 for each finding, for as long as it stands.", lambda _: 1),
    _FINDING.info(
        "finding_info",
        "A finding's device; its part's name, serial and far end; what was seen, a command that confirms it, "
        "what to do, and the workloads that it hurts.",
        device=lambda finding: finding.device,
        part=lambda finding: finding.part,
        serial=lambda finding: finding.serial,
        peer=lambda finding: finding.peer,
        confirm=lambda finding: finding.confirm,
        summary=lambda finding: finding.summary,
        action=lambda finding: finding.action,
        workloads=lambda finding: ", ".join(finding.workloads),
    ),
    _FINDING.gauge("finding_since_timestamp_seconds", "When the fault began.", lambda finding: finding.since),
)
