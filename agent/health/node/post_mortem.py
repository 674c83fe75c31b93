"""A saved kernel log, judged alone: neither an event's age nor the state of the node now excuses it."""

import dataclasses
import math
from collections.abc import Mapping

from ....collectors.kernel_log.messages import without_process_name
from ....collectors.readings.events import Events
from ....collectors.readings.node import Readings
from ...topology.graph import Graph
from ..engine.check import Check
from ..engine.observation import RuleResult
from ..engine.tracker import FindingTracker
from ..finding import Finding, LoggedEvents, PostMortem, Report, Severity, status_of, worst_status
from ..thresholds import Thresholds
from .causes import build_findings
from .context import EvaluationContext
from .events import observations_of, observe_foreign
from .latches import Latches
from .stored import Stored


def post_mortem(
    report: Report,
    graph: Graph,
    events: Events,
    thresholds: Thresholds,
    checks: Mapping[str, Check],
    wall: float,
) -> PostMortem:
    """The node's report, with the log's findings and events added. The graph only names their devices."""
    known = {finding.key for finding in report.findings}
    logged = _findings(graph, events, thresholds, checks, wall)
    findings = [*report.findings, *(each for each in logged if each.key not in known)]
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
    latches, tracker = Latches(thresholds, Stored()), FindingTracker(checks)
    context = EvaluationContext(Readings(events=events), graph, wall, 0, tracker.active)
    latches.update(context)
    logged = observations_of(latches.all, context, thresholds)
    observations = [observation._replace(pending_for=0) for _, observation in logged]
    foreign = (observe_foreign(each) for each in latches.all if each.address not in context.index.at)
    observations += filter(None, foreign)
    tracker.update(RuleResult(observations), context)
    return build_findings(tracker, graph, (), 0)[0]
