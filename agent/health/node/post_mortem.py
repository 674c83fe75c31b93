"""A saved kernel log, judged alone: neither an event's age nor the state of the node now excuses it."""

import dataclasses
import math
from collections.abc import Mapping

from ....collectors.kernel_log.messages import without_process_name
from ....collectors.readings.events import Events
from ....collectors.readings.node import Readings
from ...topology.graph import Graph
from ..engine.check import Check
from ..finding import Finding, LoggedEvents, PostMortem, Report, Severity, status_of, worst_status
from ..thresholds import Thresholds
from .causes import conclude
from .context import EvaluationContext, RuleResult
from .events import signs_of
from .latches import Latches
from .stored import Stored
from .tracker import FindingTracker


def post_mortem(
    report: Report,
    graph: Graph,
    events: Events,
    thresholds: Thresholds,
    checks: Mapping[str, Check],
    wall: float,
) -> PostMortem:
    """The node's report, with the log's findings and events added. The graph only names their devices."""
    known = {(finding.check, finding.component) for finding in report.findings}
    logged = _findings(graph, events, thresholds, checks, wall)
    findings = [*report.findings, *(each for each in logged if (each.check, each.component) not in known)]
    findings.sort(key=lambda finding: finding.severity is not Severity.CRITICAL)
    listed = (
        LoggedEvents(
            kind=tally.last.kind,
            code=tally.last.code,
            address=tally.last.device,
            count=tally.count,
            first=tally.first_time,
            last=tally.last.time,
            message=without_process_name(tally.last.message),
        )
        for tally in sorted(events.tallies, key=lambda tally: tally.first_time or 0)
    )
    return PostMortem(
        host=report.host,
        simulated=report.simulated,
        status=worst_status((report.status, status_of(findings, blind=False))),
        findings=tuple(findings),
        blind_spots=report.blind_spots,
        events=tuple(listed),
    )


def _findings(
    graph: Graph, events: Events, thresholds: Thresholds, checks: Mapping[str, Check], wall: float
) -> tuple[Finding, ...]:
    thresholds = dataclasses.replace(thresholds, event_quiet=math.inf, settle=0)
    latches, board = Latches(thresholds, Stored()), FindingTracker(Stored(), checks)
    moment = EvaluationContext(Readings(events=events), graph, wall, 0, board.standing)
    latches.update(moment)
    signs = [sign._replace(hold=0) for _, sign in signs_of(latches.all, moment, thresholds)]
    board.update(RuleResult(signs), moment, booting=False)
    return conclude(board, graph, (), 0)[0]
