"""The tables of format 1, and how records are written to them, copied from them and pruned.

A record is kept whole as JSON. The other columns only find and rank it, but for `excuse`, which a later
incident on another host may change.
"""

import os
import time
from collections.abc import Collection, Iterable
from sqlite3 import Connection
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ..health.finding import Severity
from ..health.verification import Verification
from .outages import excuse_shared, share_out_time
from .records import Excuse, Incident, Page, Record, Release

VERSION = 1
MAX_AGE = 400 * 86_400
MOST_INCIDENTS, MOST_EVENTS = 5000, 100  # of one host; events are counted for each kind
_PAGE_BYTES, _PAGE_RECORDS = 64 << 10, 200

# Each ranking reads one index alone, in the order of its groups.
_TOTALS = "opened, closed, out_from, critical, excuse, gpu_seconds"
_SCHEMA = f"""
CREATE TABLE incidents (
    number INTEGER PRIMARY KEY, host TEXT NOT NULL, id TEXT NOT NULL, scope TEXT NOT NULL,
    sequence INTEGER NOT NULL, check_name TEXT NOT NULL, component TEXT NOT NULL, part TEXT NOT NULL,
    critical INTEGER NOT NULL, opened REAL NOT NULL, closed REAL, out_from REAL, excuse TEXT,
    gpu_seconds REAL NOT NULL, body BLOB NOT NULL, UNIQUE (host, id));
CREATE INDEX by_host ON incidents (host, {_TOTALS});
CREATE INDEX by_check ON incidents (check_name, {_TOTALS}, host);
CREATE INDEX by_part ON incidents (part, {_TOTALS}, host);
CREATE INDEX by_time ON incidents (opened, closed, host);
CREATE TABLE names (
    name TEXT NOT NULL, incident INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE,
    PRIMARY KEY (name, incident)) WITHOUT ROWID;
CREATE INDEX by_incident ON names (incident);
CREATE TABLE events (
    host TEXT NOT NULL, kind TEXT NOT NULL, time REAL NOT NULL, sequence INTEGER NOT NULL, body BLOB NOT NULL,
    PRIMARY KEY (host, kind, time));
CREATE INDEX events_by_time ON events (time);
CREATE TABLE cursors (host TEXT PRIMARY KEY, cursor TEXT NOT NULL);
CREATE TABLE store (id TEXT NOT NULL, sequence INTEGER NOT NULL)
"""

_decode_incident = msgspec.json.Decoder(Incident).decode


class Change(NamedTuple):
    before: Incident | None
    after: Incident


class Written(NamedTuple):
    hosts: set[str]  # whose history may have changed
    changes: list[Change]


def create(db: Connection) -> None:
    for statement in _SCHEMA.split(";"):
        db.execute(statement)
    db.execute("INSERT INTO store VALUES (?, 0)", [os.urandom(8).hex()])
    db.execute(f"PRAGMA user_version = {VERSION}")


def head(db: Connection) -> str:
    """The cursor of a reader that has everything."""
    return str(db.execute("SELECT id || '-' || sequence FROM store").fetchone()[0])


def cursors(db: Connection) -> dict[str, str]:
    return dict(db.execute("SELECT host, cursor FROM cursors"))


def incidents(db: Connection, where: str, values: Collection[object] = ()) -> list[Incident]:
    return [
        _incident(*row) for row in db.execute(f"SELECT body, excuse FROM incidents WHERE {where}", [*values])
    ]


def write(db: Connection, records: Iterable[Record], *, copied: bool = False) -> Written:
    written = Written(set(), [])
    for record in records:
        written.hosts.add(record.host or "")
        # Following the clock, it goes on rising even after the disk is put back to an earlier state.
        db.execute("UPDATE store SET sequence = max(sequence + 1, ?)", [time.time_ns() // 1000])
        if isinstance(record, Incident):
            written.changes.append(_write_incident(db, record if copied else _as_first_seen(db, record)))
        else:
            _write_event(db, record)
    new = [after for before, after in written.changes if before is None or before.hosts != after.hosts]
    written.hosts.update(excuse_shared(db, new))
    for host in written.hosts:
        _prune_host(db, host)
        share_out_time(db, host)
    return written


def copy(db: Connection, host: str, page: Page) -> Written:
    """An agent speaks for its own host only, and has the last word on which of its incidents are open."""
    records = [each for each in page.all if each.host == host and getattr(each, "scope", "host") == "host"]
    # A fleet's measurements would crowd out its incidents.
    records = [replace(each, steps=()) if isinstance(each, Verification) else each for each in records]
    if not page.more:
        known = {*page.open, *(each.id for each in page.incidents)}
        still_open = incidents(db, "host = ? AND closed IS NULL AND scope = 'host'", [host])
        records += (
            replace(each, closed=max(each.opened, page.started))
            for each in still_open
            if each.id not in known
        )
    db.execute("REPLACE INTO cursors VALUES (?, ?)", [host, page.cursor])
    return write(db, records, copied=True)


def page(db: Connection, cursor: str) -> Page:
    """A cursor of another store, or from the future, gets everything: the node has been installed anew."""
    store, last = db.execute("SELECT id, sequence FROM store").fetchone()
    known_store, _, digits = cursor.partition("-")
    usable = known_store == store and digits.isascii() and digits.isdigit() and len(digits) < 19
    after = int(digits) if usable and int(digits) <= last else 0
    listed = db.execute(
        "SELECT sequence, length(body) FROM incidents WHERE sequence > ?1"
        " UNION ALL SELECT sequence, length(body) FROM events WHERE sequence > ?1 ORDER BY 1 LIMIT ?2",
        [after, _PAGE_RECORDS + 1],
    )
    until, size = last, 0
    for count, (sequence, length) in enumerate(listed.fetchall()):
        if size > _PAGE_BYTES or count == _PAGE_RECORDS:
            until = sequence - 1
            break
        size += length
    span = "sequence > ? AND sequence <= ? ORDER BY sequence", (after, until)
    return Page(
        incidents=tuple(incidents(db, *span)),
        verifications=tuple(verifications(db, *span)),
        releases=tuple(releases(db, *span)),
        cursor=f"{store}-{until}",
        more=until < last,
        open=tuple(name for (name,) in db.execute("SELECT id FROM incidents WHERE closed IS NULL")),
    )


def verifications(db: Connection, where: str, values: Collection[object]) -> list[Verification]:
    rows = db.execute(f"SELECT body FROM events WHERE kind = 'verification' AND {where}", [*values])
    return [msgspec.json.decode(body, type=Verification) for (body,) in rows]


def releases(db: Connection, where: str, values: Collection[object]) -> list[Release]:
    rows = db.execute(f"SELECT body FROM events WHERE kind = 'release' AND {where}", [*values])
    return [msgspec.json.decode(body, type=Release) for (body,) in rows]


def prune(db: Connection, now: float, max_bytes: int) -> set[str]:
    """Returns the hosts that lost something. Warnings go before critical incidents, and open ones stay."""
    hosts = _delete(db, "incidents", "opened < ?1 AND closed < ?1", [now - MAX_AGE])
    hosts |= _delete(db, "events", "time < ?", [now - MAX_AGE])
    while _size(db) > max_bytes and (more := _delete_least(db)):
        hosts |= more
    for host in hosts:
        share_out_time(db, host)
    return hosts


def _prune_host(db: Connection, host: str) -> None:
    """One noisy host must not push out the past of the others."""
    surplus = "WHERE host = ? ORDER BY closed IS NOT NULL, critical DESC, opened DESC LIMIT -1 OFFSET ?"
    _delete(db, "incidents", f"number IN (SELECT number FROM incidents {surplus})", [host, MOST_INCIDENTS])


def _delete_least(db: Connection) -> set[str]:
    """A twentieth at a time, from whichever table takes more room."""
    count, room = db.execute("SELECT count(*), total(length(body)) FROM events").fetchone()
    table, order = "events", "ORDER BY kind = 'release', time"
    if room < _size(db) / 2:
        table, order = "incidents", "WHERE closed IS NOT NULL ORDER BY critical, opened"
        (count,) = db.execute("SELECT count(*) FROM incidents").fetchone()
    return _delete(db, table, f"rowid IN (SELECT rowid FROM {table} {order} LIMIT ?)", [count // 20 + 1])


def _delete(db: Connection, table: str, where: str, values: list[object]) -> set[str]:
    hosts = {host for (host,) in db.execute(f"SELECT host FROM {table} WHERE {where}", values)}
    if hosts:
        db.execute(f"DELETE FROM {table} WHERE {where}", values)
    return hosts


def _size(db: Connection) -> int:
    pages, free, size = (
        db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)


def _incident(body: bytes, excuse: str | None) -> Incident:
    incident = _decode_incident(body)
    return (
        incident if excuse == incident.excused else replace(incident, excused=msgspec.convert(excuse, Excuse))
    )


def _as_first_seen(db: Connection, new: Incident) -> Incident:
    """A process that waited for the folder has seen the same faults as the one that held it."""
    same = incidents(
        db,
        "host = ? AND opened < coalesce(?, 1e12) AND coalesce(closed > ?, 1) AND +check_name = ?"
        " AND component = ? AND +part = ? AND (excuse IS 'drill') = ?",
        [new.host or "", new.closed, new.opened, *new.key, new.part_id, new.excused is Excuse.DRILL],
    )
    if not same or any(each.id == new.id for each in same):
        return new
    return replace(new, id=same[0].id, opened=min(same[0].opened, new.opened))


def _write_incident(db: Connection, new: Incident) -> Change:
    identity = new.host or "", new.id
    before = next(iter(incidents(db, "host = ? AND id = ?", identity)), None)
    if before:  # an agent that has lost its history records the fault again, but no longer sees its onset
        new = replace(
            new,
            workloads=before.workloads or new.workloads,
            kernel_lines=max(new.kernel_lines, before.kernel_lines, key=len),
            counts=before.counts or new.counts,
            gpu_seconds=max(before.gpu_seconds, new.gpu_seconds),
            excused=before.excused or new.excused,
        )
        db.execute("DELETE FROM incidents WHERE host = ? AND id = ?", identity)
    critical = new.severity is Severity.CRITICAL
    columns = (
        new.scope,
        *new.key,
        new.part_id,
        critical,
        new.opened,
        new.closed,
        new.excused,
        new.gpu_seconds,
    )
    number = db.execute(
        "INSERT INTO incidents (host, id, scope, check_name, component, part, critical, opened, closed,"
        " excuse, gpu_seconds, body, sequence)"
        " SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, sequence FROM store",
        [*identity, *columns, msgspec.json.encode(new)],
    ).lastrowid
    names = {
        *(f"job:{job}" for job in (*new.workloads, *new.later_workloads)),
        *(f"serial:{name.lower()}" for name in (new.serial, new.uuid) if name),
        *(f"behind:{host}" for host in new.hosts),
    }
    db.executemany("INSERT INTO names VALUES (?, ?)", [(name, number) for name in names])
    return Change(before, new)


def _write_event(db: Connection, event: Verification | Release) -> None:
    kind, when = ("release", event.time) if isinstance(event, Release) else ("verification", event.started)
    db.execute(
        "REPLACE INTO events SELECT ?, ?, ?, sequence, ? FROM store",
        [event.host, kind, when, msgspec.json.encode(event)],
    )
    oldest = "SELECT rowid FROM events WHERE host = ? AND kind = ? ORDER BY time DESC LIMIT -1 OFFSET ?"
    db.execute(f"DELETE FROM events WHERE rowid IN ({oldest})", [event.host, kind, MOST_EVENTS])
