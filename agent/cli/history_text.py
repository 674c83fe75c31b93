"""A history as a table for a person, or as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from ..common.dates import date
from ..health.verification import Verification
from ..history.query import Grouping, HistoryReport, Query, Rank
from ..history.records import Incident, Record, Release
from .terminal import plain

_INCIDENT_COLUMNS = (
    *("id", "host", "opened", "closed", "severity", "check", "component", "serial", "uuid", "peer"),
    *("workloads", "later_workloads", "gpu_seconds", "excused", "summary"),
)
_RANK_COLUMNS = (
    "name",
    "incidents",
    "critical",
    "excused",
    "out_of_service_seconds",
    "gpu_seconds",
    "last_opened",
)
_TIMES = ("opened", "closed", "last_opened")
# A formula, or what a spreadsheet would take for a number or a date: a serial would lose its digits.
_NOT_TAKEN_AS_TEXT = re.compile(
    r"\s*[-=+@'\uff1d\uff0b\uff0d\uff20].*|[\d\s.,:/%eE+-]*\d[\d\s.,:/%eE+-]*", re.DOTALL
)


def report_lines(report: HistoryReport, query: Query, now: float) -> Iterator[str]:
    if not (report.all or report.ranking):
        yield "No incidents match."
    elif query.by:
        yield from _table([_rank_row(each) for each in report.ranking], query.by)
    else:
        for record in sorted(report.all, key=_time, reverse=True):
            yield from record_lines(record, now)


def record_lines(record: Record, now: float) -> Iterator[str]:
    start = f"{date(_time(record))}  {record.host or 'cluster'}"
    if isinstance(record, Release):
        who = f" by {record.user}" if record.user else ""
        yield f"{start}  readmitted{who}{f': {record.reason}' if record.reason else ''}"
    elif isinstance(record, Verification):
        yield f"{start}  verify {record.outcome}: {record.summary}"
    else:
        yield from _incident_lines(start, record, now)


def _incident_lines(start: str, incident: Incident, now: float) -> Iterator[str]:
    lasted = _duration((now if incident.closed is None else incident.closed) - incident.opened)
    notes = [f"open for {lasted}" if incident.closed is None else f"lasted {lasted}"]
    notes += filter(None, (incident.excused, "simulated" if incident.simulated else ""))
    yield f"{start}  {incident.severity} {incident.check} on {incident.component} ({', '.join(notes)})"
    facts = {
        "seen": incident.summary,
        "serial": incident.serial,
        "far end": incident.peer,
        "jobs": ", ".join(incident.workloads),
        "later jobs": ", ".join(incident.later_workloads),
    }
    yield from (f"    {name}: {text}" for name, text in facts.items() if text)


def _time(record: Record) -> float:
    if isinstance(record, Incident):
        return record.opened
    return record.time if isinstance(record, Release) else record.started


def _duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _rank_row(rank: Rank) -> Sequence[str]:
    return (
        rank.name,
        *map(str, (rank.incidents, rank.critical, rank.excused)),
        _duration(rank.out_of_service_seconds),
        f"{rank.gpu_seconds / 3600:.1f}",
        " ".join(filter(None, (date(rank.last_opened), rank.host, rank.device))),
    )


def _table(rows: Iterable[Sequence[str]], by: Grouping) -> Iterator[str]:
    headings = (by.title(), "Incidents", "Critical", "Excused", "Out of service", "GPU-hours", "Latest")
    cells = [headings, *([plain(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *numbers, latest in cells:
        yield "  ".join((name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), latest))


def csv_text(report: HistoryReport, by: Grouping | None) -> str:
    columns: Sequence[str] = _RANK_COLUMNS if by else _INCIDENT_COLUMNS
    if by is Grouping.PART:
        columns = (*columns, "host", "device")
    rows = report.ranking if by else report.incidents
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [columns, *([_cell(name, getattr(row, name)) for name in columns] for row in rows)]
    )
    return text.getvalue()


def _cell(column: str, value: object) -> object:
    if isinstance(value, int | float) and column in _TIMES:
        return datetime.fromtimestamp(value, UTC).isoformat(timespec="seconds")
    if isinstance(value, str | tuple):
        text = plain(" ".join(value) if isinstance(value, tuple) else value)
        return f"'{text}" if _NOT_TAKEN_AS_TEXT.fullmatch(text) else text
    return value
