"""A service's history, for its event loop. The database is used by one thread, in the order of asking."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ...collectors.common.clock import Clock
from . import search, tables
from .query import HistoryReport, Query
from .records import HostHistory, Incident, Page, Record
from .store import Store
from .tables import Change, Written

_RETRY_PERIOD = 30.0
_FLUSH_TIMEOUT = 2.0

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class _Update(NamedTuple):
    """What the event loop learns from a piece of work."""

    head: str
    problem: str
    hosts: dict[str, HostHistory]
    cursors: dict[str, str] | None  # only when the content was exchanged, and `hosts` is then whole
    changes: list[Change]


class History:
    """Without a `path` it is kept in memory. Unless it is `writable`, it works on a copy of the file."""

    def __init__(self, path: Path | None, clock: Clock, max_bytes: int, *, writable: bool = True) -> None:
        self.writable = writable
        self.logs = True  # a line for each incident that opens or closes
        self.hosts: dict[str, HostHistory] = {}
        self.head = ""  # the cursor of a reader that has everything
        self.cursors: dict[str, str] = {}  # how far each host's agent has been copied
        self.problem = ""  # why the file is not being written
        self.clock, self._max_bytes = clock, max_bytes
        self._started = clock.wall()
        self._store = Store(path)
        self._thread = ThreadPoolExecutor(1, "history")
        self._generation = -1
        self._open: dict[str, Incident] = {}  # this service's own
        self._subscribers: list[Callable[[Collection[str]], None]] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._scope = ""
        self._resume: Callable[[list[Incident]], None] = lambda _: None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def saved(self) -> bool | None:
        """Whether the file is being written. None if there is to be none."""
        return self.writable and not self.problem if self._store.path else None

    async def open(self, scope: str, resume: Callable[[list[Incident]], None]) -> None:
        """`resume` gets the incidents of this scope to go on from: now, and whenever the file is taken up."""
        self._scope, self._resume = scope, resume
        if not self.writable:
            await self._in_thread(self._store.load_copy)
        self._start(_nothing)
        await self.flush()
        self._timer = asyncio.get_running_loop().call_later(_RETRY_PERIOD, self._maintain)

    def set_writable(self, writable: bool) -> None:
        if writable != self.writable:
            self.writable = writable
            self._start(_nothing)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_TIMEOUT):
                await self.flush()
                if self.writable:
                    await self._in_thread(self._store.save)
                    await self._in_thread(self._store.close)
        self._thread.shutdown(wait=False)

    def commit(self) -> bool:
        """After `close`, adds to the file what was recorded in the copy. It blocks."""
        with contextlib.closing(self._store):
            return not self._store.has_unsaved() or self._store.save()

    def subscribe(self, subscriber: Callable[[Collection[str]], None]) -> None:
        """It is called after each write, with the hosts whose entry in `hosts` has changed."""
        self._subscribers.append(subscriber)

    def add(self, *records: Record) -> None:
        """Returns at once: a disk can be slow."""
        for each in records:
            if isinstance(each, Incident):
                self._open.pop(each.id, None)
                if each.closed is None:
                    self._open[each.id] = each
        if records:
            self._start(lambda db: tables.write(db, records))

    async def flush(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def copy(self, host: str, page: Page) -> None:
        await asyncio.shield(self._start(lambda db: tables.copy(db, host, page)))
        self.cursors[host] = page.cursor

    async def query(self, query: Query) -> HistoryReport:
        now = self.clock.wall()
        return await self._read(lambda db: search.answer(db, query, now))

    async def page(self, cursor: str) -> Page:
        return replace(await self._read(lambda db: tables.page(db, cursor)), started=round(self._started, 3))

    def _in_thread(self, work: Callable[[], _T]) -> "asyncio.Future[_T]":
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def _read(self, work: Callable[[Connection], _T]) -> _T:
        result = await self._in_thread(lambda: self._store.run(work))
        if self._store.generation != self._generation:  # it met with damage
            self._start(_nothing)
        return result

    def _start(self, work: Callable[[Connection], Written]) -> asyncio.Task[None]:
        task = asyncio.create_task(self._finish(self._in_thread(lambda: self._written(work))))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _written(self, work: Callable[[Connection], Written]) -> _Update:
        """In the thread."""
        store, now = self._store, self.clock.wall()

        def write(db: Connection) -> _Update:
            hosts, changes = work(db)
            hosts |= tables.prune(db, now, self._max_bytes)
            cursors = None
            if store.generation != self._generation:
                hosts, cursors = set(search.hosts(db)), tables.cursors(db)
            histories = {host: search.host_history(db, host) for host in hosts if host}
            return _Update(tables.head(db), store.problem, histories, cursors, changes)

        store.follow(self.writable)
        update = store.run(write, writes=True)
        self._generation = store.generation
        return update

    async def _finish(self, written: "asyncio.Future[_Update]") -> None:
        try:
            self._apply(update := await written)
            if update.cursors is not None:
                self.add(*self._open.values())
                recent = await self._read(lambda db: search.recent(db, self._scope))
                self._open = {each.id: each for each in recent if each.closed is None}
                self._resume(recent)
        except Exception:
            _log.exception("the history could not be updated; please report it")

    def _apply(self, update: _Update) -> None:
        hosts, head = update.hosts, self.head
        if update.cursors is not None:
            hosts, self.cursors = dict.fromkeys(self.hosts, HostHistory()) | hosts, update.cursors
        changed = [host for host, history in hosts.items() if history != self.hosts.get(host)]
        self.hosts.update(hosts)
        self.head, self.problem = update.head, update.problem
        if self.logs:
            for change in update.changes:
                _log_change(*change, self._started)
        if changed or head != self.head:
            for subscriber in self._subscribers:
                subscriber(changed)

    def _maintain(self) -> None:
        """Tries the file again, and prunes."""
        self._timer = asyncio.get_running_loop().call_later(_RETRY_PERIOD, self._maintain)
        if not self._tasks:  # else the disk may hang
            if self.writable:
                self._thread.submit(self._store.save)
            self._start(_nothing)


def _nothing(_: Connection) -> Written:
    return Written(set(), [])


def _log_change(before: Incident | None, after: Incident, started: float) -> None:
    """A first copy brings a year of incidents, which are no news."""
    if after.closed is not None and after.closed < started and before is None:
        return
    where = " ".join(filter(None, (after.host if after.scope == "host" else "", after.component)))
    if before is None or (before.closed is not None and after.closed is None):
        jobs = f"; jobs: {', '.join(after.workloads)}" if after.workloads else ""
        _log.warning("raised %s %s on %s: %s%s", after.severity, after.check, where, after.summary, jobs)
    if after.closed is not None and (before is None or before.closed is None):
        _log.info("cleared %s on %s after %.0f s", after.check, where, after.closed - after.opened)
