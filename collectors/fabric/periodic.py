"""Repeats a slow reading.

scans = Periodic(partial(diags.discover, subnet), interval=60)
async for outcome in scans:
    ...
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..common.errors import CollectorError

Reading = TypeVar("Reading")

# However often it is triggered, it rests this many times as long as a reading took: the queries of a scan
# compete with the subnet manager's own, and most of all just after a fault.
_COOLDOWN_FACTOR = 2.0


@dataclass(frozen=True)
class PeriodicResult(Generic[Reading]):
    reading: Reading | None
    failure: str  # why there is no reading
    duration: float


class Periodic(Generic[Reading]):
    """The first reading is at once, and no two overlap."""

    def __init__(
        self, read: Callable[[], Awaitable[Reading]], interval: float, least_pause: float = 5.0
    ) -> None:
        self._read = read
        self._interval = interval
        self._least_pause = min(least_pause, interval)
        self._triggered = asyncio.Event()

    def soon(self) -> None:
        """Ask for a reading that starts after now, without waiting out the interval."""
        self._triggered.set()

    async def __aiter__(self) -> AsyncIterator[PeriodicResult[Reading]]:
        while True:
            self._triggered.clear()
            start = time.monotonic()
            try:
                reading, failure = await self._read(), ""
            except CollectorError as error:
                reading, failure = None, str(error)
            duration = time.monotonic() - start
            yield PeriodicResult(reading, failure, duration)
            await asyncio.sleep(max(self._least_pause, min(_COOLDOWN_FACTOR * duration, self._interval)))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(start + self._interval - time.monotonic()):
                    await self._triggered.wait()
