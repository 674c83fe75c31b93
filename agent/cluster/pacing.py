"""Background tasks: sharing the event loop with requests, and restarting after a failure."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from ...collectors.common.backoff import Backoff, doubling

_log = logging.getLogger(__name__)

FIRST_RETRY, LONGEST_PAUSE = 0.5, 30.0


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


async def keep_running(name: str, run: Callable[[], Awaitable[None]]) -> None:
    """Calls `run` again whenever it raises."""
    backoff, loop = Backoff(doubling(FIRST_RETRY, LONGEST_PAUSE)), asyncio.get_running_loop()
    while True:
        began = loop.time()
        try:
            return await run()
        except Exception as error:
            if loop.time() - began > LONGEST_PAUSE:
                backoff.reset()
            _log.warning("%s failed, and will be restarted: %r", name, error, exc_info=not backoff.failures)
        await asyncio.sleep(backoff.next_jittered_delay())
