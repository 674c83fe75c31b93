"""Answers a query from the tables."""

import math
from sqlite3 import Connection

import msgspec
from msgspec.structs import replace

from ..health.verification import Outcome
from . import tables
from .outages import outages
from .query import Grouping, HistoryReport, Order, Query, Rank
from .records import HostHistory, Incident

_JOB_PREFIXES = ("", "slurm:", "job:", "pod:", "container:", "user:")
_RECENT = 64  # incidents that may turn out not to be over

_HOSTS = "host IN (SELECT value FROM json_each(?))"
_LAST_FAULT = (
    "SELECT max(opened) FROM incidents"
    " WHERE host = ? AND critical AND coalesce(excuse, '') NOT IN ('drill', 'job')"
)
_GROUPS = {
    Grouping.HOST: ("host", "by_host"),
    Grouping.PART: ("part", "by_part"),
    Grouping.CHECK: ("check_name", "by_check"),
}
_ORDERS = {
    Order.COUNT: "2 DESC, 3 DESC, 5 DESC",
    Order.OUT_OF_SERVICE: "5 DESC, 2 DESC",
    Order.GPU_HOURS: "6 DESC, 2 DESC",
}


def answer(db: Connection, query: Query, now: float) -> HistoryReport:
    if query.by:
        ranking = _ranking(db, query, query.by, now)
        return HistoryReport(ranking=tuple(ranking[: query.limit]), truncated=len(ranking) > query.limit)
    where, values = _filter(query)
    newest = f"SELECT number FROM incidents WHERE {where} ORDER BY opened DESC LIMIT {query.limit + 1}"
    found = tables.incidents(db, f"number IN ({newest}) ORDER BY opened DESC, host, id", values)
    report = HistoryReport(incidents=tuple(found[: query.limit]), truncated=len(found) > query.limit)
    return (
        report
        if query.job or query.workloads or query.serial or query.check
        else _with_events(db, query, report)
    )


def host_history(db: Connection, host: str) -> HostHistory:
    newest_first = "host = ? ORDER BY time DESC"
    tests = [replace(each, steps=()) for each in tables.verifications(db, f"{newest_first} LIMIT 1", [host])]
    if tests and tests[0].outcome is Outcome.INCONCLUSIVE:
        tests = [replace(each, steps=()) for each in tables.verifications(db, newest_first, [host])]
    conclusive = next((each for each in tests if each.outcome is not Outcome.INCONCLUSIVE), None)
    (last_fault,) = db.execute(_LAST_FAULT, [host]).fetchone()
    return HostHistory(
        outages=outages(db, host),
        last_fault=last_fault or 0,
        verification=next(iter(tests), None),
        failed_verification=conclusive if conclusive and not conclusive.passed else None,
        release=next(iter(tables.releases(db, f"{newest_first} LIMIT 1", [host])), None),
    )


def hosts(db: Connection) -> list[str]:
    return [
        host for (host,) in db.execute("SELECT host FROM incidents UNION SELECT host FROM events") if host
    ]


def recent(db: Connection, scope: str) -> list[Incident]:
    """What a recorder goes on from: the open incidents, and the last that closed."""
    still_open = "SELECT number FROM incidents INDEXED BY by_time WHERE closed IS NULL"
    last = f"SELECT number FROM incidents ORDER BY number DESC LIMIT {_RECENT}"
    return tables.incidents(
        db, f"scope = ? AND number IN ({still_open} UNION SELECT * FROM ({last}))", [scope]
    )


def _filter(query: Query) -> tuple[str, list[object]]:
    terms: list[tuple[str, object]] = []
    if query.hosts:
        terms.append((_HOSTS, _json(query.hosts)))
    if jobs := [*query.workloads, *(prefix + query.job for prefix in _JOB_PREFIXES if query.job)]:
        named = "number IN (SELECT incident FROM names WHERE name IN (SELECT value FROM json_each(?)))"
        terms.append((named, _json([f"job:{job}" for job in jobs])))
    if query.serial:
        # A lost GPU may not tell its serial number, so the part is known by its other incidents too.
        parts = "SELECT part FROM names CROSS JOIN incidents ON number = incident WHERE name = ?"
        terms.append((f"part IN ({parts})", f"serial:{query.serial.lower()}"))
    if query.check:
        terms.append(("check_name = ?", query.check))
    if query.since is not None:
        terms.append(("coalesce(closed >= ?, 1)", query.since))
    if query.until is not None:
        terms.append(("opened <= ?", query.until))
    return " AND ".join(term for term, _ in terms) or "1", [value for _, value in terms]


def _json(names: object) -> str:
    return msgspec.json.encode(names).decode()


def _span(query: Query, now: float) -> tuple[float, float]:
    return -math.inf if query.since is None else query.since, now if query.until is None else query.until


def _with_events(db: Connection, query: Query, report: HistoryReport) -> HistoryReport:
    since, until = _span(query, math.inf)
    if report.truncated:
        since = max(since, report.incidents[-1].opened)
    of_hosts = f"AND {_HOSTS}" if query.hosts else ""
    where = f"time BETWEEN ? AND ? {of_hosts} ORDER BY time DESC LIMIT {query.limit + 1}"
    values = [since, until, *([_json(query.hosts)] if query.hosts else [])]
    verified, released = tables.verifications(db, where, values), tables.releases(db, where, values)
    return replace(
        report,
        verifications=tuple(verified[: query.limit]),
        releases=tuple(released[: query.limit]),
        truncated=report.truncated or max(len(verified), len(released)) > query.limit,
    )


def _ranking(db: Connection, query: Query, by: Grouping, now: float) -> list[Rank]:
    column, index = _GROUPS[by]
    where, values = _filter(query)
    narrow = query.job or query.serial or query.check
    since, until = _span(query, now)
    rows = db.execute(
        f"""SELECT {column}, sum(excuse IS NULL), sum(critical AND excuse IS NULL), count(excuse),
            total(CASE WHEN out_from NOTNULL THEN
                max(min(coalesce(closed, ?), ?) - max(out_from, ?), 0) END),
            total(CASE WHEN excuse IS NULL THEN gpu_seconds END), max(opened), number
        FROM incidents {"" if narrow else f"INDEXED BY {index}"} WHERE {where} AND +{column} != ''
        GROUP BY 1 ORDER BY {_ORDERS[query.sort]}, 1 LIMIT {query.limit + 1}""",
        [now, until, since, *values],
    ).fetchall()
    ranking = []
    for name, count, critical, excused, out, gpu_seconds, last_opened, latest in rows:
        rank = Rank(
            name=name,
            incidents=count,
            critical=critical,
            excused=excused,
            out_of_service_seconds=round(out, 3),
            gpu_seconds=round(gpu_seconds, 3),
            last_opened=last_opened,
        )
        if by is Grouping.PART:  # SQLite takes a bare column from the row that has the maximum
            (last,) = tables.incidents(db, "number = ?", [latest])
            rank = replace(rank, name=_serial(db, last), host=last.host, device=last.device)
        ranking.append(rank)
    return ranking


def _serial(db: Connection, last: Incident) -> str:
    """A lost GPU gives only its UUID, so an earlier incident may know better."""
    known = [last]
    if last.uuid and last.uuid.startswith("GPU-") and last.serial in (None, last.uuid):
        known = tables.incidents(db, "part = ? ORDER BY opened DESC LIMIT 8", [last.part_id])
    return next((each.serial for each in known if each.serial and each.serial != each.uuid), last.part_id)
