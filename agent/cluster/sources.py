"""Reading lists of agents and views of the fabric, again and again. One that fails keeps what it gave."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from ...collectors.common.backoff import Backoff, doubling
from ...collectors.common.clock import Clock
from ...collectors.common.errors import CollectorError, InputError
from ...collectors.fabric.periodic import Periodic, PeriodicResult
from ..common.files import read_file
from ..metrics.cluster.snapshot import SourceStatus
from ..topology.words import printable
from .pacing import FIRST_RETRY

FILE_PERIOD = 1.0
_LONGEST_PAUSE = 30.0

_Value = TypeVar("_Value")
_log = logging.getLogger(__name__)


class SourceReaders:
    def __init__(self, clock: Clock) -> None:
        self.tasks: dict[str, Callable[[], Coroutine[Any, Any, None]]] = {}
        self._clock = clock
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
        take: Callable[[_Value], None],
    ) -> None:
        """It is read now, so that a mistake stops the start, and then whenever it changes."""
        file = _WatchedFile(path, max_bytes, parse)
        take(file.read())

        async def watch() -> None:
            while True:
                await asyncio.sleep(FILE_PERIOD)
                if await asyncio.to_thread(file.has_settled_anew):
                    try:
                        take(await asyncio.to_thread(file.read))
                        self._succeeded(name)
                    except Exception as error:
                        self._failed(name, error)

        self._add(name, watch)
        self._succeeded(name)

    def add_periodic(
        self,
        name: str,
        readings: Periodic[_Value],
        take: Callable[[PeriodicResult[_Value]], None],
        *,
        awaited: bool = True,
    ) -> None:
        async def repeat() -> None:
            async for outcome in readings:
                take(outcome)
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
        take: Callable[[_Value], None],
        patience: float,
    ) -> None:
        """One that raises is opened again. One that begins by saying nothing has failed, until it does."""

        def give_up() -> None:
            if self._statuses[name].up is None:
                self._failed(name, CollectorError(f"no answer in {patience:g} s"))

        async def follow() -> None:
            backoff = Backoff(doubling(FIRST_RETRY, _LONGEST_PAUSE))
            asyncio.get_running_loop().call_later(patience, give_up)
            while True:
                try:
                    async for value in stream():
                        take(value)
                        self._succeeded(name)
                        backoff.reset()
                    return
                except Exception as error:
                    self._failed(name, error)
                await asyncio.sleep(backoff.next_jittered_delay())

        self._add(name, follow)

    def _add(self, name: str, task: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._statuses[name], self.tasks[name] = SourceStatus(name=name), task

    def _succeeded(self, name: str) -> None:
        if self._statuses[name].up is False:
            _log.info("%s can be read again", name)
        self._statuses[name] = SourceStatus(name=name, up=True, last_success=self._clock.wall())

    def _failed(self, name: str, error: Exception) -> None:
        foreseen = isinstance(error, InputError | CollectorError | OSError)
        last, detail = self._statuses[name], printable(str(error) if foreseen else repr(error))
        if detail != last.detail:
            stands = "; what it gave before stands" if last.last_success else ""
            _log.warning("%s failed%s: %s", name, stands, detail)
            _log.debug("the cause", exc_info=error)
        self._statuses[name] = replace(last, up=False, detail=detail)


class _WatchedFile(Generic[_Value]):
    def __init__(self, path: Path, max_bytes: int, parse: Callable[[bytes, str], _Value]) -> None:
        self._path, self._max_bytes, self._parse = path, max_bytes, parse
        self._seen = self._read = self._signature()

    def has_settled_anew(self) -> bool:
        """It differs from what was read, and is the same as at the last look: its writer has finished."""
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
