"""Which incidents are held against a host, and the outages that they add up to."""

import math
from collections.abc import Iterable
from sqlite3 import Connection

from .records import Excuse, Incident, Outage

SHARED_HOSTS, SHARED_WITHIN = 5, 300.0
_MOST_OUTAGES = 100

_COUNTS = "critical AND excuse IS NULL AND host != ''"
_NEAR = f"BETWEEN this.opened - {SHARED_WITHIN} AND this.opened + {SHARED_WITHIN}"
_CANDIDATES = (
    "SELECT number, host FROM incidents this WHERE excuse IS NULL AND host != ''"
    f" AND opened BETWEEN :opened - {SHARED_WITHIN} AND :opened + {SHARED_WITHIN}"
)
_ON_MANY_HOSTS = f"""{_CANDIDATES} AND check_name = :check AND {SHARED_HOSTS} = (SELECT count(*) FROM (
    SELECT DISTINCT host FROM incidents WHERE check_name = :check AND opened {_NEAR}
    AND coalesce(excuse, 'shared') = 'shared' LIMIT {SHARED_HOSTS}))"""
_OF_A_DEAD_SWITCH = ("port_down", "port_count_low", "port_flapping", "secondary_port_fault", "cable_down")
_BEHIND_A_DEAD_SWITCH = f"""{_CANDIDATES} AND check_name IN {_OF_A_DEAD_SWITCH} AND EXISTS (
    SELECT 1 FROM names CROSS JOIN incidents ON number = incident
    WHERE name = 'behind:' || this.host AND opened {_NEAR})"""


def excuse_shared(db: Connection, new: Iterable[Incident]) -> set[str]:
    """Returns the hosts that gained an excuse. The result is the same in whatever order incidents come."""
    hosts = set()
    for each in new:
        of_switch = bool(each.hosts) or each.check in _OF_A_DEAD_SWITCH
        for query in (_ON_MANY_HOSTS, _BEHIND_A_DEAD_SWITCH) if of_switch else (_ON_MANY_HOSTS,):
            for number, host in db.execute(query, {"opened": each.opened, "check": each.check}).fetchall():
                db.execute("UPDATE incidents SET excuse = ? WHERE number = ?", [Excuse.SHARED, number])
                hosts.add(host)
    return hosts


def share_out_time(db: Connection, host: str) -> None:
    """Each second out of service goes to the earliest incident that covers it, so that totals add up.

    An incident has the time from its `out_from` until it closed, or none if that is null.
    """
    rows = db.execute(
        f"SELECT number, opened, closed, out_from, {_COUNTS} FROM incidents WHERE host = ? AND"
        " (critical OR out_from IS NOT NULL) ORDER BY opened, closed IS NULL, closed",
        [host],
    )
    covered = -math.inf
    for number, opened, closed, stored, counts in rows.fetchall():
        end = math.inf if closed is None else closed
        out_from = max(opened, covered) if counts and end > covered else None
        if out_from is not None:
            covered = end
        if out_from != stored:
            db.execute("UPDATE incidents SET out_from = ? WHERE number = ?", [out_from, number])


def outages(db: Connection, host: str) -> tuple[Outage, ...]:
    """The latest ones, oldest first."""
    rows = db.execute(
        f"SELECT number, opened, closed FROM incidents WHERE host = ? AND {_COUNTS} ORDER BY opened", [host]
    )
    spans: list[tuple[int, float, float]] = []
    for number, opened, closed in rows.fetchall():
        end = math.inf if closed is None else closed
        if spans and opened <= spans[-1][2]:
            spans[-1] = *spans[-1][:2], max(spans[-1][2], end)
        else:
            spans.append((number, opened, end))
    name = "SELECT check_name, component FROM incidents WHERE number = ?"
    return tuple(
        Outage(began, None if end == math.inf else end, *db.execute(name, [number]).fetchone())
        for number, began, end in spans[-_MOST_OUTAGES:]
    )
