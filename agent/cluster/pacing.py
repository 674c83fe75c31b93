"""Keeping background work from getting in the way, or from giving up."""

import asyncio
import contextlib
import logging
import random
from collections.abc import AsyncIterator, Awaitable, Callable

_log = logging.getLogger(__name__)

FIRST_RETRY = 0.5


class Backoff:
    """Pauses that double, jittered so that agents which failed together are not asked again together."""

    def __init__(self, longest: float, first: float = 0.5) -> None:
        self.failures = 0
        self._first, self._longest = first, longest

    async def pause(self) -> None:
        ceiling = min(self._longest, self._first * 2 ** min(self.failures, 20))
        self.failures += 1
        await asyncio.sleep(random.uniform(ceiling / 2, ceiling))


class Turns:
    """Lets one caller work in each pass of the event loop.

    Otherwise a thousand answers that arrive together are all decoded before the next request is even read.
    """

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        async with self._lock:
            await asyncio.sleep(0)
            yield


async def keep_running(name: str, run: Callable[[], Awaitable[None]], longest_pause: float = 30.0) -> None:
    """Calls `run` again whenever it raises."""
    backoff, loop = Backoff(longest_pause), asyncio.get_running_loop()
    while True:
        began = loop.time()
        try:
            return await run()
        except Exception as error:
            if loop.time() - began > longest_pause:
                backoff.failures = 0
            _log.warning("%s failed, and starts again: %r", name, error, exc_info=not backoff.failures)
        await backoff.pause()
