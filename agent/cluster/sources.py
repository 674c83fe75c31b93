"""Reading lists of agents and views of the fabric, again and again. One that fails keeps what it gave."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from ...collectors.common.backoff import Backoff, doubling
from ...collectors.common.errors import CollectorError, InputError
from ...collectors.common.text import printable
from ...collectors.fabric import diags
from ...collectors.fabric.periodic import Periodic, PeriodicResult
from ...collectors.readings.fabric import SwitchCounters
from ..common.files import read_file
from ..metrics.cluster.snapshot import SourceStatus
from ..settings.cluster import FabricSources
from ..topology.cluster.model import Scan
from ..topology.cluster.read import MAX_BYTES, read_fabric, read_scan
from .pacing import FIRST_RETRY, LONGEST_PAUSE
from .state import ClusterState
from .view import Task

FILE_PERIOD = 1.0

_Value = TypeVar("_Value")
_log = logging.getLogger(__name__)


class SourceReaders:
    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self._optional: set[str] = set()
        self._statuses: dict[str, SourceStatus] = {}

    def untried(self) -> list[str]:
        """Those that readiness waits for."""
        return [
            name for name, each in self._statuses.items() if each.up is None and name not in self._optional
        ]

    def statuses(self) -> tuple[SourceStatus, ...]:
        return tuple(self._statuses.values())

    def add_file(
        self,
        name: str,
        path: Path,
        max_bytes: int,
        parse: Callable[[bytes, str], _Value],
        on_value: Callable[[_Value], None],
    ) -> None:
        """It is read now, so that a mistake stops the start, and then whenever it changes."""
        file = _WatchedFile(path, max_bytes, parse)
        on_value(file.read())

        async def watch() -> None:
            while True:
                await asyncio.sleep(FILE_PERIOD)
                if await asyncio.to_thread(file.has_stable_change):
                    try:
                        on_value(await asyncio.to_thread(file.read))
                        self._succeeded(name)
                    except Exception as error:
                        self._failed(name, error)

        self._add(name, watch)
        self._succeeded(name)

    def add_periodic(
        self,
        name: str,
        readings: Periodic[_Value],
        on_value: Callable[[PeriodicResult[_Value]], None],
        *,
        awaited: bool = True,
    ) -> None:
        async def repeat() -> None:
            async for outcome in readings:
                on_value(outcome)
                if outcome.reading is None:
                    self._failed(name, CollectorError(outcome.failure))
                else:
                    self._succeeded(name)

        self._add(name, repeat)
        if not awaited:
            self._optional.add(name)

    def add_stream(
        self,
        name: str,
        stream: Callable[[], AsyncIterator[_Value]],
        on_value: Callable[[_Value], None],
        timeout: float,
    ) -> None:
        """One that raises is opened again. One that begins by saying nothing has failed, until it does."""

        def give_up() -> None:
            if self._statuses[name].up is None:
                self._failed(name, CollectorError(f"no answer in {timeout:g} s"))

        async def watch() -> None:
            backoff = Backoff(doubling(FIRST_RETRY, LONGEST_PAUSE))
            asyncio.get_running_loop().call_later(timeout, give_up)
            while True:
                try:
                    async for value in stream():
                        on_value(value)
                        self._succeeded(name)
                        backoff.reset()
                    return
                except Exception as error:
                    self._failed(name, error)
                await asyncio.sleep(backoff.next_jittered_delay())

        self._add(name, watch)

    def _add(self, name: str, task: Task) -> None:
        self._statuses[name], self.tasks[name] = SourceStatus(name=name), task

    def _succeeded(self, name: str) -> None:
        if self._statuses[name].up is False:
            _log.info("%s can be read again", name)
        self._statuses[name] = SourceStatus(name=name, up=True, last_success=time.time())

    def _failed(self, name: str, error: Exception) -> None:
        foreseen = isinstance(error, InputError | CollectorError | OSError)
        last, detail = self._statuses[name], printable(str(error) if foreseen else repr(error))
        if detail != last.detail:
            kept = ", so its last result stays in use" if last.last_success else ""
            _log.warning("%s failed%s: %s", name, kept, detail)
            _log.debug("the cause", exc_info=error)
        self._statuses[name] = replace(last, up=False, detail=detail)


class _WatchedFile(Generic[_Value]):
    def __init__(self, path: Path, max_bytes: int, parse: Callable[[bytes, str], _Value]) -> None:
        self._path, self._max_bytes, self._parse = path, max_bytes, parse
        self._seen = self._read = self._signature()

    def has_stable_change(self) -> bool:
        """It differs from what was read, and is the same as at the last poll: its writer has finished."""
        before, self._seen = self._seen, self._signature()
        return before == self._seen != self._read

    def read(self) -> _Value:
        self._read = self._seen
        return self._parse(read_file(self._path, self._max_bytes), str(self._path))

    def _signature(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class _Scanned(NamedTuple):
    scan: Scan
    problem: str  # why it is incomplete


def add_fabric_sources(sources: SourceReaders, fleet: ClusterState, settings: FabricSources) -> None:
    for path in dict.fromkeys(settings.fabric_file):
        name = f"fabric-file:{path}"
        sources.add_file(name, path, MAX_BYTES, read_fabric, partial(fleet.update_source, name))
    for subnet in dict.fromkeys(settings.scan):
        name, interval = f"ibnetdiscover:{subnet}", settings.scan_interval
        scans = Periodic(partial(_scan, subnet), interval)
        fleet.scanners.append(scans.soon)
        sources.add_periodic(name, scans, partial(_on_scan, fleet, name, interval))
        if settings.switch_counters:
            name, interval = f"ibqueryerrors:{subnet}", settings.switch_counters_interval
            readings = Periodic(partial(diags.read_counters, subnet), interval)
            sources.add_periodic(name, readings, partial(_on_counters, fleet, name, interval), awaited=False)


async def _scan(subnet: diags.Subnet) -> _Scanned:
    found = await diags.discover(subnet)
    try:
        scan = await asyncio.to_thread(read_scan, found.output, "ibnetdiscover")
    except InputError as error:
        raise CollectorError(str(error)) from None
    problem = found.problem or ("" if scan.complete else "its output is incomplete")
    return _Scanned(replace(scan, complete=not problem), problem)


def _on_scan(fleet: ClusterState, name: str, interval: float, outcome: PeriodicResult[_Scanned]) -> None:
    if outcome.reading:
        fleet.update_source(name, outcome.reading.scan)
    fleet.note_attempt(name, outcome.reading.problem if outcome.reading else outcome.failure, interval)


def _on_counters(
    fleet: ClusterState, name: str, interval: float, outcome: PeriodicResult[SwitchCounters]
) -> None:
    fleet.update_counters(name, outcome.reading)
    fleet.note_attempt(name, outcome.reading.problem if outcome.reading else outcome.failure, interval)
