"""A findings report as plain lines."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..common.dates import date
from ..health.finding import AcceptedFault, Finding, LoggedEvents, PostMortem, Report, Status
from ..health.maintenance import Maintenance
from .terminal import headline

if TYPE_CHECKING:
    from ..cluster.documents import FleetReport, HostReadmission, HostSummary


def report_lines(report: Report) -> Iterator[str]:
    yield _headline(report)
    for finding in report.findings:
        yield ""
        yield from _finding_lines(finding)
    if isinstance(report, PostMortem) and report.events:
        yield ""
        yield from (line for events in report.events for line in _event_lines(events))
    yield from _notes(acknowledged_lines(report.maintenance, report.accepted), report.blind_spots)


def fleet_lines(fleet: "FleetReport", hosts: Iterable["HostSummary"]) -> Iterator[str]:
    """As for one node, with the host before each component."""
    from ..topology.cluster.hostlists import fold

    findings = []
    for each in fleet.findings:
        host = f"{each.host} " if each.scope == "host" else ""
        state = " (in maintenance)" if each.host in fleet.maintenance else ""
        state += " (last known)" if each.stale else ""
        findings.append(replace(each, component=host + each.component, summary=host + each.summary + state))
    spots = fleet.blind_spots
    if fleet.unknown_hosts:
        spots = (f"the health of {fold(fleet.unknown_hosts)} is unknown", *spots)
    yield from report_lines(
        Report(simulated=fleet.simulated, status=fleet.status, findings=tuple(findings), blind_spots=spots)
    )
    yield from _notes(
        f"{each.host}: {line}"
        for each in hosts
        for line in (
            *acknowledged_lines(each.maintenance, each.accepted),
            *readmission_lines(each.readmission),
        )
    )


def acknowledged_lines(maintenance: Maintenance | None, accepted: Sequence[AcceptedFault]) -> list[str]:
    return [*([maintenance_line(maintenance)] if maintenance else []), *map(accepted_line, accepted)]


def maintenance_line(maintenance: Maintenance) -> str:
    until = f" until {date(maintenance.until)}" if maintenance.until else ""
    since = date(maintenance.since)
    return f"in maintenance ({maintenance.source}) since {since}{until}: {maintenance.reason}"


def accepted_line(fault: AcceptedFault) -> str:
    times = (f" {word} {date(at)}" for word, at in (("since", fault.since), ("until", fault.until)) if at)
    reason = fault.reason or "no reason recorded"
    return f"accepted {fault.check} on {fault.component}{''.join(times)} ({reason}): {fault.summary}"


def readmission_lines(readmission: "HostReadmission | None") -> list[str]:
    if readmission is None:
        return []
    probation = readmission.probation_until and readmission.probation_until > time.time()
    return [
        *([f"repeat offender: {readmission.repeat_offender}"] if readmission.repeat_offender else []),
        *([f"awaiting verify: {readmission.verify}"] if readmission.verify else []),
        *([f"on probation until {date(readmission.probation_until or 0)}"] if probation else []),
    ]


def _notes(lines: Iterable[str], blind_spots: Sequence[str] = ()) -> Iterator[str]:
    if notes := [*lines, *(f"not checked: {spot}" for spot in blind_spots)]:
        yield ""
        yield from notes


def _headline(report: Report) -> str:
    more = ""
    if report.status is Status.UNKNOWN and report.blind_spots:
        text = report.blind_spots[0]
    elif report.findings:
        first, *rest = report.findings
        text, more = f"{first.check}: {first.summary}", f" (and {len(rest)} more)" if rest else ""
    else:
        text = "no findings"
    return headline(f"{report.status.upper()}: {text}", more + (" (simulated)" if report.simulated else ""))


def _finding_lines(finding: Finding) -> Iterator[str]:
    yield f"{finding.severity} {finding.check} on {finding.component}, since {date(finding.since)}"
    yield f"  seen:    {finding.summary}"
    if finding.workloads:
        yield f"  affects: {', '.join(finding.workloads)}"
    details = {"far end": finding.peer, "serial": finding.serial, "confirm": finding.confirm}
    yield from (f"  {name + ':':<8} {text}" for name, text in details.items() if text)
    yield f"  action:  {finding.action}"


def _event_lines(events: LoggedEvents) -> Iterator[str]:
    times = dict.fromkeys(date(each) for each in (events.first, events.last) if each is not None)
    count = "once" if events.count == 1 else f"{events.count} times"
    place = f" at {events.address}" if events.address else ""
    yield f"logged {events.kind} {events.code}{place} {count}, {' to '.join(times) or 'undated'}"
    yield f"  {events.message}"
