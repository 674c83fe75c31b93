"""Letting go of the GPUs for a time. A note in the state folder carries that over a restart of the agent."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Protocol

import msgspec

from ...collectors.common.errors import InputError
from ..common.files import read_file, write_atomically
from ..common.http import decode_json

NAME = "release.json"
_MAX_BYTES = 1 << 20

_log = logging.getLogger(__name__)


class GpuHolder(Protocol):
    """A collector that keeps the GPUs open, and so blocks a reset."""

    async def release(self) -> None: ...

    async def attach(self) -> None: ...


class _Note(msgspec.Struct, frozen=True):
    boot_id: str | None
    until: float  # by the monotonic clock, which is the same for every process of one boot


class GpuRelease:
    """`on_expiry` is awaited once the time is up and the GPUs are attached again."""

    def __init__(
        self,
        holders: Sequence[GpuHolder],
        folder: Path | None,
        boot_id: Callable[[], str | None],
        on_expiry: Callable[[], Awaitable[object]],
    ) -> None:
        self._holders = holders
        self._path = folder / NAME if folder else None
        self._boot_id = boot_id
        self._on_expiry = on_expiry
        self._timer: asyncio.Task[None] | None = None

    async def begin(self, seconds: float) -> None:
        await asyncio.to_thread(self._write_note, time.monotonic() + seconds)
        await self._release(seconds)

    async def resume(self) -> None:
        """Carry on with a release that an earlier agent began. Call it before the first sample."""
        if (seconds := self._seconds_left()) > 0:
            _log.info("the GPUs stay released for %.0f s more, or until `railwatch attach`", seconds)
            await self._release(seconds)

    async def end(self) -> None:
        self.stop_timer()
        if self._path:
            with contextlib.suppress(OSError):
                self._path.unlink()
        await asyncio.gather(*(holder.attach() for holder in self._holders))

    def stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    async def _release(self, seconds: float) -> None:
        self.stop_timer()
        self._timer = asyncio.create_task(self._end_after(seconds))
        await asyncio.gather(*(holder.release() for holder in self._holders))

    async def _end_after(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self._timer = None
        await self.end()
        await self._on_expiry()

    def _write_note(self, until: float) -> None:
        try:
            if self._path:
                write_atomically(self._path, msgspec.json.encode(_Note(self._boot_id(), until)) + b"\n")
        except OSError as error:
            _log.warning("cannot write %s: %s; a restart would end the release", self._path, error.strerror)

    def _seconds_left(self) -> float:
        try:
            if not (self._path and self._path.exists()):
                return 0
            note = decode_json(read_file(self._path, _MAX_BYTES), _Note)
        except (InputError, OSError, ValueError) as error:
            _log.warning("ignoring %s: %s", self._path, error)
            return 0
        return note.until - time.monotonic() if note.boot_id and note.boot_id == self._boot_id() else 0
