"""A findings report as plain lines."""

from collections.abc import Iterator
from datetime import UTC, datetime

from ..health.finding import Finding, LoggedEvents, PostMortem, Report, Status
from .terminal import plain

_LONGEST_HEADLINE = 200


def report_lines(report: Report) -> Iterator[str]:
    yield _headline(report)
    for finding in report.findings:
        yield ""
        yield from map(plain, _finding_lines(finding))
    if isinstance(report, PostMortem) and report.events:
        yield ""
        yield from (plain(line) for events in report.events for line in _event_lines(events))
    if report.blind_spots:
        yield ""
        yield from (plain(f"not checked: {spot}") for spot in report.blind_spots)


def _headline(report: Report) -> str:
    more = ""
    if report.status is Status.UNKNOWN and report.blind_spots:
        text = report.blind_spots[0]
    elif report.findings:
        first, *rest = report.findings
        text, more = f"{first.check}: {first.summary}", f" (and {len(rest)} more)" if rest else ""
    else:
        text = "no findings"
    line = plain(f"{report.status.upper()}: {text}")
    end = more + (" (simulated)" if report.simulated else "")
    room = _LONGEST_HEADLINE - len(end)
    return (line if len(line) <= room else f"{line[: room - 3]}...") + end


def _finding_lines(finding: Finding) -> Iterator[str]:
    yield f"{finding.severity} {finding.check} on {finding.component}, since {_date(finding.since)}"
    yield f"  seen:    {finding.summary}"
    if finding.workloads:
        yield f"  affects: {', '.join(finding.workloads)}"
    yield f"  action:  {finding.action}"


def _event_lines(events: LoggedEvents) -> Iterator[str]:
    times = dict.fromkeys(_date(time) for time in (events.first, events.last) if time is not None)
    count = "once" if events.count == 1 else f"{events.count} times"
    place = f" at {events.address}" if events.address else ""
    yield f"logged {events.kind} {events.code}{place} {count}, {' to '.join(times) or 'undated'}"
    yield f"  {events.message}"


def _date(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"
